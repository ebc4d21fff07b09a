//! A compiled rule, and how it is decided.

use std::sync::Arc;

use regex_lite::Regex;

use super::credentials::{Credentials, Target};

#[derive(Debug)]
pub(crate) enum Check {
    Constant(bool),
    Not(Arc<Check>),
    All(Vec<Arc<Check>>),
    Any(Vec<Arc<Check>>),
    Role(Operand),
    /// One of the caller's credentials, by name, has this value.
    Credential(String, Operand),
    /// The target has this value under this key.
    Equals(String, String),
    Matches(String, Regex),
}

#[derive(Debug)]
pub(crate) enum Operand {
    Text(String),
    OfTarget(String),
}

impl Check {
    /// This check and all nested ones, once for each reference.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut open = vec![self];
        std::iter::from_fn(move || {
            let check = open.pop()?;
            match check {
                Self::Not(inner) => open.push(inner),
                Self::All(inner) | Self::Any(inner) => open.extend(inner.iter().map(|it| &**it)),
                _ => {}
            }
            Some(check)
        })
    }

    pub fn allows(&self, credentials: &Credentials, target: &dyn Target) -> bool {
        self.decide(credentials, Some(target)) == Some(true)
    }

    /// Returns `None` if the result depends on a target that is not given, or on a key that the target lacks.
    pub fn decide(&self, credentials: &Credentials, target: Option<&dyn Target>) -> Option<bool> {
        let of_target = |key: &str, test: &dyn Fn(&str) -> bool| Some(test(&target?.value(key)?));
        let compare = |operand: &Operand, test: &dyn Fn(&str) -> bool| match operand {
            Operand::Text(text) => Some(test(text)),
            Operand::OfTarget(key) => of_target(key, test),
        };
        let until = |checks: &[Arc<Self>], decisive: bool| {
            let mut outcome = Some(!decisive);
            for check in checks {
                match check.decide(credentials, target) {
                    Some(answer) if answer == decisive => return Some(decisive),
                    Some(_) => {}
                    None => outcome = None,
                }
            }
            outcome
        };
        match self {
            Self::Constant(answer) => Some(*answer),
            Self::Not(check) => check.decide(credentials, target).map(|answer| !answer),
            Self::All(checks) => until(checks, false),
            Self::Any(checks) => until(checks, true),
            Self::Role(role) => compare(role, &|role| credentials.has_role(role)),
            Self::Credential(name, value) => compare(value, &|value| credentials.has(name, value)),
            Self::Equals(key, wanted) => of_target(key, &|value| value == wanted),
            Self::Matches(key, pattern) => {
                let value = target?.value(key)?;
                // `None` may stand for a null, which no pattern should match.
                Some(pattern.is_match(&value)).filter(|&matches| !matches || value != "None")
            }
        }
    }
}

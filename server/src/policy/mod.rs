//! Named rules in oslo.policy's language, compiled once at the start.
//!
//! They come in three layers, each replacing rules of the one before: what the resources declare,
//! `defaults.yaml`, and the operator's files.

mod check;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use yaml_rust2::scanner::{Scanner, Token, TokenType};
use yaml_rust2::{Yaml, YamlLoader};

pub(crate) use check::Check;
pub use check::{OwnedBy, Target};

const DEFAULTS: &str = include_str!("defaults.yaml");
const BUILT_IN: &str = "the built-in policy";
/// How long a chain of `rule:` may be.
const MAX_DEPTH: usize = 32;

type Texts = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
#[error("{file}: {reason}")]
pub struct PolicyError {
    file: String,
    reason: String,
}

#[derive(Debug)]
pub(crate) struct Policy {
    rules: HashMap<String, Arc<Check>>,
}

impl Policy {
    pub fn load<'a>(
        declared: Texts,
        of_attributes: &BTreeSet<String>,
        files: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self, PolicyError> {
        let (mut overrides, mut names) = (Texts::new(), Vec::new());
        for file in files {
            let name = file.display().to_string();
            let text = std::fs::read_to_string(file).map_err(|error| format!("cannot read it: {error}"));
            let rules = text.and_then(|text| read(&text));
            overrides.extend(rules.map_err(|reason| PolicyError { file: name.clone(), reason })?);
            names.push(name);
        }
        let file = if names.is_empty() { BUILT_IN.into() } else { names.join(" or ") };
        Self::compile(declared, of_attributes, overrides).map_err(|reason| PolicyError { file, reason })
    }

    fn compile(mut texts: Texts, of_attributes: &BTreeSet<String>, overrides: Texts) -> Result<Self, String> {
        texts.extend(read(DEFAULTS)?);
        let unused = unused(&texts, of_attributes, &overrides);
        if !unused.is_empty() {
            tracing::warn!("these policy rules have no effect here: {}", unused.join(", "));
        }
        texts.extend(overrides);
        Self::link(&texts)
    }

    pub(crate) fn link(texts: &Texts) -> Result<Self, String> {
        let mut policy = Self { rules: HashMap::new() };
        for name in texts.keys() {
            policy.add(name, texts, &mut Vec::new())?;
        }
        Ok(policy)
    }

    /// `within` lists the rules that wait for this one.
    fn add(&mut self, name: &str, texts: &Texts, within: &mut Vec<String>) -> Result<Arc<Check>, String> {
        if let Some(check) = self.rules.get(name) {
            return Ok(check.clone());
        }
        let text = texts.get(name).ok_or_else(|| format!("no rule is named '{name}'"))?;
        if within.iter().any(|outer| outer == name) || within.len() >= MAX_DEPTH {
            return Err(format!("'{name}' leads back to itself, or lies over {MAX_DEPTH} rules deep"));
        }
        within.push(name.into());
        let check = syntax::parse(text, &mut |inner| self.add(inner, texts, within));
        within.pop();
        let check = check.map_err(|reason| format!("rule '{name}': {reason}"))?;
        self.rules.insert(name.into(), check.clone());
        Ok(check)
    }

    pub fn rule(&self, name: &str) -> Option<&Check> {
        self.rules.get(name).map(|check| &**check)
    }
}

/// The operator's rules that nothing will ask for.
fn unused<'a>(built_in: &Texts, of_attributes: &BTreeSet<String>, overrides: &'a Texts) -> Vec<&'a str> {
    let is_used = |name: &str| {
        built_in.contains_key(name)
            || of_attributes.contains(name)
            || name.rsplit_once(':').is_some_and(|(attribute, _key)| of_attributes.contains(attribute))
            || overrides.values().any(|text| text.contains(&format!("rule:{name}")))
    };
    overrides.keys().map(String::as_str).filter(|name| !is_used(name)).collect()
}

/// YAML, of which JSON is a part.
pub(crate) fn read(text: &str) -> Result<Texts, String> {
    // To YAML a bare `!` is a tag on an empty string, which as a rule would allow everyone.
    if let Some(Token(at, _)) = Scanner::new(text.chars()).find(|token| matches!(token.1, TokenType::Tag(..)))
    {
        return Err(format!("line {}: put a rule that starts with ! in quotes", at.line()));
    }
    let documents = YamlLoader::load_from_str(text.trim_start_matches('\u{feff}'));
    let rules = match documents.map_err(|error| format!("it is neither YAML nor JSON: {error}"))?.as_slice() {
        [] | [Yaml::Null | Yaml::BadValue] => return Ok(Texts::new()),
        [Yaml::Hash(rules)] => rules.clone(),
        _ => return Err("expected one mapping from names to rules".into()),
    };
    let entry = |(name, rule): (Yaml, Yaml)| {
        let name = name.into_string().ok_or("the name of a rule must be a string")?;
        let rule = rule.into_string().ok_or_else(|| format!("rule '{name}': expected a string in quotes"))?;
        Ok((name, rule))
    };
    rules.into_iter().map(entry).collect()
}

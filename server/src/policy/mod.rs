//! Named rules in oslo.policy's language, compiled once at the start.
//!
//! They come in three layers, each replacing rules of the one before: what the resources declare,
//! the defaults of the core and of each feature, and the operator's files.

mod check;
mod credentials;
mod defaults;
mod file;
mod overrides;
#[cfg(test)]
mod real_neutron;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use check::Check;
pub(crate) use credentials::Credentials;
pub use credentials::{OwnedBy, Target};
pub(crate) use defaults::Defaults;
pub(crate) use file::read;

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

/// The operator's part of the policy.
pub(crate) struct Settings {
    /// Each file overrides the rules of the ones before it.
    pub files: Vec<PathBuf>,
    pub enforce_new_defaults: bool,
    pub default_rule: String,
}

/// The program's part of the policy.
pub(crate) struct DeclaredRules {
    /// The rules that follow from the resources' declarations.
    pub implied: Texts,
    /// The names of the rules that an attribute could have, such as `get_port:name`.
    pub attribute_rules: BTreeSet<String>,
    /// The features' defaults.
    pub defaults: Vec<Defaults>,
}

#[derive(Debug, Default)]
pub(crate) struct Policy {
    rules: HashMap<String, Arc<Check>>,
    /// Whether admins bypass every rule, as they do under the old defaults.
    pub exempts_admins: bool,
    /// The operator's rules that are never enforced.
    unused: Vec<String>,
}

impl Policy {
    pub fn load(declared: DeclaredRules, settings: &Settings) -> Result<Self, PolicyError> {
        let (mut overrides, mut names) = (Texts::new(), Vec::new());
        for file in &settings.files {
            let name = file.display().to_string();
            let text = std::fs::read_to_string(file).map_err(|error| format!("cannot read it: {error}"));
            let rules = text.and_then(|text| read(&text));
            overrides.extend(rules.map_err(|reason| PolicyError { file: name.clone(), reason })?);
            names.push(name);
        }
        let file = if names.is_empty() { BUILT_IN.into() } else { names.join(" or ") };
        let policy = Self::compile(declared, overrides, settings);
        let policy = policy.map_err(|reason| PolicyError { file, reason })?;
        if !policy.unused.is_empty() {
            tracing::warn!("these policy rules have no effect here: {}", policy.unused.join(", "));
        }
        Ok(policy)
    }

    fn compile(declared: DeclaredRules, overrides: Texts, settings: &Settings) -> Result<Self, String> {
        let DeclaredRules { implied: mut texts, attribute_rules: of_attributes, mut defaults } = declared;
        defaults.insert(0, defaults::CORE);
        for part in &defaults {
            texts.extend(read(part.rules)?);
        }
        if !settings.enforce_new_defaults {
            defaults::add_deprecated(&mut texts, &defaults);
        }
        syntax::redirect(&mut texts, "default", &settings.default_rule);
        let known: BTreeSet<_> = texts.keys().chain(&of_attributes).cloned().collect();
        overrides::apply(&overrides, &mut texts, &known);

        // A rule for something that Deuteron lacks may use checks that it lacks too, and harms nobody.
        let is_of_key = |name: &str| name.rsplit_once(':').is_some_and(|(of, _)| of_attributes.contains(of));
        let policy = Self::link(&texts, |name| known.contains(name) || is_of_key(name))?;
        let unused: Vec<_> = overrides.keys().filter(|name| policy.rule(name).is_none()).cloned().collect();
        unused
            .iter()
            .try_for_each(|name| overrides::refuse_misspelled(name, &overrides, &known, &defaults))?;
        Ok(Self { exempts_admins: !settings.enforce_new_defaults, unused, ..policy })
    }

    /// Compiles the rules that are enforced, and those that they refer to.
    pub(crate) fn link(texts: &Texts, is_used: impl Fn(&str) -> bool) -> Result<Self, String> {
        let mut policy = Self::default();
        for name in texts.keys().filter(|name| is_used(name)) {
            policy.add(name, texts, &mut Vec::new())?;
        }
        Ok(policy)
    }

    /// `within` is the chain of rules that led to this one.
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

//! Reads a policy file into the texts of its rules.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use yaml_rust2::Yaml;
use yaml_rust2::scanner::{Scanner, Token, TokenType};

use super::Texts;

/// JSON is tried first, as in oslo.policy: YAML refuses some of it, such as a name that is given twice.
pub(crate) fn read(text: &str) -> Result<Texts, String> {
    let text = text.trim_start_matches('\u{feff}');
    let rules = serde_json::from_str(text).or_else(|_| from_yaml(text))?;
    let entry = |(name, rule): (String, Json)| match text_of(&rule) {
        Some(text) => Ok((name, text)),
        None => Err(format!("rule '{name}': expected a string in quotes")),
    };
    rules.into_iter().map(entry).collect()
}

fn from_yaml(text: &str) -> Result<BTreeMap<String, Json>, String> {
    // To YAML a bare `!` is a tag on an empty string, which as a rule would allow everyone.
    if let Some(Token(at, _)) = Scanner::new(text.chars()).find(|token| matches!(token.1, TokenType::Tag(..)))
    {
        return Err(format!("line {}: put a rule that starts with ! in quotes", at.line()));
    }
    let documents = crate::yaml::load(text);
    match documents.map_err(|error| format!("it is neither YAML nor JSON: {error}"))?.as_slice() {
        [] | [Yaml::Null | Yaml::BadValue] => Ok(BTreeMap::new()),
        [Yaml::Hash(rules)] => (rules.iter())
            .map(|(name, rule)| {
                Ok((name.as_str().ok_or("the name of a rule must be a string")?.into(), to_json(rule, 2)))
            })
            .collect(),
        _ => Err("expected one mapping from names to rules".into()),
    }
}

/// What can be no part of a rule becomes null.
fn to_json(yaml: &Yaml, lists: u8) -> Json {
    match yaml {
        Yaml::String(text) => text.as_str().into(),
        Yaml::Array(items) if lists > 0 => items.iter().map(|item| to_json(item, lists - 1)).collect(),
        _ => Json::Null,
    }
}

/// The oldest files write a rule as a list of alternatives, each a list of checks that must all pass.
fn text_of(rule: &Json) -> Option<String> {
    let Json::Array(alternatives) = rule else { return rule.as_str().map(Into::into) };
    let mut texts = Vec::new();
    for alternative in alternatives {
        let checks = alternative.as_array().map_or(std::slice::from_ref(alternative), Vec::as_slice);
        let checks =
            checks.iter().map(|check| check.as_str().filter(|it| it.split_whitespace().count() == 1));
        texts.push(checks.collect::<Option<Vec<_>>>()?.join(" and "));
    }
    texts.retain(|text| !text.is_empty());
    Some(if texts.is_empty() && !alternatives.is_empty() { "!".into() } else { texts.join(" or ") })
}

//! Reads oslo.policy's rule language. `not` binds tightest, then `and`, then `or`.

use std::iter::{Peekable, repeat_n};
use std::sync::Arc;
use std::vec;

use regex_lite::RegexBuilder;

use super::Credentials;
use super::Texts;
use super::check::{Check, Operand};

/// It bounds how deep a rule can nest.
const MAX_WORDS: usize = 500;
/// The limit with every `rule:` expanded. A few rules that each name the next one twice would take years to
/// evaluate.
const MAX_CHECKS: usize = 2_000;
/// The limit on a compiled pattern. Counted repetitions multiply its size, and matching costs that for each
/// character.
const MAX_PATTERN_BYTES: usize = 64 << 10;

type Parsed = Result<Arc<Check>, String>;

/// `named` gives the rule that `rule:NAME` stands for.
pub(super) fn parse(text: &str, named: &mut dyn FnMut(&str) -> Parsed) -> Parsed {
    let words: Vec<_> = words(text).collect();
    match words.len() {
        0 => return Ok(Arc::new(Check::Constant(true))),
        1..=MAX_WORDS => {}
        _ => return Err(format!("it has over {MAX_WORDS} words")),
    }
    let mut parser = Parser { words: words.into_iter().peekable(), named };
    let check = parser.any()?;
    if check.parts().nth(MAX_CHECKS).is_some() {
        return Err(format!("with the rules that it names, it has over {MAX_CHECKS} checks"));
    }
    parser.words.next().map_or(Ok(check), |word| Err(format!("expected 'and' or 'or' before '{word}'")))
}

pub(super) fn refers_to(text: &str, name: &str) -> bool {
    words(text).any(|word| word.strip_prefix("rule:") == Some(name))
}

/// Makes every `rule:FROM` a `rule:TO`.
pub(super) fn redirect(texts: &mut Texts, from: &str, to: &str) {
    let (old, new) = (format!("rule:{from}"), format!("rule:{to}"));
    for text in texts.values_mut().filter(|text| refers_to(text, from)) {
        *text = Vec::from_iter(words(text).map(|word| if word == old { &new } else { word })).join(" ");
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().flat_map(split_brackets)
}

/// Brackets group only at the ends of a word, so those of `%(project_id)s` stay in it.
fn split_brackets(word: &str) -> impl Iterator<Item = &str> {
    let opened = word.trim_start_matches('(');
    let bare = opened.trim_end_matches(')');
    repeat_n("(", word.len() - opened.len())
        .chain((!bare.is_empty()).then_some(bare))
        .chain(repeat_n(")", opened.len() - bare.len()))
}

struct Parser<'a, 'n> {
    words: Peekable<vec::IntoIter<&'a str>>,
    named: &'n mut dyn FnMut(&str) -> Parsed,
}

impl Parser<'_, '_> {
    fn take(&mut self, wanted: &str) -> bool {
        self.words.next_if(|word| word.eq_ignore_ascii_case(wanted)).is_some()
    }

    fn joined(
        &mut self,
        by: &str,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Arc<Check>>) -> Check,
    ) -> Parsed {
        let mut parts = vec![part(self)?];
        while self.take(by) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Arc::new(join(parts)) })
    }

    fn any(&mut self) -> Parsed {
        self.joined("or", |parser| parser.joined("and", Self::single, Check::All), Check::Any)
    }

    fn single(&mut self) -> Parsed {
        if self.take("not") {
            return Ok(Arc::new(Check::Not(self.single()?)));
        }
        if self.take("(") {
            let check = self.any()?;
            return if self.take(")") { Ok(check) } else { Err("a '(' is not closed".into()) };
        }
        let word = self.words.next().ok_or("it ends where a check is expected")?;
        match word.strip_prefix("rule:") {
            Some(name) => (self.named)(name),
            None => check(word).map(Arc::new),
        }
    }
}

fn check(word: &str) -> Result<Check, String> {
    if let "@" | "!" = word {
        return Ok(Check::Constant(word == "@"));
    }
    let (kind, value) =
        word.split_once(':').ok_or_else(|| format!("expected a check such as role:admin, not '{word}'"))?;
    match (kind, literal(kind)) {
        ("role", _) => Ok(Check::Role(operand(value)?)),
        ("field", _) => field(value),
        ("http" | "https", _) => Err("checks that ask another server are not supported".into()),
        (_, Some(text)) => Ok(match operand(value)? {
            Operand::OfTarget(key) => Check::Equals(key, text.into()),
            Operand::Text(other) => Check::Constant(other == text),
        }),
        _ if Credentials::NAMES.contains(&kind) => Ok(Check::Credential(kind.into(), operand(value)?)),
        _ => Err(format!("'{kind}' is not rule, role, field or one of {}", Credentials::NAMES.join(", "))),
    }
}

fn literal(text: &str) -> Option<&str> {
    let quoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let is_bare = matches!(text, "True" | "False" | "None") || text.parse::<i64>().is_ok();
    quoted('\'').or_else(|| quoted('"')).or(is_bare.then_some(text))
}

fn operand(text: &str) -> Result<Operand, String> {
    match text.strip_prefix("%(").and_then(|rest| rest.strip_suffix(")s")) {
        Some(key) if !key.contains('%') => Ok(Operand::OfTarget(canonical_key(key))),
        _ if text.contains('%') => Err(format!("expected plain text or one %(name)s, not '{text}'")),
        _ => Ok(Operand::Text(text.into())),
    }
}

/// Neutron knows some of a target's keys by other spellings too.
fn canonical_key(key: &str) -> String {
    match key {
        "target_project" => "target_tenant",
        "network_project_id" | "network_tenant_id" => "network:project_id",
        key => key,
    }
    .into()
}

/// Neutron's own check: `RESOURCE:ATTRIBUTE=VALUE`, or `=~PATTERN` to match from the start.
fn field(text: &str) -> Result<Check, String> {
    let parts = text.split_once(':').and_then(|(_, rest)| rest.split_once('='));
    let (key, value) =
        parts.ok_or_else(|| format!("expected field:RESOURCE:NAME=VALUE, not 'field:{text}'"))?;
    if let Some(pattern) = value.strip_prefix('~') {
        let compiled = RegexBuilder::new(&format!("^(?:{pattern})")).size_limit(MAX_PATTERN_BYTES).build();
        let pattern = compiled.map_err(|error| format!("{pattern}: {error}"))?;
        return Ok(Check::Matches(canonical_key(key), pattern));
    }
    let value = ["True", "False"].into_iter().find(|word| word.eq_ignore_ascii_case(value)).unwrap_or(value);
    Ok(Check::Equals(canonical_key(key), value.into()))
}

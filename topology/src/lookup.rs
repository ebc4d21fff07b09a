//! Finds the record that a person means, and names a record for a person.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Kind, Model, RecordRef, Stored};

/// An error lists at most this many candidates.
const MAX_CANDIDATES: usize = 20;

/// Displays on one line, as `port alice` or, for a record with no name, `port 0b8f…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub kind: String,
    pub name: String,
    pub id: Uuid,
    pub summary: String,
}

impl Label {
    pub fn of(record: &Stored) -> Self {
        let RecordRef { kind, uuid } = record.reference();
        let name = record.any_meta().map(|meta| meta.name.clone()).unwrap_or_default();
        Self { kind: kind.name.into(), name, id: uuid, summary: record.any_summary() }
    }

    /// With its id and summary, which tell it from its namesakes.
    pub fn in_full(&self) -> String {
        let id = (!self.name.is_empty()).then(|| self.id.to_string());
        let summary = (!self.summary.is_empty()).then(|| plain(&self.summary));
        match id.into_iter().chain(summary).collect::<Vec<_>>().join(", ").as_str() {
            "" => self.to_string(),
            details => format!("{self} ({details})"),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{} {}", self.kind, self.id),
            name => write!(f, "{} {}", self.kind, plain(name)),
        }
    }
}

/// Blanks what steers a terminal, breaks a line or reorders the text around it, and what XML forbids.
pub fn plain(text: &str) -> String {
    let is_unfit = |letter: char| {
        letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unfit, " ")
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// The candidates are the named records, those most like the text first.
    #[error("nothing has the name or id {text:?}{}", listed("; there are", candidates))]
    Unknown { text: String, candidates: Vec<Label> },
    #[error("{text:?} names more than one record{}", listed(how_to_choose(candidates), candidates))]
    Ambiguous { text: String, candidates: Vec<Label> },
}

fn how_to_choose(candidates: &[Label]) -> &'static str {
    match candidates.windows(2).all(|pair| pair[0].kind == pair[1].kind) {
        true => "; give the id of one",
        false => "; give KIND:NAME, or the id of one",
    }
}

fn listed(heading: &str, candidates: &[Label]) -> String {
    if candidates.is_empty() {
        return String::new();
    }
    let lines = candidates.iter().take(MAX_CANDIDATES).map(|label| format!("\n  {}", label.in_full()));
    let rest = match candidates.len().saturating_sub(MAX_CANDIDATES) {
        0 => String::new(),
        count => format!("\n  and {count} more"),
    };
    format!("{heading}:{}{rest}", lines.collect::<String>())
}

impl Model {
    /// The one record of these kinds that has `text` as its id or its name, with or without `KIND:`
    /// before it. A record that is not `visible` is neither found nor listed.
    pub fn find(
        &self,
        text: &str,
        kinds: &[Kind],
        visible: impl Fn(&Stored) -> bool,
    ) -> Result<&Stored, LookupError> {
        self.find_among(text, kinds, |kind| self.refs(kind), visible)
    }

    /// As [`find`](Self::find), but a name is sought only among the `candidates` of each kind.
    pub fn find_among<I: Iterator<Item = RecordRef>>(
        &self,
        text: &str,
        kinds: &[Kind],
        candidates: impl Fn(Kind) -> I,
        visible: impl Fn(&Stored) -> bool,
    ) -> Result<&Stored, LookupError> {
        let prefixed = kinds.iter().find_map(|kind| {
            Some((std::slice::from_ref(kind), text.strip_prefix(kind.name)?.strip_prefix(':')?))
        });
        let (kinds, wanted) = prefixed.unwrap_or((kinds, text));
        let by_id = |&kind| self.stored(RecordRef { kind, uuid: wanted.parse().ok()? });
        if let Some(record) = kinds.iter().filter_map(by_id).find(|record| visible(record)) {
            return Ok(record);
        }
        let named = || {
            let all =
                kinds.iter().flat_map(|&kind| candidates(kind)).filter_map(|record| self.stored(record));
            let all = all.filter_map(|record| Some((record.any_meta()?.name.as_str(), record)));
            all.filter(|(name, record)| !name.is_empty() && visible(record))
        };
        let namesakes: Vec<_> = named().filter(|&(name, _)| name == wanted).map(|(_, it)| it).collect();
        let text = text.to_owned();
        match namesakes[..] {
            [record] => Ok(record),
            [] => {
                let mut candidates: Vec<_> = named().map(|(_, record)| Label::of(record)).collect();
                candidates.sort_by_cached_key(|label| (unlikeness(&label.name, wanted), label.name.clone()));
                Err(LookupError::Unknown { text, candidates })
            }
            _ => Err(LookupError::Ambiguous {
                text,
                candidates: namesakes.into_iter().map(Label::of).collect(),
            }),
        }
    }
}

/// Least for the names that start as `wanted` does for longest.
fn unlikeness(name: &str, wanted: &str) -> usize {
    let shared = name.bytes().zip(wanted.bytes()).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
    wanted.len() - shared
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Id, Meta, Record, standard_record};

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Thing {
        id: Id<Thing>,
        meta: Meta,
    }

    impl Record for Thing {
        standard_record!(200, "thing");
    }

    fn model(names: &[&str]) -> Model {
        let mut model = Model::default();
        for (number, &name) in (1..).zip(names) {
            let meta = Meta { name: name.into(), ..Meta::default() };
            model.put(Thing { id: Id::new(Uuid::from_u128(number)), meta }).unwrap();
        }
        model
    }

    fn find(model: &Model, text: &str) -> Result<u128, String> {
        let is_public = |record: &Stored| record.any_meta().unwrap().name != "secret";
        let found = model.find(text, &[Thing::KIND], is_public);
        found.map(|record| record.reference().uuid.as_u128()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_record_is_found_by_name_or_id() {
        let model = model(&["web", "db", "db"]);
        assert_eq!(find(&model, "web"), Ok(1));
        assert_eq!(find(&model, "thing:web"), Ok(1));
        assert_eq!(find(&model, &Uuid::from_u128(3).to_string()), Ok(3));
        let error = find(&model, "db").unwrap_err();
        assert!([2, 3].iter().all(|&id| error.contains(&Uuid::from_u128(id).to_string())), "{error}");
    }

    #[test]
    fn a_name_cannot_break_or_reorder_an_operators_line() {
        let model = model(&["a\u{202e}b\u{2028}c\u{2067}d"]);
        assert_eq!(Label::of(model.iter().next().unwrap()).to_string(), "thing a b c d");
    }

    #[test]
    fn an_unknown_name_lists_the_nearest_of_what_may_be_seen() {
        let mut names = vec!["a\n\x1b[2J"; 30];
        names.extend(["secret", "web"]);
        let model = model(&names);
        let error = find(&model, "wen").unwrap_err();
        let lines: Vec<_> = error.lines().collect();
        assert!(lines[1].starts_with("  thing web (") && !error.contains(['\x1b']), "{error}");
        assert_eq!(lines[MAX_CANDIDATES + 1..], ["  and 11 more"]);
        assert!(!find(&model, "secre").unwrap_err().contains("secret"));
        assert!(find(&model, &Uuid::from_u128(31).to_string()).is_err());
    }
}

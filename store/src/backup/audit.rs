//! Loads records as a server would, but collects every fault and does not stop at the first.

use std::collections::{BTreeMap, HashSet};

use deuteron_topology::{Kind, Model, Revision};
use serde::Serialize;

use super::Progress;
use super::archive::Contents;
use crate::replica::load_row;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub revision: Revision,
    /// How many there are of each kind.
    pub records: BTreeMap<String, usize>,
    /// Any of these stops a server from starting.
    pub unloadable: Vec<String>,
    pub broken_references: Vec<String>,
    /// Rows that a partial commit left in the other tables. Any of these makes later commits fail.
    #[serde(rename = "leftovers")]
    pub stray_rows: Vec<String>,
    /// The steps that a repair would take.
    #[serde(rename = "mends")]
    pub repairs: Vec<String>,
    /// After a restore: which later changes were preserved, and which could not be known.
    #[serde(rename = "trust")]
    pub preserved: Vec<String>,
}

impl Summary {
    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.unloadable.iter().chain(&self.broken_references).chain(&self.stray_rows)
    }
}

/// Returns the summary, and the kind of each row that loads.
pub(crate) fn examine(contents: &Contents, known: &[Kind], progress: Progress) -> (Summary, Vec<Kind>) {
    progress(&format!("Checking {} records", contents.rows.len()));
    let mut summary = Summary { revision: contents.revision, ..Summary::default() };
    let (mut model, mut kinds, mut keys) = (Model::default(), Vec::new(), HashSet::new());
    for row @ (name, id, _) in &contents.rows {
        *summary.records.entry(name.clone()).or_default() += 1;
        let is_new = keys.insert((name.as_str(), id.clone()));
        match load_row(&mut model, known, row) {
            Ok(record) if record.uuid.to_string() != *id => {
                summary.unloadable.push(format!("{name} {id} holds the record {}", record.uuid));
            }
            Ok(_) if !is_new => summary.unloadable.push(format!("{name} {id} is there twice")),
            Ok(record) => kinds.push(record.kind),
            Err(fault) => summary.unloadable.push(fault),
        }
    }
    for record in model.iter() {
        for wanted in record.any_references() {
            if !keys.contains(&(wanted.kind.name, wanted.uuid.to_string())) {
                summary
                    .broken_references
                    .push(format!("{} refers to the missing {wanted}", record.reference()));
            }
        }
    }
    (summary, kinds)
}

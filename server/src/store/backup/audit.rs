//! Loads records as a server would, but goes on past each fault.

use std::collections::{BTreeMap, HashSet};

use deuteron_topology::{Kind, Model, Revision};
use serde::Serialize;

use super::Progress;
use super::archive::Contents;
use crate::server::built_in_kinds;
use crate::store::replica::load_row;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub revision: Revision,
    /// How many there are of each kind.
    pub records: BTreeMap<String, usize>,
    /// Any of these stops a server from starting.
    pub unloadable: Vec<String>,
    pub broken_references: Vec<String>,
    /// What half a commit left in the other tables. Any of these makes later commits fail.
    pub leftovers: Vec<String>,
    /// What mending the database would do.
    pub mends: Vec<String>,
    /// After a restore: what it kept of nodes' later history, and what it could not know.
    pub trust: Vec<String>,
}

impl Summary {
    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.unloadable.iter().chain(&self.broken_references).chain(&self.leftovers)
    }
}

/// Also gives the kind of each row that loads.
pub(super) fn examine(contents: &Contents, progress: Progress) -> (Summary, Vec<Kind>) {
    progress(&format!("Checking {} records", contents.rows.len()));
    let mut summary = Summary { revision: contents.revision, ..Summary::default() };
    let (known, mut model, mut kinds, mut keys) =
        (built_in_kinds(), Model::default(), Vec::new(), HashSet::new());
    for row @ (name, id, _) in &contents.rows {
        *summary.records.entry(name.clone()).or_default() += 1;
        let is_new = keys.insert((name.as_str(), id.clone()));
        match load_row(&mut model, &known, row) {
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

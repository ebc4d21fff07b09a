//! Builds the model that an import would leave behind.

use std::collections::HashMap;

use deuteron_topology::Model;
use tracing::subscriber::{NoSubscriber, with_default};
use uuid::Uuid;

use super::{Lists, Report, neutron};
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::resource::{Endpoint, Originals, Registry, Transaction};
use deuteron_store::Draft;

/// The longest chain of references that is followed to import a record's dependencies first.
const MAX_DEPTH: usize = 16;

pub(super) struct Import {
    originals: Originals,
    /// Each record, with the index of its collection among the importable ones.
    order: Vec<(Uuid, usize)>,
    /// The indexes of the collections that the other server has.
    listed: Vec<usize>,
    other_lists: Lists,
    /// What is known before any record is tried.
    report: Report,
}

pub(super) struct Staged {
    pub draft: Draft,
    pub report: Report,
}

impl Import {
    pub fn new(mut lists: Lists, registry: &Registry) -> Result<Self> {
        let mut report = Report::default();
        neutron::translate(&mut lists, &mut report, registry.hooks());
        let is_imported = |path: &str| registry.importable().any(|endpoint| endpoint.names().path == path);
        neutron::omit_orphaned_rbac_policies(&mut lists, &mut report, is_imported);
        let (mut originals, mut order, mut listed) = (Originals::new(), Vec::new(), Vec::new());
        for (place, endpoint) in registry.importable().enumerate() {
            let path = endpoint.names().path;
            listed.extend(lists.contains_key(path).then_some(place));
            for mut item in lists.remove(path).unwrap_or_default() {
                endpoint.translate(&mut item);
                let id = Uuid::try_parse(neutron::text(&item, "id"))
                    .map_err(|_| ApiError::malformed(format_args!("One of {path} has no UUID as its id.")))?;
                if originals.insert(id, item).is_some() {
                    return Err(ApiError::malformed(format_args!("Two records have the id {id}.")));
                }
                order.push((id, place));
            }
        }
        let other_lists =
            registry.imported_lists().filter_map(|(path, _)| lists.remove_entry(path)).collect();
        for extension in lists.remove("extensions").unwrap_or_default() {
            let alias = neutron::text(&extension, "alias");
            if registry.extensions().iter().all(|ours| ours.alias != alias) {
                report.missing_extensions.push(alias.into());
            }
        }
        report.missing_extensions.sort();
        for (path, items) in &lists {
            items.iter().for_each(|item| report.add_loss(path, item, "this server has no such collection"));
        }
        Ok(Self { originals, order, listed, other_lists, report })
    }

    pub fn stage(&self, model: Model, registry: &Registry) -> Result<Staged> {
        let mut draft = Draft::of(model);
        let mut run = Run {
            tx: Transaction::new(&mut draft, registry, Caller::system()).importing(&self.originals),
            import: self,
            endpoints: registry.importable().collect(),
            progress: self.order.iter().map(|&(id, place)| (id, Progress::Waiting(place))).collect(),
            report: self.report.clone(),
        };
        self.listed.iter().try_for_each(|&place| run.endpoints[place].prepare_import(&mut run.tx))?;
        // Logging is off, because every port whose node has not joined yet would log a failed binding.
        with_default(NoSubscriber::new(), || run.import_all(registry));
        let report = run.report;
        if report.refused == 0 {
            registry.complete_import(&mut Transaction::new(&mut draft, registry, Caller::system()))?;
        }
        Ok(Staged { draft, report })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Waiting(usize),
    Imported,
    Refused,
}

struct Run<'a> {
    tx: Transaction<'a>,
    import: &'a Import,
    endpoints: Vec<&'a dyn Endpoint>,
    progress: HashMap<Uuid, Progress>,
    report: Report,
}

impl Run<'_> {
    /// A refused record is not rolled back. The model is then used only to find more refusals.
    fn import_all(&mut self, registry: &Registry) {
        let Import { originals, order, other_lists, .. } = self.import;
        order.iter().for_each(|&(id, _)| self.take(id, 0));
        for (path, take) in registry.imported_lists() {
            for item in other_lists.get(path).into_iter().flatten() {
                match take(&mut self.tx, item) {
                    Ok(left_out) => {
                        *self.report.carried.entry(path.into()).or_default() += 1;
                        left_out.iter().for_each(|name| self.report.add_lost_attribute(path, item, name));
                    }
                    Err(error) => self.report.refuse(path, item, error),
                }
            }
        }
        if self.report.refused > 0 {
            return;
        }
        for &(id, place) in order {
            let (endpoint, original) = (self.endpoints[place], &originals[&id]);
            for name in endpoint.differences(&self.tx, id, original) {
                self.report.add_lost_attribute(endpoint.names().path, original, name);
            }
        }
    }

    /// Imports the record after those that it refers to. If one of those is refused, this one is skipped
    /// silently.
    fn take(&mut self, id: Uuid, depth: usize) {
        let Some(&Progress::Waiting(place)) = self.progress.get(&id).filter(|_| depth < MAX_DEPTH) else {
            return;
        };
        self.progress.insert(id, Progress::Imported);
        let (endpoint, original) = (self.endpoints[place], &self.import.originals[&id]);
        let (path, references) = (endpoint.names().path, endpoint.references(original));
        references.iter().for_each(|&other| self.take(other, depth + 1));
        if !references.iter().any(|other| self.progress.get(other) == Some(&Progress::Refused)) {
            match endpoint.import(&mut self.tx, id, original) {
                Ok(()) => return *self.report.carried.entry(path.into()).or_default() += 1,
                Err(error) => self.report.refuse(path, original, error),
            }
        }
        self.progress.insert(id, Progress::Refused);
    }
}

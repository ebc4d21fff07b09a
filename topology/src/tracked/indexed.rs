//! A model together with its graph, for functions that do not depend on names or statuses.

use std::mem;
use std::sync::Arc;

use super::input::{Input, ViewRead};
use super::shards::ShardedMap;
use super::view::{Source, View};
use crate::model::Read;
use crate::{Change, Dependency, Graph, Id, Model, Node, Port, Record, RecordRef, Scope, Stored};

/// Cloning is cheap: the copies share all that neither changes.
#[derive(Clone, Default)]
pub struct IndexedModel {
    model: Model,
    /// The model's records again. They are found several times faster here.
    records: ShardedMap<RecordRef, Stored>,
    graph: Arc<Graph>,
}

/// What [`IndexedModel::advance`] found.
#[derive(Default)]
pub struct Advance {
    /// The records that were added, changed or removed.
    pub changed: Vec<RecordRef>,
    /// The records of which only the [`Meta`](crate::Meta) or the status changed. These invalidate nothing.
    pub status_changed: Vec<RecordRef>,
    /// The scopes that a node began or ceased to hold.
    pub holdings: Vec<(Id<Node>, Scope)>,
}

impl Source for IndexedModel {
    fn model(&self) -> &Model {
        &self.model
    }

    fn record(&self, record: RecordRef) -> Option<&Stored> {
        self.records.get_value(&record)
    }
}

impl IndexedModel {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Moves on to `model`, and calls `invalidate` with each input that differs there.
    pub fn advance(&mut self, model: Model, mut invalidate: impl FnMut(Input)) -> Advance {
        let older = mem::replace(&mut self.model, model);
        let (mut changes, mut advance) = (Vec::new(), Advance::default());
        for change @ Change { record, before, after } in self.model.changes_since(&older) {
            let records = self.records.shard_mut(&record);
            match after {
                Some(after) => records.insert(record, after.clone()),
                None => records.remove(&record),
            };
            if before.zip(after).is_some_and(|(before, after)| before.forwards_like(after)) {
                advance.status_changed.push(record);
                continue;
            }
            changes.push(change);
            advance.changed.push(record);
            invalidate(Read::Record(record).into());
            for link in before.into_iter().chain(after).flat_map(|it| it.any_links()) {
                invalidate(ViewRead::Referrers(record.kind, link).into());
            }
        }
        if changes.is_empty() {
            return advance;
        }
        let graph = Arc::make_mut(&mut self.graph).apply(changes);
        graph.recaused.into_iter().for_each(|edge| invalidate(ViewRead::Causes(edge).into()));
        graph.rewired.into_iter().for_each(|edge| invalidate(ViewRead::Dependents(edge.needed).into()));
        for &(node, scope) in graph.holdings.iter().filter(|(_, scope)| scope.is_common()) {
            invalidate(ViewRead::Holds(node, scope).into());
        }
        Advance { holdings: graph.holdings, ..advance }
    }

    /// Takes over a model that has the very same records. Sharing its structure keeps the next comparison short.
    pub fn share_structure_with(&mut self, equal: Model) {
        self.model = equal;
    }
}

impl<'a> View<'a, IndexedModel> {
    /// The ports on `node` that depend on `scope` directly.
    pub fn local_ports(&self, node: Id<Node>, scope: Scope) -> Vec<&'a Port> {
        self.causes(node, scope).filter_map(|cause| self.get(cause.id()?)).collect()
    }

    /// Whether `node` depends on `scope` directly, and not only by way of another scope.
    pub fn depends_on(&self, node: Id<Node>, scope: Scope) -> bool {
        self.causes(node, scope).next().is_some()
    }

    fn causes(&self, node: Id<Node>, scope: Scope) -> impl Iterator<Item = RecordRef> {
        let edge = Dependency { holder: Scope::of(node), needed: scope };
        self.add(ViewRead::Causes(edge));
        self.source.graph.causes(edge)
    }

    /// The nodes that depend on `scope` directly, in the order of their keys.
    pub fn dependent_nodes(&self, scope: Scope) -> Vec<&'a Node> {
        let mut nodes: Vec<&Node> = self.dependents(scope).filter_map(|node| self.get(node.id()?)).collect();
        nodes.sort_by_key(|node| node.key);
        nodes
    }

    /// Whether any scope depends on `scope` directly. This reads none of their records.
    pub fn has_dependents(&self, scope: Scope) -> bool {
        self.dependents(scope).next().is_some()
    }

    fn dependents(&self, scope: Scope) -> impl Iterator<Item = Scope> {
        self.add(ViewRead::Dependents(scope));
        self.source.graph.needers(scope)
    }

    /// Whether `node` holds any record of this type. The type must depend on [`Scope::common`].
    pub fn has_any<T: Record>(&self, node: Id<Node>) -> bool {
        self.add(ViewRead::Holds(node, Scope::common::<T>()));
        self.source.graph.holds(node, Scope::common::<T>())
    }
}

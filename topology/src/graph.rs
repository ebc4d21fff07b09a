//! The graph that answers "what does this node need?" and "whom does this change touch?".

use std::collections::{BTreeSet, HashMap, HashSet};

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Walker};

use crate::{Change, Id, Node, Record, RecordRef, Stored};

/// A part of the cloud that a node holds either whole or not at all, such as one network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub record: RecordRef,
    /// Tells apart the scopes of a record that has several.
    pub part: u8,
}

impl Scope {
    pub fn of<T: Record>(id: Id<T>) -> Self {
        Self { record: id.into(), part: 0 }
    }

    /// The record whose main scope this is.
    pub fn id<T: Record>(self) -> Option<Id<T>> {
        self.record.id().filter(|_| self.part == 0)
    }
}

/// An edge: every node that holds one scope needs another. A node always holds its own scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    pub holder: Scope,
    pub needed: Scope,
}

/// What a batch of changes did to the graph.
#[derive(Debug, Default)]
pub struct GraphChange {
    /// Edges that gained or lost a cause.
    pub recaused: BTreeSet<Need>,
    /// Edges that appeared or vanished.
    pub rewired: BTreeSet<Need>,
    /// Scopes that a node began or ceased to hold.
    pub holdings: Vec<(Id<Node>, Scope)>,
}

#[derive(Debug, Default)]
pub struct Graph {
    /// Each edge carries the records that cause it.
    needs: DiGraphMap<Scope, BTreeSet<RecordRef>>,
    held: HashMap<Id<Node>, HashSet<Scope>>,
    holders: HashMap<Scope, HashSet<Id<Node>>>,
}

impl Graph {
    /// The scopes that `node` needs, its own included.
    pub fn held_by(&self, node: Id<Node>) -> impl Iterator<Item = Scope> {
        self.held.get(&node).into_iter().flatten().copied()
    }

    /// The nodes that a change within `scope` touches.
    pub fn holders(&self, scope: Scope) -> impl Iterator<Item = Id<Node>> {
        self.holders.get(&scope).into_iter().flatten().copied()
    }

    pub fn holds(&self, node: Id<Node>, scope: Scope) -> bool {
        self.held.get(&node).is_some_and(|held| held.contains(&scope))
    }

    /// The records that cause an edge. From a node to a network, these are its ports there.
    pub fn causes(&self, need: Need) -> impl Iterator<Item = RecordRef> {
        self.needs.edge_weight(need.holder, need.needed).into_iter().flatten().copied()
    }

    /// The scopes with an edge straight to `scope`, in no fixed order.
    pub fn needers(&self, scope: Scope) -> impl Iterator<Item = Scope> {
        self.needs.neighbors_directed(scope, Incoming)
    }

    pub fn apply<'a>(&mut self, changes: impl IntoIterator<Item = Change<'a>>) -> GraphChange {
        let mut outcome = GraphChange::default();
        let mut nodes = BTreeSet::new();
        let needs = |record: Option<&Stored>| record.map(|record| record.any_needs()).unwrap_or_default();
        for change in changes {
            let (before, after) = (needs(change.before), needs(change.after));
            for &need in before.iter().filter(|need| !after.contains(need)) {
                self.remove_cause(need, change.record, &mut outcome);
            }
            for &need in after.iter().filter(|need| !before.contains(need)) {
                self.add_cause(need, change.record, &mut outcome);
            }
            match (change.record.id::<Node>(), change.before, change.after) {
                (Some(node), None, _) => {
                    self.held.insert(node, HashSet::new());
                    nodes.insert(node);
                }
                (Some(node), _, None) => {
                    self.hold(node, HashSet::new(), &mut outcome);
                    self.held.remove(&node);
                }
                _ => {}
            }
        }
        // A path that changed has a first changed edge, and the node already held where that starts.
        nodes.extend(outcome.rewired.iter().flat_map(|need| self.holders(need.holder)));
        for node in nodes {
            let reached = Dfs::new(&self.needs, Scope::of(node)).iter(&self.needs).collect();
            self.hold(node, reached, &mut outcome);
        }
        outcome
    }

    fn add_cause(&mut self, need: Need, cause: RecordRef, outcome: &mut GraphChange) {
        outcome.recaused.insert(need);
        if let Some(causes) = self.needs.edge_weight_mut(need.holder, need.needed) {
            causes.insert(cause);
        } else {
            self.needs.add_edge(need.holder, need.needed, BTreeSet::from([cause]));
            outcome.rewired.insert(need);
        }
    }

    fn remove_cause(&mut self, need: Need, cause: RecordRef, outcome: &mut GraphChange) {
        let Some(causes) = self.needs.edge_weight_mut(need.holder, need.needed) else { return };
        causes.remove(&cause);
        outcome.recaused.insert(need);
        if !causes.is_empty() {
            return;
        }
        self.needs.remove_edge(need.holder, need.needed);
        outcome.rewired.insert(need);
        for scope in [need.holder, need.needed] {
            let is_bare = |direction| self.needs.neighbors_directed(scope, direction).next().is_none();
            if is_bare(Outgoing) && is_bare(Incoming) {
                self.needs.remove_node(scope);
            }
        }
    }

    fn hold(&mut self, node: Id<Node>, scopes: HashSet<Scope>, outcome: &mut GraphChange) {
        let Some(held) = self.held.get_mut(&node) else { return };
        for &scope in held.symmetric_difference(&scopes) {
            let holders = self.holders.entry(scope).or_default();
            if !holders.remove(&node) {
                holders.insert(node);
            }
            if holders.is_empty() {
                self.holders.remove(&scope);
            }
            outcome.holdings.push((node, scope));
        }
        *held = scopes;
    }
}

//! The graph that answers "what does this node need?" and "whom does this change touch?".

use std::collections::BTreeSet;
use std::sync::Arc;

use petgraph::Direction::Incoming;
use petgraph::stable_graph::{EdgeIndex, NodeIndex, StableDiGraph};

use crate::{Change, Dependency, FastMap, FastSet, Id, Node, RecordRef, Scope, Stored};

/// What a batch of changes did to the graph.
#[derive(Debug, Default)]
pub struct GraphChange {
    /// Edges that gained or lost a cause.
    pub recaused: BTreeSet<Dependency>,
    /// Edges that appeared or vanished.
    pub rewired: BTreeSet<Dependency>,
    /// Scopes that a node began or ceased to hold.
    pub holdings: Vec<(Id<Node>, Scope)>,
}

/// A copy shares the sets, which are most of its size, until one side changes them.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Each edge carries the records that cause it, in order. Most have one.
    needs: StableDiGraph<Scope, Vec<RecordRef>>,
    vertices: FastMap<Scope, NodeIndex>,
    edges: FastMap<Dependency, EdgeIndex>,
    held: FastMap<Id<Node>, Arc<FastSet<Scope>>>,
    holders: FastMap<Scope, Arc<FastSet<Id<Node>>>>,
}

impl Graph {
    /// The nodes that a change within `scope` touches.
    pub fn holders(&self, scope: Scope) -> impl Iterator<Item = Id<Node>> {
        self.holders.get(&scope).into_iter().flat_map(|nodes| nodes.iter()).copied()
    }

    pub fn holds(&self, node: Id<Node>, scope: Scope) -> bool {
        self.held.get(&node).is_some_and(|held| held.contains(&scope))
    }

    /// The records that cause an edge. From a node to a network, these are its ports there.
    pub fn causes(&self, need: Dependency) -> impl Iterator<Item = RecordRef> {
        self.edges.get(&need).into_iter().flat_map(|&edge| &self.needs[edge]).copied()
    }

    /// The scopes with an edge straight to `scope`, in no fixed order.
    pub fn needers(&self, scope: Scope) -> impl Iterator<Item = Scope> {
        let vertex = self.vertices.get(&scope).into_iter();
        vertex
            .flat_map(|&vertex| self.needs.neighbors_directed(vertex, Incoming))
            .map(|needer| self.needs[needer])
    }

    pub fn apply<'a>(&mut self, changes: impl IntoIterator<Item = Change<'a>>) -> GraphChange {
        let mut outcome = GraphChange::default();
        let mut nodes = BTreeSet::new();
        let needs =
            |record: Option<&Stored>| record.map(|record| record.any_dependencies()).unwrap_or_default();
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
                    self.held.insert(node, Arc::default());
                    nodes.insert(node);
                }
                (Some(node), _, None) => {
                    let held = self.held.get(&node).map(|held| FastSet::clone(held));
                    self.toggle(node, held.unwrap_or_default(), &mut outcome);
                    self.held.remove(&node);
                }
                _ => {}
            }
        }
        // A path that changed has a first changed edge, and the node already held where that starts.
        let (added, removed): (Vec<Dependency>, Vec<Dependency>) =
            outcome.rewired.iter().partition(|need| self.edges.contains_key(need));
        nodes.extend(removed.iter().flat_map(|need| self.holders(need.holder)));
        for node in nodes {
            let reached = self.reach(Scope::of(node), &FastSet::default());
            let held = self.held.get(&node).into_iter();
            let differing = held.flat_map(|held| held.symmetric_difference(&reached)).copied().collect();
            self.toggle(node, differing, &mut outcome);
        }
        // A new edge costs only what it newly reaches.
        for need in added {
            let lacking = self.holders(need.holder).filter(|&node| !self.holds(node, need.needed));
            for node in lacking.collect::<Vec<_>>() {
                let gained = self.held.get(&node).map(|held| self.reach(need.needed, held));
                self.toggle(node, gained.unwrap_or_default(), &mut outcome);
            }
        }
        outcome
    }

    /// All that `start` leads to, itself included, without passing through `known`.
    fn reach(&self, start: Scope, known: &FastSet<Scope>) -> FastSet<Scope> {
        let (mut reached, mut open) = (FastSet::default(), vec![start]);
        while let Some(scope) = open.pop() {
            if !known.contains(&scope) && reached.insert(scope) {
                let needed =
                    self.vertices.get(&scope).into_iter().flat_map(|&vertex| self.needs.neighbors(vertex));
                open.extend(needed.map(|vertex| self.needs[vertex]));
            }
        }
        reached
    }

    fn add_cause(&mut self, need: Dependency, cause: RecordRef, outcome: &mut GraphChange) {
        let edge = *self.edges.entry(need).or_insert_with(|| {
            outcome.rewired.insert(need);
            let mut vertex =
                |scope| *self.vertices.entry(scope).or_insert_with(|| self.needs.add_node(scope));
            let (holder, needed) = (vertex(need.holder), vertex(need.needed));
            self.needs.add_edge(holder, needed, Vec::with_capacity(1))
        });
        if let Err(place) = self.needs[edge].binary_search(&cause) {
            self.needs[edge].insert(place, cause);
        }
        outcome.recaused.insert(need);
    }

    fn remove_cause(&mut self, need: Dependency, cause: RecordRef, outcome: &mut GraphChange) {
        let Some(&edge) = self.edges.get(&need) else { return };
        if let Ok(place) = self.needs[edge].binary_search(&cause) {
            self.needs[edge].remove(place);
        }
        outcome.recaused.insert(need);
        if !self.needs[edge].is_empty() {
            return;
        }
        self.edges.remove(&need);
        self.needs.remove_edge(edge);
        outcome.rewired.insert(need);
        for scope in [need.holder, need.needed] {
            let is_bare = |vertex: &NodeIndex| self.needs.neighbors_undirected(*vertex).next().is_none();
            if let Some(vertex) = self.vertices.get(&scope).copied().filter(is_bare) {
                self.vertices.remove(&scope);
                self.needs.remove_node(vertex);
            }
        }
    }

    /// Makes `node` hold those of `scopes` that it does not, and give up the others.
    fn toggle(&mut self, node: Id<Node>, scopes: FastSet<Scope>, outcome: &mut GraphChange) {
        let Some(held) = self.held.get_mut(&node) else { return };
        for scope in scopes {
            let (held, holders) =
                (Arc::make_mut(held), Arc::make_mut(self.holders.entry(scope).or_default()));
            if held.insert(scope) {
                holders.insert(node);
            } else {
                held.remove(&scope);
                holders.remove(&node);
            }
            if holders.is_empty() {
                self.holders.remove(&scope);
            }
            outcome.holdings.push((node, scope));
        }
    }
}

//! The functions that turn one piece of the graph into flows.

use deuteron_topology::{FastMap, Id, Kind, Node, Record, RecordRef, Scope, Stored};

use super::output::Output;
use super::view::View;

/// What one run of the rules is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Record(RecordRef),
    /// A record as one node holds it, for the few flows that differ from node to node.
    Holding(Id<Node>, RecordRef),
}

impl Subject {
    pub fn record(self) -> RecordRef {
        match self {
            Self::Record(record) | Self::Holding(_, record) => record,
        }
    }
}

type Rule = Box<dyn Fn(&View, Option<&Node>, &Stored, &mut Output) -> Option<()> + Send + Sync>;

/// A rule returns `None` when it stops early, because something that it needs is not there.
#[derive(Default)]
pub struct Rules {
    records: FastMap<Kind, Vec<Rule>>,
    holdings: FastMap<Kind, Vec<Rule>>,
    preloaded: Vec<(Kind, MatchedBy)>,
}

/// What names a record in the matches of its flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchedBy {
    /// Its key, which can pass to another record.
    Key,
    Id,
}

impl Rules {
    /// Runs once for each record of type `T`.
    pub fn each<T: Record>(
        &mut self,
        rule: impl Fn(&View, &T, &mut Output) -> Option<()> + Send + Sync + 'static,
    ) {
        let erased = move |view: &View, _: Option<&Node>, record: &Stored, out: &mut Output| {
            rule(view, record.downcast()?, out)
        };
        self.records.entry(T::KIND).or_default().push(Box::new(erased));
    }

    /// Runs for each node that holds the scope of a record of type `T`.
    pub fn each_held<T: Record>(
        &mut self,
        rule: impl Fn(&View, &Node, &T, &mut Output) -> Option<()> + Send + Sync + 'static,
    ) {
        let erased = move |view: &View, node: Option<&Node>, record: &Stored, out: &mut Output| {
            rule(view, node?, record.downcast()?, out)
        };
        self.holdings.entry(T::KIND).or_default().push(Box::new(erased));
    }

    /// Declares that the scopes of `T` are lists on br-int: their flows match only a value that flows of other
    /// scopes load. A large list is then [installed ahead](super::Dormant) of the change that starts to use it.
    pub fn preload<T: Record>(&mut self, matched_by: MatchedBy) {
        self.preloaded.push((T::KIND, matched_by));
    }

    pub(super) fn preloaded(&self, scope: Scope) -> Option<MatchedBy> {
        let declared = self.preloaded.iter().find(|(kind, _)| *kind == scope.record.kind);
        declared.filter(|_| !scope.is_common()).map(|&(_, matched_by)| matched_by)
    }

    pub(super) fn of(&self, subject: Subject) -> &[Rule] {
        let rules = match subject {
            Subject::Record(record) => self.records.get(record.kind),
            Subject::Holding(_, record) => self.holdings.get(record.kind),
        };
        rules.map_or(&[], Vec::as_slice)
    }
}

pub(super) fn holding(node: Id<Node>, scope: Scope) -> Option<Subject> {
    (scope.part == 0).then_some(Subject::Holding(node, scope.record))
}

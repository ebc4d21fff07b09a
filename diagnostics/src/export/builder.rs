//! Builds the graph from the records that the viewer may see.

use std::collections::HashSet;

use deuteron_topology::{AnyRecord, KINDS, Model, Record, RecordRef};
use uuid::Uuid;

use super::{Edge, Graph, Relation, Status, Vertex, Visibility};

pub struct GraphBuilder<'a> {
    pub model: &'a Model,
    /// Most of the work is in guests' ports, and it is skipped if they would only be thrown away.
    pub needs_ports: bool,
    visibility: &'a dyn Visibility,
    graph: Graph,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(model: &'a Model, visibility: &'a dyn Visibility, needs_ports: bool) -> Self {
        Self { model, needs_ports, visibility, graph: Graph::default() }
    }

    pub fn records<R: Record>(&self) -> Vec<&'a R> {
        let records = self.visibility.records(self.model, R::KIND).into_iter();
        records.filter_map(|record| self.model.get(record.id()?)).collect()
    }

    pub fn is_operator(&self) -> bool {
        self.visibility.is_operator()
    }

    pub fn shows(&self, record: &dyn AnyRecord, attribute: &str) -> bool {
        self.visibility.shows(self.model, record.reference(), attribute)
    }

    /// A vertex with no summary.
    pub fn outline(&self, record: &dyn AnyRecord) -> Vertex {
        let RecordRef { kind, uuid } = record.reference();
        let meta = |attribute| record.any_meta().filter(|_| self.shows(record, attribute));
        Vertex {
            id: uuid,
            kind: kind.name.into(),
            name: meta("name").map(|meta| meta.name.clone()).unwrap_or_default(),
            project_id: meta("project_id").map(|meta| meta.project_id.clone()).unwrap_or_default(),
            ..Vertex::default()
        }
    }

    /// A record's own summary is not tied to attributes of the API, so only operators get it.
    pub fn summarised(&self, record: &dyn AnyRecord) -> Vertex {
        let summary = if self.is_operator() { record.any_summary() } else { String::new() };
        Vertex { summary, ..self.outline(record) }
    }

    pub fn add(&mut self, vertex: Vertex) {
        self.graph.vertices.push(vertex);
    }

    /// Adds every visible record of one kind with its status. `health` gives the API attribute that says
    /// whether the record works, and its value.
    pub fn add_with_status<R: Record>(
        &mut self,
        is_up: fn(&R) -> bool,
        health: fn(&R) -> Option<(&str, bool)>,
    ) {
        for record in self.records::<R>() {
            let health = health(record).filter(|(attribute, _)| self.shows(record, attribute));
            let health = health.map(|(_, works)| if works { Status::Active } else { Status::Down });
            let status = self.disabled(record, is_up(record)).or(health);
            self.add(Vertex { status, ..self.summarised(record) });
        }
    }

    pub fn disabled(&self, record: &impl Record, is_up: bool) -> Option<Status> {
        (!is_up && self.shows(record, "admin_state_up")).then_some(Status::Disabled)
    }

    /// It is dropped in the end, unless both vertices were added.
    pub fn join(&mut self, from: Uuid, kind: Relation, to: Uuid, label: String) {
        self.graph.edges.push(Edge { from, to, kind, label });
    }

    /// Adds what no view has drawn. As with summaries, only operators get its links.
    pub fn add_other_records(&mut self) {
        let drawn: HashSet<_> = self.graph.vertices.iter().map(|vertex| vertex.id).collect();
        let mut joined: HashSet<_> = self.graph.edges.iter().map(|edge| (edge.from, edge.to)).collect();
        let (model, visibility, is_operator) = (self.model, self.visibility, self.is_operator());
        for record in
            KINDS.iter().flat_map(|kind| visibility.records(model, kind)).filter_map(|it| model.stored(it))
        {
            let id = record.reference().uuid;
            if !drawn.contains(&id) {
                self.add(self.summarised(&**record));
            }
            let links = if is_operator { record.any_links() } else { Vec::new() };
            for target in links.into_iter().filter_map(|link| KINDS.iter().find_map(|kind| link.record(kind)))
            {
                if joined.insert((id, target.uuid)) {
                    self.join(id, Relation::Refers, target.uuid, String::new());
                }
            }
        }
    }

    pub fn finish(mut self) -> Graph {
        self.graph.retain(|_| true);
        self.graph
    }
}

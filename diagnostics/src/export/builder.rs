//! Builds the graph from the records that the viewer may see.

use std::collections::HashSet;

use deuteron_topology::{AnyRecord, KINDS, Model, Port, Record, RecordRef};
use uuid::Uuid;

use super::{Edge, Graph, Relation, Status, Vertex, Visibility};

pub struct GraphBuilder<'a> {
    pub model: &'a Model,
    /// Most of the work is in guests' ports, and it is skipped if they would only be thrown away.
    pub needs_ports: bool,
    /// Whether records that a drawing has no use for are wanted too.
    pub needs_all: bool,
    /// In the order of their ids.
    ports: Vec<&'a Port>,
    visibility: &'a dyn Visibility,
    graph: Graph,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(model: &'a Model, visibility: &'a dyn Visibility, needs_ports: bool, needs_all: bool) -> Self {
        let mut builder =
            Self { model, needs_ports, needs_all, ports: Vec::new(), visibility, graph: Graph::default() };
        builder.ports = builder.records();
        builder.ports.sort_by_key(|port| port.id);
        builder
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

    /// Adds a record. Its summary is left out unless the viewer may read the `attributes` that it is made of.
    pub fn draw(
        &mut self,
        record: &dyn AnyRecord,
        status: Option<Status>,
        attributes: &[&str],
        summary: String,
    ) {
        let summary =
            if attributes.iter().all(|it| self.shows(record, it)) { summary } else { String::new() };
        self.add(Vertex { status, summary, ..self.outline(record) });
    }

    /// Joins a record to what its `attribute` names, if the viewer may read that.
    pub fn link(&mut self, record: &dyn AnyRecord, attribute: &str, kind: Relation, to: Uuid, label: &str) {
        if self.shows(record, attribute) {
            self.join(record.reference().uuid, kind, to, label.into());
        }
    }

    /// Whether the viewer's list of ports has this one, which need not be drawn.
    pub fn is_listed(&self, port: &Port) -> bool {
        self.ports.binary_search_by_key(&port.id, |it| it.id).is_ok()
    }

    pub(super) fn ports(&self) -> Vec<&'a Port> {
        self.ports.clone()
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

    pub fn finish(self) -> Graph {
        self.graph.without_loose_edges()
    }
}

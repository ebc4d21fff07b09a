//! A picture in the making, which takes in only what is in sight.

use std::collections::HashSet;

use uuid::Uuid;

use super::{Edge, Picture, Relation, Vertex, Visibility};
use deuteron_topology::{AnyRecord, KINDS, Model, Record, RecordRef};

pub(super) struct Sketch<'a> {
    pub model: &'a Model,
    /// Most of the work is in guests' ports, and it is spared if they would only be thrown away.
    pub needs_ports: bool,
    sight: &'a dyn Visibility,
    picture: Picture,
}

impl<'a> Sketch<'a> {
    pub fn new(model: &'a Model, sight: &'a dyn Visibility, needs_ports: bool) -> Self {
        Self { model, needs_ports, sight, picture: Picture::default() }
    }

    pub fn records<R: Record>(&self) -> Vec<&'a R> {
        let records = self.sight.records(self.model, R::KIND).into_iter();
        records.filter_map(|record| self.model.get(record.id()?)).collect()
    }

    pub fn is_operator(&self) -> bool {
        self.sight.is_operator()
    }

    pub fn shows(&self, record: &dyn AnyRecord, attribute: &str) -> bool {
        self.sight.shows(self.model, record.reference(), attribute)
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
        self.picture.vertices.push(vertex);
    }

    /// It is dropped in the end, unless both vertices were added.
    pub fn join(&mut self, from: Uuid, kind: Relation, to: Uuid, label: String) {
        self.picture.edges.push(Edge { from, to, kind, label });
    }

    /// Adds what no view has drawn. As with summaries, only operators get its links.
    pub fn add_other_records(&mut self) {
        let drawn: HashSet<_> = self.picture.vertices.iter().map(|vertex| vertex.id).collect();
        let mut joined: HashSet<_> = self.picture.edges.iter().map(|edge| (edge.from, edge.to)).collect();
        let (model, sight, is_operator) = (self.model, self.sight, self.is_operator());
        for record in
            KINDS.iter().flat_map(|kind| sight.records(model, kind)).filter_map(|it| model.stored(it))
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

    pub fn finish(mut self) -> Picture {
        self.picture.retain(|_| true);
        self.picture
    }
}

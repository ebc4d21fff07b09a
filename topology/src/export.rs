//! The cloud as a picture: every record, and what it points at.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use petgraph::dot::{Config, Dot};
use petgraph::graph::DiGraph;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Model;

/// Its serde form is the JSON export.
#[derive(Debug, Serialize, Deserialize)]
pub struct Picture {
    pub vertices: Vec<Vertex>,
    pub edges: Vec<Edge>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Vertex {
    pub id: Uuid,
    pub kind: String,
    pub name: String,
    pub project_id: String,
    pub summary: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edge {
    pub from: Uuid,
    pub to: Uuid,
}

impl Picture {
    pub fn of(model: &Model) -> Self {
        let records = || model.iter().filter(|record| crate::KINDS.contains(&record.reference().kind));
        let ids: BTreeSet<Uuid> = records().map(|record| record.reference().uuid).collect();
        let (mut vertices, mut edges) = (Vec::new(), BTreeSet::new());
        for record in records() {
            let (this, meta) = (record.reference(), record.any_meta());
            vertices.push(Vertex {
                id: this.uuid,
                kind: this.kind.name.into(),
                name: meta.map(|meta| meta.name.clone()).unwrap_or_default(),
                project_id: meta.map(|meta| meta.project_id.clone()).unwrap_or_default(),
                summary: record.any_summary(),
            });
            let targets = record.any_links().into_iter().filter(|link| ids.contains(&link.0));
            edges.extend(targets.map(|link| Edge { from: this.uuid, to: link.0 }));
        }
        Self { vertices, edges: edges.into_iter().collect() }
    }

    pub fn to_dot(&self) -> String {
        let mut graph = DiGraph::<&Vertex, &str>::new();
        let places: HashMap<_, _> = self.vertices.iter().map(|v| (v.id, graph.add_node(v))).collect();
        for edge in &self.edges {
            if let (Some(&from), Some(&to)) = (places.get(&edge.from), places.get(&edge.to)) {
                graph.add_edge(from, to, "");
            }
        }
        let style = |_, (_, vertex): (_, &&Vertex)| format!("id = \"{}\" shape = box ", vertex.id);
        Dot::with_attr_getters(&graph, &[Config::EdgeNoLabel], &|_, _| String::new(), &style).to_string()
    }
}

impl fmt::Display for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name: String = match self.name.as_str() {
            "" => self.id.to_string(),
            name => name.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect(),
        };
        // Graphviz reads entities even in plain labels.
        writeln!(f, "{} {}", self.kind, name.replace('&', "&amp;"))?;
        writeln!(f, "{}", self.summary.replace('&', "&amp;"))
    }
}

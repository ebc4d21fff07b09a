//! Cuts a graph down to one project, network or node.

use std::collections::{BTreeSet, HashMap, HashSet};

use deuteron_topology::{Kind, LookupError, Model, Network, Node, Record, RecordRef};
use uuid::Uuid;

use super::text::plain;
use super::{Graph, Relation, Vertex};

const MAX_CANDIDATES: usize = 20;

/// What passes every filter is kept, with what it is attached to.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// An id: only Keystone knows projects' names.
    pub project: Option<String>,
    /// A name or an id.
    pub network: Option<String>,
    pub node: Option<String>,
    pub without_ports: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("no record is in a project with the id {wanted:?}; there are: {}", list(known))]
    UnknownProject { wanted: String, known: BTreeSet<String> },
}

fn list(known: &BTreeSet<String>) -> String {
    let mut shown: Vec<_> = known.iter().take(MAX_CANDIDATES).map(|name| plain(name)).collect();
    shown.extend((known.len() > shown.len()).then(|| format!("and {} more", known.len() - shown.len())));
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}

impl Filter {
    pub(super) fn selects(&self) -> bool {
        self.project.is_some() || self.network.is_some() || self.node.is_some()
    }

    pub(super) fn apply(&self, graph: &mut Graph, model: &Model) -> Result<(), FilterError> {
        if self.selects() {
            let kept = self.select(graph, model)?;
            graph.retain(|vertex| kept.contains(&vertex.id));
        }
        if self.without_ports {
            graph.retain(|vertex| !matches!(&*vertex.kind, "port" | "floatingip"));
        }
        Ok(())
    }

    fn select(&self, graph: &Graph, model: &Model) -> Result<HashSet<Uuid>, FilterError> {
        let project = self.project.as_deref().map(|id| known_project(graph, id)).transpose()?;
        let network =
            self.network.as_deref().map(|name| find(graph, model, Network::KIND, name)).transpose()?;
        let node = self.node.as_deref().map(|name| find(graph, model, Node::KIND, name)).transpose()?;
        let edges: HashSet<_> = graph.edges.iter().map(|edge| (edge.from, edge.to)).collect();
        let touches =
            |vertex: &Vertex, it: &Vertex| vertex.id == it.id || edges.contains(&(vertex.id, it.id));
        let passes = |vertex: &&Vertex| {
            project.is_none_or(|project| vertex.project_id == project)
                && network.is_none_or(|network| touches(vertex, network))
                && node.is_none_or(|node| touches(vertex, node) || vertex.node.as_ref() == Some(&node.name))
        };
        let chosen = graph.vertices.iter().filter(passes).chain(network).chain(node);
        // A router's other gateway nodes are not what a filter by node asks for.
        let is_other_node =
            |vertex: &&Vertex| vertex.kind == "node" && node.is_some_and(|it| it.id != vertex.id);
        let barred = graph.vertices.iter().filter(is_other_node).map(|vertex| vertex.id).collect();
        Ok(with_attachments(graph, chosen.map(|vertex| vertex.id).collect(), &barred))
    }
}

/// `open`, what it leads to, and the parts of those.
fn with_attachments(graph: &Graph, mut open: Vec<Uuid>, barred: &HashSet<Uuid>) -> HashSet<Uuid> {
    let mut brings = HashMap::<Uuid, Vec<Uuid>>::new();
    for edge in &graph.edges {
        // The tunnels lead to every node, and must not bring them all.
        if edge.kind != Relation::Uplink {
            brings.entry(edge.from).or_default().push(edge.to);
        }
        if matches!(
            edge.kind,
            Relation::Part | Relation::Patch | Relation::Uplink | Relation::Translates | Relation::Through
        ) {
            brings.entry(edge.to).or_default().push(edge.from);
        }
    }
    let mut kept = HashSet::new();
    while let Some(id) = open.pop() {
        if !barred.contains(&id) && kept.insert(id) {
            open.extend(brings.get(&id).into_iter().flatten());
        }
    }
    kept
}

fn known_project<'a>(graph: &Graph, wanted: &'a str) -> Result<&'a str, FilterError> {
    let projects = graph.vertices.iter().map(|vertex| &*vertex.project_id).filter(|id| !id.is_empty());
    if projects.clone().any(|id| id == wanted) {
        return Ok(wanted);
    }
    Err(FilterError::UnknownProject { wanted: wanted.into(), known: projects.map(Into::into).collect() })
}

/// Candidates are listed as the graph has them, since a record's own summary may tell a tenant too much.
fn find<'a>(graph: &'a Graph, model: &Model, kind: Kind, text: &str) -> Result<&'a Vertex, LookupError> {
    let places = graph.places();
    let vertex = |id| &graph.vertices[places[&id]];
    let drawn = |kind| graph.vertices.iter().map(move |vertex| RecordRef { kind, uuid: vertex.id });
    let found =
        model.find_among(text, &[kind], drawn, |record| places.contains_key(&record.reference().uuid));
    found.map(|record| vertex(record.reference().uuid)).map_err(|mut error| {
        let (LookupError::Unknown { candidates, .. } | LookupError::Ambiguous { candidates, .. }) =
            &mut error;
        for label in candidates {
            let Vertex { name, summary, .. } = vertex(label.id);
            (label.name, label.summary) = (name.clone(), summary.clone());
        }
        error
    })
}

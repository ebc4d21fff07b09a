//! The cloud as a graph, and the formats that it is written in.

mod builder;
mod dot;
mod filter;
mod graphml;
mod logical;
mod mermaid;
mod others;
mod physical;
mod svg;
mod text;

use std::collections::{HashMap, HashSet};

use deuteron_topology::{Model, Visibility};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};
use uuid::Uuid;

use crate::Features;
pub use builder::GraphBuilder;
pub use filter::{Filter, FilterError};

/// Its serde form is the JSON export.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    pub vertices: Vec<Vertex>,
    /// A vertex's first edge leads to what it is part of, or most depends on.
    pub edges: Vec<Edge>,
    /// Lines of text that go with the drawing, such as the steps of a trace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vertex {
    pub id: Uuid,
    /// That of a record, or else `bridge`, `tunnels` or `physnet`.
    pub kind: String,
    pub name: String,
    pub project_id: String,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// The host that a port is bound to, or that a bridge is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// A network that routers can have their gateways on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub external: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Active,
    Down,
    Error,
    /// Its `admin_state_up` is false.
    Disabled,
}

impl Status {
    pub fn of(works: bool) -> Self {
        if works { Self::Active } else { Self::Down }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Edge {
    pub from: Uuid,
    pub to: Uuid,
    pub kind: Relation,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Relation {
    /// From a record to the one that it belongs to, such as a subnet to its network or a bridge to its node.
    Part,
    /// From whatever has an address to its network.
    On,
    /// From a network to a router.
    Interface,
    /// From a router to its external network.
    Gateway,
    /// From a floating IP to its port.
    Translates,
    /// From a port to a bridge.
    Bound,
    /// From a router to one of its gateway nodes.
    Scheduled,
    /// From a bridge to the integration bridge.
    Patch,
    /// From tunnels or a physical network to a bridge.
    Uplink,
    /// From a floating IP that has no one port to its router.
    Through,
    /// From a record to the one that it passes connections to.
    Forwards,
    /// From a port that has no guest to the record that it works for.
    Serves,
    /// From a port or a router to what filters its traffic.
    Filtered,
    /// From one stop of a traced packet to the next. Only the web page draws these.
    Trace,
    /// Any other way in which a record names another.
    Refers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum View {
    /// Networks, subnets, routers, guests' ports, floating IPs, and what features draw.
    Logical,
    /// Nodes, bridges, tunnels and physical networks, with the ports and routers that are placed on them.
    Physical,
    /// Both, and every other record.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Dot,
    Graphml,
    Mermaid,
    Svg,
}

impl Graph {
    /// `reports` is as in [`Feed`](deuteron_protocol::Feed).
    pub fn of(
        features: Features,
        model: &Model,
        reports: &Model,
        visibility: &dyn Visibility,
        view: View,
        filter: &Filter,
    ) -> Result<Self, FilterError> {
        let needs_ports = !filter.without_ports || filter.selects();
        let mut builder = GraphBuilder::new(model, visibility, needs_ports, view == View::All);
        logical::draw(&mut builder);
        if visibility.is_operator() {
            physical::draw(&mut builder, reports);
        }
        if view != View::Physical {
            features.iter().for_each(|feature| feature.export(&mut builder));
        }
        if view == View::All {
            others::draw(&mut builder);
            builder.add_other_records();
        }
        let mut graph = builder.finish();
        filter.apply(&mut graph, model)?;
        graph.keep(view);
        Ok(graph)
    }

    /// For a graph that a client has drawn.
    pub fn without_loose_edges(mut self) -> Self {
        self.retain(|_| true);
        self
    }

    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Json => serde_json::to_string(self).unwrap_or_default(),
            Format::Dot => dot::render(self),
            Format::Graphml => graphml::render(self),
            Format::Mermaid => mermaid::render(self),
            Format::Svg => svg::render(self),
        }
    }

    fn keep(&mut self, view: View) {
        match view {
            View::All => {}
            View::Logical => self.retain(|vertex| !physical::KINDS.contains(&&*vertex.kind)),
            View::Physical => {
                let is_placement = |edge: &&Edge| matches!(edge.kind, Relation::Bound | Relation::Scheduled);
                let placed: HashSet<_> =
                    self.edges.iter().filter(is_placement).map(|edge| edge.from).collect();
                self.retain(|vertex| physical::KINDS.contains(&&*vertex.kind) || placed.contains(&vertex.id));
            }
        }
    }

    /// Edges go with their vertices.
    fn retain(&mut self, wanted: impl FnMut(&Vertex) -> bool) {
        self.vertices.retain(wanted);
        let places = self.places();
        self.edges.retain(|edge| places.contains_key(&edge.from) && places.contains_key(&edge.to));
    }

    fn places(&self) -> HashMap<Uuid, usize> {
        self.vertices.iter().enumerate().map(|(place, vertex)| (vertex.id, place)).collect()
    }
}

impl Format {
    /// Security rules would crowd a drawing, while programs can pick what they need.
    pub fn default_view(self) -> View {
        match self {
            Self::Json | Self::Graphml => View::All,
            Self::Dot | Self::Mermaid | Self::Svg => View::Logical,
        }
    }
}

//! What the formats share: labels, colours, and keeping users' text from becoming syntax.

use super::{Status, Vertex};

pub(super) use deuteron_topology::plain;

pub(super) const TRACE_COLOUR: &str = "#2a5fd6";

/// For XML's text, and its attributes in double quotes.
pub(super) fn xml(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Vertex {
    /// Its kind, then its name or the start of its id.
    pub(super) fn title(&self) -> String {
        match &*self.name {
            "" => format!("{} {:.8}", self.kind, self.id.to_string()),
            name => format!("{} {name}", self.kind),
        }
    }

    pub(super) fn subtitle(&self) -> String {
        let trouble = self.status.filter(|&status| status != Status::Active).map(|it| format!("({it})"));
        format!("{} {}", self.summary, trouble.unwrap_or_default()).trim().into()
    }

    /// For the inside and the border.
    pub(super) fn colours(&self) -> (&'static str, &'static str) {
        match &*self.kind {
            _ if self.status == Some(Status::Error) => ("#fde8e8", "#c62f2f"),
            "network" if self.external => ("#e2f5f3", "#0e7c72"),
            "tunnels" | "physnet" | "floatingip" => ("#e2f5f3", "#0e7c72"),
            "network" | "bridge" => ("#e6eefe", "#2a5fd0"),
            "router" | "node" => ("#f0eafd", "#6d45c9"),
            _ => ("#f6f7f9", "#8a93a3"),
        }
    }
}

//! Graphviz's language.

use super::text::{TRACE_COLOUR, plain};
use super::{Graph, Relation};

const HEAD: &str = r##"digraph deuteron {
  rankdir=RL
  node [shape=box style="rounded,filled" fontname=Helvetica fontsize=11]
  edge [dir=none tailport=w headport=e color="#8a93a3" fontname=Helvetica fontsize=9]"##;

pub(super) fn render(graph: &Graph) -> String {
    let mut lines = vec![HEAD.to_owned()];
    for vertex in &graph.vertices {
        let (id, (fill, border)) = (vertex.id, vertex.colours());
        let label = format!("{}\\n{}", escape(&vertex.title()), escape(&vertex.subtitle()));
        lines.push(format!(r#"  "{id}" [id="{id}" label="{label}" fillcolor="{fill}" color="{border}"]"#));
    }
    for edge in &graph.edges {
        let style = match edge.kind {
            Relation::Trace => format!(r#" dir=forward constraint=false penwidth=3 color="{TRACE_COLOUR}""#),
            _ => String::new(),
        };
        lines.push(format!(r#"  "{}" -> "{}" [label="{}"{style}]"#, edge.from, edge.to, escape(&edge.label)));
    }
    if !graph.notes.is_empty() {
        let notes = Vec::from_iter(graph.notes.iter().map(|note| format!(r#""{}\l""#, escape(note))));
        lines.push(format!("  graph [fontname=Helvetica labeljust=l label={}]", notes.join(" + ")));
    }
    lines.join("\n") + "\n}"
}

/// Graphviz reads entities even in plain labels, and no string of over 16 KiB.
fn escape(text: &str) -> String {
    let text = plain(&text[..text.floor_char_boundary(1024)]);
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

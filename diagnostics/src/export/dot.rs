//! Graphviz's language.

use super::Graph;
use super::text::plain;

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
        lines.push(format!(r#"  "{}" -> "{}" [label="{}"]"#, edge.from, edge.to, escape(&edge.label)));
    }
    lines.join("\n") + "\n}"
}

/// Graphviz reads entities even in plain labels, and no string of over 16 KiB.
fn escape(text: &str) -> String {
    let text = plain(&text[..text.floor_char_boundary(1024)]);
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

//! Mermaid's flowcharts, which wikis and code hosts draw.

use std::collections::BTreeSet;

use super::text::plain;
use super::{Graph, Relation};

pub(super) fn render(graph: &Graph) -> String {
    let (mut lines, mut classes) = (vec!["flowchart RL".to_owned()], BTreeSet::new());
    for vertex in &graph.vertices {
        let (title, subtitle) = (escape(&vertex.title()), escape(&vertex.subtitle()));
        let (fill, border) = vertex.colours();
        let class = fill.replace('#', "c");
        lines.push(format!(r#"  v{}["{title}<br/>{subtitle}"]:::{class}"#, vertex.id.simple()));
        classes.insert(format!("  classDef {class} fill:{fill},stroke:{border},color:#1b2230"));
    }
    for edge in &graph.edges {
        let label =
            if edge.label.is_empty() { String::new() } else { format!(r#"|"{}"|"#, escape(&edge.label)) };
        let line = if edge.kind == Relation::Trace { "==>" } else { "---" };
        lines.push(format!("  v{} {line}{label} v{}", edge.from.simple(), edge.to.simple()));
    }
    if !graph.notes.is_empty() {
        let notes = Vec::from_iter(graph.notes.iter().map(|note| escape(note)));
        lines.push(format!(r#"  notes["{}"]"#, notes.join("<br/>")));
    }
    lines.extend(classes);
    lines.join("\n")
}

/// Mermaid reads HTML, Markdown, mathematics and icons in labels, so nearly every sign becomes a code.
fn escape(text: &str) -> String {
    let escaped = |letter: char| {
        if letter.is_alphanumeric() || " .,-/".contains(letter) {
            letter.to_string()
        } else {
            format!("#{};", u32::from(letter))
        }
    };
    // It looks for mathematics and icons after reading the codes, so an invisible joiner breaks their marks.
    plain(text).replace('$', "$\u{2060}").replace(":fa-", ":\u{2060}fa-").chars().map(escaped).collect()
}

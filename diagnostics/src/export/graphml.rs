//! GraphML, for programs such as yEd, Gephi and NetworkX.

use super::Graph;
use super::text::xml;

const VERTEX_KEYS: [&str; 7] = ["kind", "name", "project_id", "summary", "status", "node", "external"];
const EDGE_KEYS: [&str; 2] = ["relation", "label"];

pub(super) fn render(graph: &Graph) -> String {
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        r#"<graphml xmlns="http://graphml.graphdrawing.org/xmlns">"#.to_owned(),
    ];
    let key = |of, name| format!(r#"  <key id="{name}" for="{of}" attr.name="{name}" attr.type="string"/>"#);
    lines.extend(VERTEX_KEYS.map(|name| key("node", name)));
    lines.extend(EDGE_KEYS.map(|name| key("edge", name)));
    let notes = Vec::from_iter(graph.notes.iter().map(|note| xml(note)));
    lines.extend((!notes.is_empty()).then(|| key("graph", "notes")));
    lines.push(r#"  <graph id="deuteron" edgedefault="directed">"#.into());
    lines
        .extend((!notes.is_empty()).then(|| format!(r#"    <data key="notes">{}</data>"#, notes.join("\n"))));
    for vertex in &graph.vertices {
        let status = vertex.status.map(|it| it.to_string()).unwrap_or_default();
        let (node, external) =
            (vertex.node.as_deref().unwrap_or(""), if vertex.external { "true" } else { "" });
        let values =
            [&*vertex.kind, &vertex.name, &vertex.project_id, &vertex.summary, &status, node, external];
        lines.push(format!(r#"    <node id="{}">{}</node>"#, vertex.id, data(VERTEX_KEYS, values)));
    }
    for edge in &graph.edges {
        let data = data(EDGE_KEYS, [&edge.kind.to_string(), &edge.label]);
        lines.push(format!(r#"    <edge source="{}" target="{}">{data}</edge>"#, edge.from, edge.to));
    }
    lines.join("\n") + "\n  </graph>\n</graphml>"
}

fn data<const N: usize>(keys: [&str; N], values: [&str; N]) -> String {
    let given = keys.into_iter().zip(values).filter(|(_, value)| !value.is_empty());
    given.map(|(key, value)| format!(r#"<data key="{key}">{}</data>"#, xml(value))).collect()
}

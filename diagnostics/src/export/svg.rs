//! A drawing that needs no other program: a forest from left to right, with the other edges dashed.

use super::text::{TRACE_COLOUR, xml};
use super::{Graph, Relation};

const WIDTH: usize = 250;
const HEIGHT: usize = 40;
const COLUMN: usize = WIDTH + 110;
const ROW: usize = HEIGHT + 10;
const MARGIN: usize = 20;
/// How many letters fit in a box. The rest shows when the pointer rests on it.
const LETTERS: usize = 35;
const NOTE_LETTERS: usize = 200;
const NOTE_ROW: usize = 18;
const LETTER_WIDTH: usize = 7;

/// The top left corner of a box.
#[derive(Clone, Copy)]
struct Spot {
    x: usize,
    y: usize,
}

pub(super) fn render(graph: &Graph) -> String {
    let places = graph.places();
    let ends = |edge: &super::Edge| Some((*places.get(&edge.from)?, *places.get(&edge.to)?));
    let mut parents = vec![None; graph.vertices.len()];
    for (from, to) in graph.edges.iter().filter(|edge| edge.kind != Relation::Trace).filter_map(ends) {
        parents[from].get_or_insert(to);
    }
    let spots = lay_out(graph, &parents);
    let note_widths =
        graph.notes.iter().map(|it| it.chars().count().min(NOTE_LETTERS) * LETTER_WIDTH + MARGIN);
    let width = spots.iter().map(|spot| spot.x + COLUMN).chain(note_widths).max().unwrap_or(COLUMN);
    let bottom = spots.iter().map(|spot| spot.y).max().unwrap_or(0) + HEIGHT + MARGIN;
    let height = bottom + graph.notes.len() * NOTE_ROW + if graph.notes.is_empty() { 0 } else { MARGIN };
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif">"#
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
    ];
    for (edge, (from, to)) in graph.edges.iter().filter_map(|edge| Some((edge, ends(edge)?))) {
        let is_branch = parents[from] == Some(to) && edge.kind != Relation::Trace;
        let style = match edge.kind {
            Relation::Trace => format!(r#"stroke="{TRACE_COLOUR}" stroke-width="4""#),
            _ if is_branch => r##"stroke="#8a93a3""##.into(),
            _ => r##"stroke="#8a93a3" stroke-dasharray="4 4""##.into(),
        };
        let (path, title) = (curve(spots[from], spots[to]), xml(&edge.label));
        lines.push(format!(r#"<path d="{path}" fill="none" {style}><title>{title}</title></path>"#));
        if is_branch && !edge.label.is_empty() {
            let (x, y, label) = (spots[from].x - 4, spots[from].y + HEIGHT / 2 - 4, fit(&edge.label, 16));
            lines.push(format!(
                r##"<text x="{x}" y="{y}" text-anchor="end" font-size="10" fill="#566074">{label}</text>"##
            ));
        }
    }
    for (vertex, Spot { x, y }) in graph.vertices.iter().zip(spots) {
        let (id, (fill, border), title, subtitle) =
            (vertex.id, vertex.colours(), vertex.title(), vertex.subtitle());
        lines.extend([
            format!(r#"<g id="{id}" transform="translate({x} {y})">"#),
            format!("  <title>{}\n{}\n{id}</title>", xml(&title), xml(&subtitle)),
            format!(r#"  <rect width="{WIDTH}" height="{HEIGHT}" rx="7" fill="{fill}" stroke="{border}"/>"#),
            format!(
                r##"  <text x="10" y="17" font-size="12" fill="#1b2230">{}</text>"##,
                fit(&title, LETTERS)
            ),
            format!(r##"  <text x="10" y="32" font-size="10" fill="#566074">{}</text>"##, fit(&subtitle, 42)),
            "</g>".into(),
        ]);
    }
    for (row, note) in (1..).zip(&graph.notes) {
        let (y, whole, note) = (bottom + row * NOTE_ROW, xml(note), fit(note, NOTE_LETTERS));
        lines.push(format!(
            r##"<text x="{MARGIN}" y="{y}" font-size="12" fill="#1b2230"><title>{whole}</title>{note}</text>"##
        ));
    }
    lines.join("\n") + "\n</svg>"
}

/// A vertex stands level with its first child. A ring of parents is cut where it is first met.
fn lay_out(graph: &Graph, parents: &[Option<usize>]) -> Vec<Spot> {
    let mut order: Vec<_> = (0..parents.len()).collect();
    let rank = |place: usize| {
        let vertex = &graph.vertices[place];
        (!vertex.external, vertex.kind != "subnet", &vertex.kind, &vertex.name, &vertex.summary)
    };
    order.sort_by_key(|&place| (parents[place].is_some(), rank(place)));
    let mut children = vec![Vec::new(); parents.len()];
    for (place, parent) in order.iter().rev().filter_map(|&place| Some((place, parents[place]?))) {
        children[parent].push(place);
    }
    let (mut spots, mut row) = (vec![None; parents.len()], 0);
    let mut open: Vec<_> = order.iter().rev().map(|&place| (place, 0)).collect();
    while let Some((place, depth)) = open.pop() {
        if spots[place].is_none() {
            spots[place] = Some(Spot { x: MARGIN + depth * COLUMN, y: MARGIN + row * ROW });
            let before = open.len();
            open.extend(children[place].iter().filter(|&&it| spots[it].is_none()).map(|&it| (it, depth + 1)));
            row += usize::from(open.len() == before);
        }
    }
    spots.into_iter().flatten().collect()
}

fn curve(a: Spot, b: Spot) -> String {
    let (left, right) = if a.x <= b.x { (a, b) } else { (b, a) };
    let (x, y, end) = (left.x + WIDTH, left.y + HEIGHT / 2, right.y + HEIGHT / 2);
    if left.x == right.x {
        return format!("M{x} {y}C{0} {y} {0} {end} {x} {end}", x + 60);
    }
    format!("M{x} {y}C{0} {y} {x} {end} {1} {end}H{2}", x + 30, x + 40, right.x)
}

fn fit(text: &str, letters: usize) -> String {
    match text.char_indices().nth(letters) {
        Some((end, _)) => xml(&text[..end]) + "…",
        None => xml(text),
    }
}

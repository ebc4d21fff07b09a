//! Finds modules that import each other in a circle.

use std::collections::BTreeMap;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::source::Crate;

/// Describes each cycle among the children of one module. A child stands for all that is below it, and
/// may use what its parent defines.
pub fn cycles(code: &Crate) -> Vec<String> {
    let mut edges = BTreeMap::<_, Vec<String>>::new();
    for (from, module) in &code.modules {
        for path in &module.paths {
            let Some(to) = code.resolve(from, path) else { continue };
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            if shared < from.len() && shared < to.len() {
                let uses = edges.entry((from[..=shared].join("::"), to[..=shared].join("::"))).or_default();
                uses.push(format!("{} uses {}", module.file.display(), path.join("::")));
                uses.dedup();
            }
        }
    }
    let graph = DiGraphMap::<&str, ()>::from_edges(edges.keys().map(|(from, to)| (&from[..], &to[..])));
    let describe = |group: Vec<&str>| {
        let within =
            edges.iter().filter(|((from, to), _)| group.contains(&&from[..]) && group.contains(&&to[..]));
        let lines =
            within.map(|((from, to), uses)| format!("\n  {from} -> {to} ({}): {}", uses.len(), uses[0]));
        format!("a cycle among {}:{}", group.join(", "), lines.collect::<String>())
    };
    tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1).map(describe).collect()
}

//! Reads YAML in bounded memory. The loader copies whatever has an anchor or an alias, so a few lines
//! of nested aliases could stand for gigabytes.

use std::collections::HashMap;

use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, ScanError, Yaml, YamlLoader};

const MAX_COPIED: usize = 8 << 20;
/// The loader recurses.
const MAX_DEPTH: usize = 64;

pub fn load(text: &str) -> Result<Vec<Yaml>, ScanError> {
    check_size(text)?;
    YamlLoader::load_from_str(text)
}

fn check_size(text: &str) -> Result<(), ScanError> {
    const NODE: usize = size_of::<Yaml>();
    let mut parser = Parser::new(text.chars());
    // Each open collection has its anchor, which is 0 for none, and its size so far.
    let (mut open, mut anchored, mut copied) = (Vec::new(), HashMap::new(), 0);
    loop {
        let (event, at) = parser.next_token()?;
        let (anchor, size) = match event {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err(ScanError::new_string(at, format!("it nests over {MAX_DEPTH} levels deep")));
                }
                open.push((anchor, NODE));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => open.pop().unwrap_or_default(),
            Event::Scalar(text, _, anchor, _) => (anchor, NODE + text.len()),
            Event::Alias(anchor) => {
                let size = anchored.get(&anchor).copied().unwrap_or(NODE);
                copied += size;
                (0, size)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchored.insert(anchor, size);
            copied += size;
        }
        if copied > MAX_COPIED {
            let problem = format!("its anchors and aliases expand to over {} MiB", MAX_COPIED >> 20);
            return Err(ScanError::new_string(at, problem));
        }
        if let Some((_, outer)) = open.last_mut() {
            *outer += size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_aliases_work() {
        let uses: String = (0..1000).map(|number| format!("k{number}: *a\n")).collect();
        let read = load(&format!("a: &a {{b: &b text, c: [*b]}}\n{uses}---\n[]")).unwrap();
        assert_eq!((read[0]["k999"]["c"][0].as_str(), read.len()), (Some("text"), 2));
    }

    #[test]
    fn what_expands_or_nests_too_far_is_refused() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        let nested = format!("a0: &a0 x\n{}", String::from_iter((1..30).map(level)));
        let long = "x".repeat(200_000);
        let wide = format!("a: &a {long}\nb: [{}]", "*a,".repeat(100));
        let anchors = format!("{}{long}{}", "&a [".repeat(60), "]".repeat(60));
        for (text, reason) in
            [(nested, "8 MiB"), (wide, "8 MiB"), (anchors, "8 MiB"), ("- ".repeat(100_000), "64 levels")]
        {
            assert!(load(&text).is_err_and(|error| error.to_string().contains(reason)), "{text:.80}");
        }
    }
}

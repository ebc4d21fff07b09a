//! The page that lists every configuration key.

use super::table;
use crate::config::keys::{Key, Unset};

pub fn page(server: &[Key], agent: &[Key]) -> String {
    format!(
        "# Configuration keys\n\nThis page lists every key that Deuteron reads. \
         [Configuration](configuration.md) explains the files and their syntax.\n\n\
         ## Server\n{}\n## Agent\n{}",
        sections(server),
        sections(agent)
    )
}

/// In the order in which they first appear.
fn sections(keys: &[Key]) -> String {
    let mut sections = Vec::new();
    for key in keys {
        if !sections.contains(&key.section) {
            sections.push(key.section);
        }
    }
    let section = |name| {
        let rows = keys.iter().filter(|key| key.section == name).map(row);
        format!("\n### `[{name}]`\n\n{}", table(&["Key", "Default", "Meaning"], rows))
    };
    sections.into_iter().map(section).collect()
}

fn row(key: &Key) -> Vec<String> {
    let default = match &key.default {
        Unset::Nothing => "None".into(),
        Unset::Value(value) => format!("`{value}`"),
        Unset::Described(words) => (*words).into(),
    };
    vec![format!("`{}`", key.name), default, key.help.into()]
}

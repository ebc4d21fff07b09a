//! Finds where the core names a feature.

use std::collections::BTreeSet;

use crate::source::Crate;

/// What else the features go by, besides their folders' names.
const SYNONYMS: &[&str] = &[
    "balancer",
    "charon",
    "dscp",
    "fwaas",
    "haproxy",
    "ipsec",
    "lbaas",
    "lbaasv2",
    "loadbalancer",
    "network_log",
    "octavia",
    "strongswan",
    "subport",
    "vpnaas",
];

/// The words of identifiers and of text, in lower case, singular, and each between underscores.
fn words(text: &str) -> String {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in text.replace("QoS", "Qos").replace("HAProxy", "Haproxy").replace("gSwan", "gswan").chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
        previous = letter;
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.fold("_".to_owned(), |all, word| all + word.strip_suffix('s').unwrap_or(word) + "_")
}

pub struct FeatureNames(Vec<String>);

impl FeatureNames {
    pub fn new(folders: &BTreeSet<String>) -> Self {
        Self(folders.iter().map(String::as_str).chain(SYNONYMS.iter().copied()).map(words).collect())
    }

    pub fn occur_in(&self, text: &str) -> bool {
        let text = words(text);
        self.0.iter().any(|name| text.contains(name))
    }
}

/// The modules directly below `features`.
pub fn features(code: &Crate) -> impl Iterator<Item = String> {
    code.modules.keys().filter(|path| path.len() == 2 && path[0] == "features").map(|path| path[1].clone())
}

/// Describes each module outside `features` whose identifiers or literals name a feature.
pub fn mentions(code: &Crate, names: &FeatureNames) -> Vec<String> {
    let core = code.modules.iter().filter(|(path, _)| path.first().is_none_or(|top| top != "features"));
    core.filter_map(|(_, module)| {
        let found = BTreeSet::from_iter(module.tokens.iter().filter(|token| names.occur_in(token)));
        let found = Vec::from_iter(found.into_iter().map(|token| format!("{token:.50}")));
        (!found.is_empty()).then(|| format!("{} names {}", module.file.display(), found.join(", ")))
    })
    .collect()
}

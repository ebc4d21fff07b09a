//! Applies the operator's rules over the built-in ones, so that none allows more than its author intended.

use std::collections::BTreeSet;

use super::{Defaults, Texts, syntax};

/// Built-in helper rules whose names Neutron does not use, so an operator's file may define them too.
const BUILT_IN_HELPERS: [&str; 11] = [
    "admin_or_service",
    "admin_or_reader",
    "admin_or_member",
    "admin_or_manager",
    "admin_or_network_reader",
    "admin_or_network_member",
    "admin_or_parent_reader",
    "admin_or_parent_member",
    "admin_or_parent_manager",
    "runs_network",
    "either_member",
];

/// A rule for an attribute's first name also applies to its second.
const ALIASES: [(&str, &str); 2] = [(":project_id", ":tenant_id"), (":target_project", ":target_tenant")];

/// Neutron has these among its defaults but never enforces them, so a copy of the default is ignored.
const UNENFORCED_DEFAULTS: [(&str, &str); 2] =
    [("create_subnet:service_types", "rule:admin_only"), ("update_subnet:service_types", "rule:admin_only")];

/// `known` names every rule that can be asked for.
pub(super) fn apply(overrides: &Texts, texts: &mut Texts, known: &BTreeSet<String>) {
    // A file that uses its own rule of this name may not know about ours, so built-in rules require both.
    for name in BUILT_IN_HELPERS {
        if overrides.contains_key(name) && is_referred_to(name, overrides) {
            let both = format!("built_in_{name}");
            syntax::redirect(texts, name, &both);
            let own = texts.get(name).map_or("!", String::as_str);
            texts.insert(both, format!("({own}) and rule:{name}"));
        }
    }
    let enforced = overrides.iter().filter(|(name, text)| !UNENFORCED_DEFAULTS.contains(&(name, text)));
    texts.extend(enforced.map(|(name, text)| (name.clone(), text.clone())));

    for name in known {
        let is_alias = |former: &String| overrides[former].trim() == format!("rule:{name}");
        let former = former_name(name).filter(|it| overrides.contains_key(it) && !is_alias(it));
        if let Some(former) = former.filter(|_| !overrides.contains_key(name)) {
            texts.insert(name.clone(), format!("rule:{former}"));
        }
        let alias =
            ALIASES.iter().find_map(|(first, second)| Some(name.strip_suffix(second)?.to_owned() + first));
        if let Some(alias) = alias.filter(|alias| overrides.contains_key(alias)) {
            let own = texts.get(name).filter(|text| !text.trim().is_empty()).map_or("@", String::as_str);
            if !syntax::refers_to(&overrides[&alias], name) {
                texts.insert(name.clone(), format!("({own}) and rule:{alias}"));
            }
        }
    }
}

fn is_referred_to(name: &str, texts: &Texts) -> bool {
    texts.values().any(|text| syntax::refers_to(text, name))
}

/// `update_network:tags` was `update_networks_tags`.
fn former_name(name: &str) -> Option<String> {
    let action = name.strip_suffix(":tags")?;
    Some(action.strip_suffix('y').map_or_else(|| format!("{action}s_tags"), |stem| format!("{stem}ies_tags")))
}

/// Most unused rules concern things that Deuteron lacks. This fails for one that looks like a misspelled
/// restriction on something that it has.
pub(super) fn refuse_misspelled(
    name: &str,
    overrides: &Texts,
    known: &BTreeSet<String>,
    defaults: &[Defaults],
) -> Result<(), String> {
    let mut unsupported = defaults.iter().flat_map(|it| it.unsupported_prefixes);
    if let Some((_, advice)) = unsupported.find(|(prefix, _)| name.starts_with(prefix)) {
        return Err(format!("rule '{name}': {advice}"));
    }
    let is_harmless = matches!(overrides[name].trim(), "" | "@" | "rule:regular_user")
        || known.contains(name)
        || defaults.iter().any(|it| it.ignored_rules.contains(&name))
        || is_referred_to(name, overrides)
        || known.iter().any(|new| former_name(new).as_deref() == Some(name));
    let letters = |name: &str| name.to_ascii_lowercase().replace(['_', ':', '-', ' '], "");
    let written = letters(name);
    let is_near = |other: &&String| {
        let other = letters(other);
        other.len().abs_diff(written.len()) <= 1 && strsim::osa_distance(&other, &written) <= 1
    };
    match if is_harmless { None } else { known.iter().find(is_near) } {
        Some(meant) => Err(format!("rule '{name}' would restrict nobody; name it '{meant}', or take it out")),
        None => Ok(()),
    }
}

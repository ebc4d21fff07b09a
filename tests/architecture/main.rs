//! Holds the source to the rules of `docs/internals/architecture.md`.

mod cycles;
mod mentions;
mod source;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cycles::cycles;
use mentions::{FeatureNames, features, mentions};
use source::Crate;

/// The crates that have a core and features. `openflow` and the other libraries know nothing of the cloud.
const LAYERS: [&str; 8] =
    ["agent", "cli", "diagnostics", "ofcontroller", "protocol", "server", "store", "topology"];

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Each crate's folder of source. Cargo runs tests in `tests/`.
fn workspace() -> Vec<(PathBuf, Crate)> {
    let roots = entries("..".as_ref()).into_iter().map(|folder| folder.join("src"));
    let roots = roots.filter(|root| root.join("lib.rs").exists() || root.join("main.rs").exists());
    let parse = |root: &Path| Crate::parse(root, &|file| std::fs::read_to_string(file).ok());
    roots.map(|root| (root.clone(), parse(&root))).collect()
}

/// The files that are not Rust, such as policies in YAML, outside `features`.
fn data_files(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| match path.extension() {
        None if path.ends_with("features") => Vec::new(),
        None => data_files(&path),
        Some(extension) => Vec::from_iter((extension == "yaml").then_some(path)),
    };
    entries(folder).into_iter().flat_map(within).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let workspace = workspace();
    assert!(workspace.len() > LAYERS.len());
    let found = Vec::from_iter(workspace.iter().flat_map(|(_, code)| cycles(code)));
    assert!(found.is_empty(), "move what these modules share below them:\n{}", found.join("\n"));
}

#[test]
fn the_core_names_no_feature() {
    let mut layers = workspace();
    layers.retain(|(root, _)| LAYERS.iter().any(|layer| root.ends_with(format!("{layer}/src"))));
    let folders = BTreeSet::from_iter(layers.iter().flat_map(|(_, code)| features(code)));
    assert!(folders.contains("qos"), "{folders:?}");
    let (names, mut found) = (FeatureNames::new(&folders), Vec::new());
    for (root, code) in &layers {
        found.extend(mentions(code, &names));
        let naming =
            data_files(root).into_iter().filter(|it| names.occur_in(&std::fs::read_to_string(it).unwrap()));
        found.extend(naming.map(|file| format!("{} names a feature", file.display())));
    }
    assert!(found.is_empty(), "move these into the feature's folder, behind a hook:\n{}", found.join("\n"));
}

fn example(files: &[(&str, &str)]) -> Crate {
    Crate::parse("".as_ref(), &|file| files.iter().find(|it| file == it.0).map(|it| it.1.to_owned()))
}

#[test]
fn a_cycle_is_found_however_it_is_spelled() {
    let with = |back: &str| {
        let root = "mod a; mod b; pub use a::*; pub use a::inner::B as Renamed; pub struct Shared;";
        let a = "pub mod inner; pub struct A;";
        let inner = "use crate::{Shared, b}; pub struct B;";
        cycles(&example(&[("lib.rs", root), ("a/mod.rs", a), ("a/inner.rs", inner), ("b.rs", back)])).len()
    };
    for back in
        ["use crate::a::A;", "use super::{Renamed};", "use crate::A;", "fn f() { m!(crate::a::inner::B) }"]
    {
        assert_eq!(with(back), 1, "{back}");
    }
    for harmless in ["use crate::Shared;", "#[cfg(test)] mod tests { use crate::a::A; }", "use std::a::A;"] {
        assert_eq!(with(harmless), 0, "{harmless}");
    }
}

#[test]
fn a_feature_is_found_in_paths_names_and_text() {
    let with = |core: &str| {
        let files = [
            ("lib.rs", "mod core; mod features;"),
            ("core.rs", core),
            ("features/mod.rs", "mod port_forwarding;"),
            ("features/port_forwarding/mod.rs", "struct PortForwarding;"),
        ];
        let code = example(&files);
        mentions(&code, &FeatureNames::new(&features(&code).collect())).len()
    };
    let named = [
        "use crate::features::port_forwarding::X;",
        "struct AnyPortForwardings;",
        "const A: &str = \"no port forwarding\";",
        "fn start() { run(HAPROXY) }",
    ];
    for core in named {
        assert_eq!(with(core), 1, "{core}");
    }
    assert_eq!(with("/// Such as a port forwarding.\nstruct Port { forwarding: bool }"), 0);
}

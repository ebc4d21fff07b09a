use std::collections::BTreeSet;
use std::path::Path;

use clap::Parser;

use super::*;
use crate::config::Config;
use crate::config::keys::Unset;
use crate::config::tests::config;
use crate::{agent, logging, serve};

/// Between them, these turn on everything that has keys of its own.
fn server_files() -> [String; 3] {
    let login = "auth_url = http://localhost:5000\nusername = u\npassword = p\nproject_name = s";
    let bus =
        "[oslo_messaging_notifications]\ndriver = messagingv2\n[DEFAULT]\ntransport_url = rabbit://localhost";
    [
        format!(
            "[keystone_authtoken]\n{login}\n[nova]\n{login}\n[placement]\n{login}\n{bus}\n\
             [cors]\nallowed_origin = *"
        ),
        format!(
            "{bus}\nuse_ssl = true\n[ssl]\ncert_file = c\n[oslo_messaging_rabbit]\nrabbit_quorum_queue = true\n\
             ssl = true\n[profiler]\nenabled = true\nconnection_string = otlp://localhost\n\
             [placement]\nauth_type = admin_token\ntoken = t\nendpoint = http://localhost"
        ),
        String::new(),
    ]
}

fn agent_files() -> [String; 2] {
    let tls = "[DEFAULT]\nnova_metadata_protocol = https\n[deuteron]\nserver_url = https://localhost";
    [tls.into(), "[deuteron]\nserver_url = http://localhost\n[ovs]\nlocal_ip = 192.0.2.1".into()]
}

/// All that the command makes of its configuration, as text.
fn read(command: &str, config: &Config) -> String {
    deuteron_tls::install_provider();
    let logging = logging::Settings::read(&Default::default(), config).unwrap();
    match Command::parse_from(["deuteron", command]) {
        Command::Serve(args) => format!("{logging:?} {:#?}", serve::settings(config, args.flags).unwrap()),
        Command::Agent(args) => format!("{logging:?} {:#?}", agent::settings(config, args.flags).unwrap()),
        _ => unreachable!(),
    }
}

fn commands() -> [(&'static str, Vec<Key>, Vec<String>); 2] {
    [("serve", server_keys(), server_files().into()), ("agent", agent_keys(), agent_files().into())]
}

#[test]
fn the_declared_keys_are_exactly_those_that_are_read() {
    for (command, keys, files) in commands() {
        let asked = BTreeSet::from_iter(files.iter().flat_map(|file| {
            let config = config(file);
            read(command, &config);
            config.asked.into_inner()
        }));
        let declared = BTreeSet::from_iter(keys.iter().map(|key| (key.section.to_owned(), key.name.clone())));
        assert_eq!(declared.len(), keys.len(), "{command} declares a key twice");
        let differing = Vec::from_iter(asked.symmetric_difference(&declared));
        assert!(differing.is_empty(), "{command} reads or declares these, but not both: {differing:?}");
    }
}

#[test]
fn setting_a_key_to_its_declared_default_changes_nothing() {
    for (command, keys, files) in commands() {
        let mut tried = BTreeSet::new();
        for file in files {
            let plain = config(&file);
            let expected = read(command, &plain);
            for key @ Key { section, name, default, .. } in &keys {
                let Unset::Value(value) = default else { continue };
                let is_asked = plain.asked.borrow().contains(&((*section).into(), name.clone()));
                if is_asked && !file.contains(&format!("\n{name} = ")) {
                    let stated = config(&format!("{file}\n[{section}]\n{name} = {value}"));
                    assert!(read(command, &stated) == expected, "{key:?}");
                    tried.insert((section, name));
                }
            }
        }
        assert_eq!(tried.len(), keys.iter().filter(|key| matches!(key.default, Unset::Value(_))).count());
    }
}

#[test]
fn the_manual_has_the_generated_pages() {
    for (name, page) in pages() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference").join(name);
        assert!(
            std::fs::read_to_string(path).unwrap() == page,
            "{name} is out of date; run `make reference`"
        );
    }
}

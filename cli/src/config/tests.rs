use std::str::FromStr;

use super::*;

pub fn config(text: &str) -> Config {
    let mut config = Config::default();
    config.add_file("a.ini", text).unwrap();
    config
}

#[test]
fn later_values_win_and_the_environment_wins_over_all() {
    let mut config = config("[ovs]\na = 1\na = 2\nb = 3\nc = 4");
    config.add_file("b.ini", "[OVS]\nb = 5\nc = 6").unwrap();
    config.add_variable("OS_OVS__C", "7");
    config.add_variable("OS_DEFAULT__D", "8");
    config.add_variable("OS_USERNAME", "admin");
    let keys = [("ovs", "a"), ("ovs", "b"), ("ovs", "c"), ("DEFAULT", "d"), ("ovs", "d")];
    let values = keys.map(|(section, key)| config.get::<u8>(section, key).unwrap());
    assert_eq!(values, [Some(2), Some(5), Some(7), Some(8), None]);
    assert!(config.unread().is_empty());
}

#[test]
fn references_are_replaced() {
    let config = config(
        "[DEFAULT]\nroot = /var\ndir = $root/lib\n[a]\nroot = /opt\n\
         b = $dir ${root}x ${DEFAULT.root} $$root $1 $\nloop = $loop\npassword = x$unset",
    );
    assert_eq!(config.get::<String>("a", "b").unwrap().unwrap(), "/var/lib /optx /var $root $1 $");
    assert_eq!(config.unread(), ["[a] loop", "[a] password"]);
    assert!(config.get::<String>("a", "loop").unwrap_err().to_string().contains("refers to itself"));
    let error = config.get::<String>("a", "password").unwrap_err().to_string();
    assert!(error.contains("write $$") && !error.contains("unset"), "{error}");
}

#[test]
fn a_backslash_keeps_a_dollar_and_quotes_keep_spaces() {
    let config = config("[a]\nb = x\\$y\\z\nc = ' $$ '");
    assert_eq!(["b", "c"].map(|key| config.secret("a", key).unwrap().unwrap()), ["x$y\\z", " $ "]);
}

#[test]
fn a_reference_may_name_its_section_without_braces() {
    let config = config("[DEFAULT]\nhost = h\n[ovs]\nlocal_ip = i\n[a]\nb = $ovs.local_ip $host.example");
    assert_eq!(config.get::<String>("a", "b").unwrap().unwrap(), "i h.example");
}

#[test]
fn a_reference_finds_a_default_a_file_or_the_flag() {
    let read = |line: &str, flag: Option<&str>| {
        let mut config = config(&format!("[DEFAULT]\n{line}\n[a]\nb = $state_path/$bind_port"));
        config.add_defaults(flag.map(AsRef::as_ref));
        config.get::<std::path::PathBuf>("a", "b").unwrap().unwrap()
    };
    assert_eq!(read("", None), defaults::state_folder().unwrap().join("9696"));
    assert_eq!(read("state_path = /filed", None).as_os_str(), "/filed/9696");
    assert_eq!(read("state_path = /filed", Some("/$typed")).as_os_str(), "/$typed/9696");
}

#[test]
fn booleans_lists_and_dicts() {
    for (spellings, meaning) in [(["True", "YES", "on", "1"], true), (["false", "No", "OFF", "0"], false)] {
        for spelling in spellings {
            assert_eq!(config(&format!("[a]\nb = {spelling}")).boolean("a", "b").unwrap(), Some(meaning));
        }
    }
    let config = config("[a]\nlist = 1, 2,\n  3,\nempty =\ndict = p: q, r:s:t\ntwice = p:q,p:r");
    assert_eq!(config.list("a", "list", u8::from_str).unwrap(), Some(vec![1, 2, 3]));
    assert_eq!(config.list("a", "empty", u8::from_str).unwrap(), Some(vec![]));
    assert_eq!(config.get::<u8>("a", "empty").unwrap(), None);
    let dict = config.dict("a", "dict").unwrap().unwrap();
    assert_eq!(Vec::from_iter(dict), [("p".into(), "q".into()), ("r".into(), "s:t".into())]);
    assert!(config.dict("a", "twice").unwrap_err().to_string().ends_with("p appears twice"));
    assert!(config.dict("a", "list").is_err());
    assert!(config.boolean("a", "list").is_err());
}

#[test]
fn a_bad_value_names_file_line_section_key_and_reason() {
    let error =
        config("\n[agent]\nreport_interval = soon").get::<u8>("agent", "report_interval").unwrap_err();
    assert_eq!(
        error.to_string(),
        "a.ini:3: [agent] report_interval = \"soon\": invalid digit found in string"
    );
}

#[test]
fn references_that_multiply_are_refused_though_they_add_nothing() {
    let levels = (0..15).map(|level| format!("k{level} = {}\n", format!("$k{}", level + 1).repeat(10)));
    let config = config(&format!("[a]\nk15 =\n{}", String::from_iter(levels)));
    assert!(config.get::<String>("a", "k0").unwrap_err().to_string().contains("more than 10000 references"));
}

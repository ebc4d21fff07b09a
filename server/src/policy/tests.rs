use serde_json::json;

use super::*;
use crate::access::Credentials;

fn compile_file(text: &str) -> Result<Policy, String> {
    Policy::compile(Texts::new(), &BTreeSet::new(), read(text)?)
}

fn compile(rule: &str) -> Result<Policy, String> {
    compile_file(&json!({"get_port": rule}).to_string())
}

#[test]
fn rules_mean_what_they_do_in_oslo_policy() {
    let member = Credentials { project_id: "p".into(), roles: vec!["Member".into()], ..Default::default() };
    for (rule, with_target, without) in [
        ("", true, Some(true)),
        ("!", false, Some(false)),
        ("role:member", true, Some(true)),
        ("@ or @ and !", true, Some(true)),
        ("((@ OR @)) and !", false, Some(false)),
        ("not ! and !", false, Some(false)),
        ("not (! and !)", true, Some(true)),
        ("(tenant_id:%(tenant_id)s)", true, None),
        ("role:admin and rule:owner", false, Some(false)),
        ("rule:owner or role:member", true, Some(true)),
        ("not rule:owner", false, None),
        ("user_id:%(missing)s", false, None),
        ("'p':%(project_id)s", true, None),
        ("field:port:project_id=~[o-q]", true, None),
        ("field:port:project_id=q", false, None),
    ] {
        let policy = compile(rule).unwrap();
        let check = policy.rule("get_port").unwrap();
        let answers = (check.allows(&member, &OwnedBy("p")), check.decide(&member, None));
        assert_eq!(answers, (with_target, without), "{rule}");
    }
}

#[test]
fn a_bad_rule_is_named() {
    let deep = "(".repeat(100_000);
    for rule in [
        "admin",
        "role:a role:b",
        "(role:a",
        "role:a)",
        "role:a or",
        "rule:nothing",
        "rule:get_port",
        "rol:admin",
        "http://localhost/",
        "field:port",
        "field:port:name=~[",
        "role:%(a",
        &deep,
    ] {
        let error = compile(rule).unwrap_err();
        assert!(error.starts_with("rule 'get_port': "), "{error}");
    }
    for file in ["- a", "a: [", "get_port: !", "get_port:", "get_port: 1"] {
        assert!(compile_file(file).is_err(), "{file}");
    }
    compile_file("# Only comments.\n").unwrap();
}

#[test]
fn a_rule_for_a_misspelt_attribute_is_found_unused() {
    let overrides = json!({"get_port": "rule:mine", "mine": "!", "get_trunk": "!", "get_port:name": "!",
        "get_port:nmae": "!", "create_port:fixed_ips:subnet_id": "!"});
    let of_attributes = ["get_port:name", "create_port:fixed_ips"].map(String::from).into();
    let overrides = read(&overrides.to_string()).unwrap();
    assert_eq!(unused(&read(DEFAULTS).unwrap(), &of_attributes, &overrides), ["get_port:nmae", "get_trunk"]);
}

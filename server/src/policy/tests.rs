use serde_json::json;

use super::*;
use crate::Config;

pub(super) fn compile_with(overrides: Texts, configure: fn(&mut Config)) -> Result<Policy, String> {
    let mut config = Config::new(std::path::PathBuf::new());
    configure(&mut config);
    let registry = crate::server::built_in(&config, &Arc::default());
    Policy::compile(registry.declared_rules(), overrides, &config.policy())
}

fn compile_file(text: &str) -> Result<Policy, String> {
    compile_with(read(text)?, |_| {})
}

/// Whether a caller with these roles passes the rule for a record of its own.
fn passes(policy: &Policy, rule: &str, roles: &str) -> bool {
    let roles = roles.split(' ').map(Into::into).collect();
    let caller = Credentials { project_id: "p".into(), roles, ..Default::default() };
    policy.rule(rule).unwrap().allows(&caller, &OwnedBy("p"))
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
        ("not user_id:%(missing)s", false, None),
        ("not field:port:device_ownr=~network", false, None),
        ("not field:port:missing=a or rule:default", true, None),
        ("rule:admin_or_ext_parent_owner", true, None),
        ("system_scope:None and not domain_id:d", true, Some(true)),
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
    for file in
        ["- a", "a: [", "get_port: !", "get_port:", "get_port: 1", "get_port: [[[a]]]", "get_port: [a or b]"]
    {
        assert!(compile_file(file).is_err(), "{file}");
    }
    compile_file("# Only comments.\n").unwrap();
}

#[test]
fn a_rule_can_be_a_list_and_in_json_the_last_of_a_name_counts() {
    for (rule, text) in [
        ("[]", ""),
        ("[[]]", "!"),
        (r#"[["role:a", "role:b"], [], "role:c"]"#, "role:a and role:b or role:c"),
    ] {
        assert_eq!(read(&format!("a: {rule}")).unwrap()["a"], text);
        assert_eq!(read(&format!("{{\n\t\"a\": \"@\",\n\t\"a\": {rule}}}")).unwrap()["a"], text);
    }
}

#[test]
fn rules_for_what_deuteron_lacks_are_named_and_not_compiled() {
    let rules = json!({"get_port": "rule:mine", "mine": "!", "get_port:name": "!", "get_port:hints": "!",
        "create_port:fixed_ips:subnet_id": "!", "get_bgpvpn": "rule:unknown or http://localhost/",
        "get_flavor_service_profile": "!", "get_logs": "!", "get_ports": ""});
    let unused = compile_file(&rules.to_string()).unwrap().unused;
    assert_eq!(
        unused,
        ["get_bgpvpn", "get_flavor_service_profile", "get_logs", "get_port:hints", "get_ports"]
    );
}

#[test]
fn a_misspelled_restriction_stops_the_start() {
    for (name, advice) in [
        ("get_port:nmae", "'get_port:name'"),
        ("create_networks", "'create_network'"),
        ("update_network_tags", "'update_network:tags'"),
        ("Create_network:router_external", "'create_network:router:external'"),
        ("os_load-balancer_api:loadbalancer:post", "create_loadbalancer"),
    ] {
        let error = compile_file(&json!({name: "role:admin"}).to_string()).unwrap_err();
        assert!(error.contains(name) && error.contains(advice), "{error}");
    }
}

#[test]
fn a_former_name_counts_unless_the_new_one_is_given() {
    let policy = compile_file(
        "update_networks_tags: role:tagger\nget_policies_tags: role:tagger\n\
         delete_ports_tags: role:tagger\ndelete_port:tags: role:other\n\
         create_routers_tags: rule:create_router:tags",
    );
    let policy = policy.unwrap();
    for (rule, role) in [
        ("update_network:tags", "tagger"),
        ("get_policy:tags", "tagger"),
        ("delete_port:tags", "other"),
        ("create_router:tags", "member"),
    ] {
        let passing = ["tagger", "other", "member"].into_iter().filter(|role| passes(&policy, rule, role));
        assert_eq!(Vec::from_iter(passing), [role], "{rule}");
    }
}

#[test]
fn a_rule_binds_both_names_of_an_attribute() {
    let policy = compile_file("get_port:project_id: '!'\ncreate_rbac_policy:target_project: '!'").unwrap();
    for rule in ["get_port:tenant_id", "create_rbac_policy:target_tenant"] {
        assert!(!passes(&policy, rule, "admin"), "{rule}");
    }
}

#[test]
fn a_files_own_helper_does_not_widen_the_built_in_rule_of_that_name() {
    let helper = "admin_or_member: role:member or role:guest\n";
    assert!(passes(&compile_file(helper).unwrap(), "delete_router", "guest"));
    let policy = compile_file(&format!("{helper}create_network: rule:admin_or_member")).unwrap();
    assert!(passes(&policy, "create_network", "guest") && passes(&policy, "delete_router", "member"));
    assert!(!passes(&policy, "delete_router", "guest"));
}

#[test]
fn the_default_rule_guards_what_has_no_other() {
    let rules = || read("default: role:a\nother: role:b").unwrap();
    let usual = compile_with(rules(), |_| {}).unwrap();
    let other = compile_with(rules(), |config| config.policy_default_rule = "other".into()).unwrap();
    let roles = |policy| ["a", "b"].map(|role| passes(policy, "update_network:mtu", role));
    assert_eq!([roles(&usual), roles(&other)], [[true, false], [false, true]]);
}

#[test]
fn a_small_file_cannot_stand_for_a_huge_policy() {
    let aliases = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let rules = (1..30).map(|n| format!("r{n}: rule:r{0} and rule:r{0}\n", n - 1));
    for (text, reason) in [
        (format!("a0: &a0 role:a\n{}", String::from_iter(aliases)), "aliases expand to over 8 MiB"),
        (format!("r0: role:a\nget_port: rule:r29\n{}", String::from_iter(rules)), "over 2000 checks"),
        ("get_port: field:port:name=~(a{300}){300}b".into(), "size limit"),
    ] {
        let refusal = compile_file(&text).map(drop).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
    let policy = compile_file("get_port: &a role:a\nget_network: *a\nget_subnet: field:a:name=~[a-z]{1,255}");
    assert_eq!(["a", "b"].map(|role| passes(policy.as_ref().unwrap(), "get_network", role)), [true, false]);
}

//! The built-in rules against those of the Neutron that `scripts/neutron` installs, for every kind of caller
//! and target. Answers follow from the rules' verdicts, so equal verdicts give equal answers.

use std::borrow::Cow;
use std::process::Command;

use super::tests::compile_with;
use super::*;
use crate::Config;
use crate::{PlacementConfig, ServiceEndpoint};

const ROLES: [&str; 6] = ["admin", "manager", "member", "reader", "service", "advsvc"];
const PARENTS: [&str; 4] = ["none", "network", "security_group", "ext_parent"];
const TRAITS: [(&str, &str); 9] = [
    ("name", ""),
    ("shared", "True"),
    ("router:external", "True"),
    ("belongs_to_default_sg", "True"),
    ("target_tenant", "*"),
    ("device_owner", "network:dhcp"),
    ("device_owner", "compute:nova"),
    ("device_owner", "baremetal:none"),
    ("device_owner", "manila:share"),
];

/// A rule of Neutron's that nothing here asks for has one of these in its name.
const LACKING: &str = "alias_ bgp conntrack data_plane_status default_route default_security_group default_stateful
    evpn external_gateways get_flavor_service_profile hints leak_routes local_ip metering ndp_proxy onboard pvlan
    segment service_types trusted update_l3-router";

#[derive(Debug)]
struct Case {
    is_own: bool,
    /// The one that is the caller's.
    parent: &'static str,
    with: (&'static str, &'static str),
}

impl Target for Case {
    fn value(&self, key: &str) -> Option<Cow<'_, str>> {
        let project = |is_own| if is_own { "p" } else { "q" };
        Some(Cow::Borrowed(match key.strip_suffix("project_id") {
            Some("") => project(self.is_own),
            Some(parent) => project(parent.trim_end_matches(':') == self.parent),
            None if key == self.with.0 => self.with.1,
            None => "False",
        }))
    }
}

fn neutron(action: &str) -> Texts {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/neutron");
    let output = Command::new(script).arg(action).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    read(&String::from_utf8(output.stdout).unwrap()).unwrap()
}

fn with_every_plugin(config: &mut Config) {
    let endpoint = ServiceEndpoint::Fixed("http://localhost".parse().unwrap());
    config.placement = Some(PlacementConfig::new(None, endpoint));
}

#[track_caller]
fn assert_same_verdicts(ours: &Policy, theirs: &Policy) {
    let callers = (0..2 << ROLES.len()).map(|bits: usize| Credentials {
        project_id: "p".into(),
        roles: (1..).zip(ROLES).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, it)| it.into()).collect(),
        service_roles: Vec::from_iter((bits & 1 == 1).then(|| "service".into())),
        ..Default::default()
    });
    let callers: Vec<_> = callers.collect();
    let mut cases = Vec::new();
    for (is_own, parent) in [true, false].into_iter().flat_map(|is_own| PARENTS.map(|it| (is_own, it))) {
        cases.extend(TRAITS.map(|with| Case { is_own, parent, with }));
    }
    let mut differences = BTreeSet::new();
    // A rule for `target_project` is asked only as a part of that for `target_tenant`.
    for (name, rule) in theirs.rules.iter().filter(|(name, _)| !name.ends_with(":target_project")) {
        let own = ours.rule(name).unwrap_or(&Check::Constant(true));
        let mut pairs = callers.iter().flat_map(|caller| cases.iter().map(move |case| (caller, case)));
        let differing = pairs.find(|&(caller, case)| own.allows(caller, case) != rule.allows(caller, case));
        differences.extend(differing.map(|(caller, case)| format!("{name}: {:?}, {case:?}", caller.roles)));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn its_whole_policy_as_the_file_changes_no_verdict() {
    let theirs = compile_with(neutron("policy"), with_every_plugin).unwrap();
    assert!(theirs.rules.len() > 200 && !theirs.unused.is_empty());
    assert_same_verdicts(&compile_with(Texts::new(), with_every_plugin).unwrap(), &theirs);
    let is_lacking = |name: &str| LACKING.split_whitespace().any(|word| name.contains(word));
    assert_eq!(Vec::from_iter(theirs.unused.iter().filter(|name| !is_lacking(name))), [""; 0]);
}

#[test]
fn the_old_defaults_are_its_own() {
    let with_old_defaults = |config: &mut Config| {
        with_every_plugin(config);
        config.enforce_new_defaults = false;
    };
    let theirs = compile_with(neutron("old-policy"), with_old_defaults).unwrap();
    assert_same_verdicts(&compile_with(Texts::new(), with_old_defaults).unwrap(), &theirs);
}

#[test]
fn each_former_name_is_obeyed() {
    let renamed = neutron("renamed-rules");
    let forbidding = renamed.keys().map(|former| (former.clone(), "!".to_owned())).collect();
    let policy = compile_with(forbidding, with_every_plugin).unwrap();
    let served = Vec::from_iter(renamed.values().filter(|name| !name.contains("segment")));
    assert!(served.len() >= 36, "{served:?}");
    for name in served {
        assert!(matches!(policy.rule(name), Some(Check::Constant(false))), "{name}");
    }
}

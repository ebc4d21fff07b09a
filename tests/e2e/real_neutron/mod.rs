//! Moving in from a real Neutron, on loopback.

mod cloud;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use deuteron_tests::{Api, FreePort, Lab, Outcome, Record, Value, run};
use tempfile::TempDir;

use cloud::{BLUE, Built, build};

const COLLECTIONS: [&str; 13] = [
    "networks",
    "subnets",
    "subnetpools",
    "ports",
    "routers",
    "floatingips",
    "security-groups",
    "security-group-rules",
    "address-groups",
    "address-scopes",
    "rbac-policies",
    "flavors",
    "service_profiles",
];

/// These tell how a server runs the cloud. This Neutron has no agents, and so runs nothing.
const RUNNING: [&str; 6] = [
    "status",
    "binding:vif_type",
    "binding:vif_details",
    "port_details",
    "availability_zones",
    "standard_attr_id",
];

struct Neutron {
    folder: TempDir,
    port: FreePort,
}

impl Neutron {
    fn script(&self, action: &str) -> Outcome {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/neutron");
        run(Command::new(script).arg(action).arg(self.folder.path()).arg(self.port.number.to_string()))
    }
}

impl Drop for Neutron {
    fn drop(&mut self) {
        drop(self.script("stop"));
    }
}

fn records(api: &Api, path: &str) -> BTreeMap<String, Value> {
    let (mut all, mut marker) = (BTreeMap::new(), String::new());
    loop {
        let (page, key) = (api.get(&format!("/v2.0/{path}?limit=5{marker}")), path.replace('-', "_"));
        for record in page[&key].as_array().unwrap() {
            let id = record["id"].as_str().unwrap();
            marker = format!("&marker={id}");
            all.insert(id.to_owned(), record.clone());
        }
        let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
        if !links.any(|link| link["rel"] == "next") {
            return all;
        }
    }
}

/// Lists in one order, but for DNS servers, whose order counts.
fn sorted(key: &str, value: &Value) -> Value {
    match value {
        Value::Array(items) if key != "dns_nameservers" => {
            let mut items: Vec<_> = items.iter().map(|item| sorted("", item)).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::Object(map) => {
            let kept = map.iter().filter(|(key, value)| !RUNNING.contains(&key.as_str()) && !value.is_null());
            // Neutron lists this as null for each rule inside its group. The rules' own list has the value.
            let kept = kept.filter(|(key, _)| *key != "belongs_to_default_sg");
            kept.map(|(key, value)| (key.clone(), sorted(key, value))).collect()
        }
        other => other.clone(),
    }
}

/// Of the attributes that both servers have.
fn differences(neutron: &Api, ours: &Api, left_out: &BTreeSet<&str>) -> Vec<String> {
    let mut found = Vec::new();
    for path in COLLECTIONS {
        let (mut theirs, ours) = (records(neutron, path), records(ours, path));
        theirs.retain(|id, _| !left_out.contains(&**id));
        // Here a DHCP port is on every node.
        for port in theirs.values_mut().filter(|it| it["device_owner"] == "network:dhcp") {
            port["binding:host_id"] = "".into();
        }
        assert!(!theirs.is_empty() && theirs.keys().eq(ours.keys()), "{path}: {theirs:#?} {ours:#?}");
        for (theirs, ours) in theirs.values().zip(ours.values()) {
            for (key, value) in
                theirs.as_object().unwrap().iter().filter(|(key, _)| !RUNNING.contains(&key.as_str()))
            {
                let own = ours.get(key).filter(|own| sorted(key, own) != sorted(key, value));
                found.extend(own.map(|own| format!("{path} {} {key}: {value} became {own}", theirs["id"])));
            }
        }
    }
    found
}

#[test]
fn its_cloud_lists_the_same_here_and_its_guests_talk() {
    let neutron = Neutron { folder: TempDir::new().unwrap(), port: FreePort::take() };
    neutron.script("start").succeeds();
    let source = Api::new(format!("http://127.0.0.1:{}", neutron.port.number));
    let Built { ports, floating } = build(&source);

    let lab = Lab::up("--nodes 2");
    let report = lab.deuteron(&format!("import --json --from {}", source.url)).succeeds();
    let report: Value = serde_json::from_str(&report).unwrap();
    let losses = report["losses"].as_array().unwrap();
    let whole = losses.iter().filter(|loss| !loss["reason"].as_str().unwrap().starts_with("the value"));
    let left_out = whole.flat_map(|loss| loss["ids"].as_array().unwrap()).filter_map(Value::as_str).collect();
    let lost: BTreeSet<_> =
        losses.iter().map(|loss| [&loss["path"], &loss["reason"]].map(|it| it.as_str().unwrap())).collect();
    let plumbing = "Neutron's own plumbing, which is not needed here";
    let expected = [["networks", plumbing], ["subnets", plumbing], ["ports", plumbing]];
    assert_eq!(lost, expected.into());

    // The same project reads both, since a list gives its reader a default security group.
    let differences = differences(&source, &lab.api.in_project("fake_project_id"), &left_out);
    assert_eq!(differences, [""; 0]);
    assert_eq!(lab.api.get(&format!("/v2.0/quotas/{BLUE}"))["quota"]["network"], 7);
    drop(neutron);

    let boot = |(name, port): (&str, &Record)| lab.boot(name, port.text("binding:host_id"), port);
    let [web, peer, behind, stranger] =
        std::array::from_fn(|index| boot((&format!("guest{index}"), &ports[index])));
    lab.settle();
    for (guest, port) in [(&web, &ports[0]), (&behind, &ports[2])] {
        assert!(port["fixed_ips"].to_string().contains(&format!("\"{}\"", guest.ip())));
    }
    web.ping(peer.ip());
    web.exchange_tcp(&behind, behind.ip());
    behind.ping(Ipv4Addr::new(203, 0, 113, 1));
    lab.outside().ping(floating.text("floating_ip_address").parse::<Ipv4Addr>().unwrap());
    stranger.ping(Ipv4Addr::new(10, 1, 0, 1));
    assert!(!stranger.reaches(peer.ip()), "a default group admits only its own members");
}

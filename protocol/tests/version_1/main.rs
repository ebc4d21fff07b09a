//! Messages as the first release (bc9cca9) wrote and read them. These samples must never change.

mod features;

use std::collections::BTreeSet;
use std::fmt::Debug;

use deuteron_protocol::appliance::AppliancePlan;
use deuteron_protocol::{AgentMessage, Decoded, FEATURES, Message, NodePlan, ServerMessage};
use serde::Serialize;
use serde_json::{Value, json};

const ID: &str = "00000000-0000-4000-8000-000000000001";

/// Version 1 ignores the fields that it does not know, so `written` may have more.
#[track_caller]
fn assert_covers(written: &impl Serialize, sample: &Value) {
    fn covers(written: &Value, sample: &Value) -> bool {
        match (written, sample) {
            (Value::Object(written), Value::Object(sample)) => {
                sample.iter().all(|(key, value)| written.get(key).is_some_and(|it| covers(it, value)))
            }
            (Value::Array(written), Value::Array(sample)) => {
                written.len() == sample.len() && written.iter().zip(sample).all(|(a, b)| covers(a, b))
            }
            _ => written == sample,
        }
    }
    let written = serde_json::to_value(written).unwrap();
    assert!(covers(&written, sample), "{written} lacks part of {sample}");
}

#[track_caller]
fn known<M: Message + Debug>(sample: &Value) -> M {
    match M::decode(sample.to_string().as_bytes()).unwrap() {
        Decoded::Known(message) => message,
        unknown => panic!("{unknown:?}"),
    }
}

fn report() -> Value {
    let attachments = [
        json!({"guest": ID}),
        json!({"patch": "tunnel"}),
        json!({"patch": {"physical": "physnet1"}}),
        json!({"tunnel": "gre"}),
        json!({"peer": {"address": "192.0.2.2", "kind": "geneve"}}),
        json!("service"),
    ];
    let ports = attachments.map(|attachment| json!({"name": "port", "ofport": 7, "attachment": attachment}));
    json!({"report": {
        "host": "node1",
        "facts": {
            "local_ip": "192.0.2.1", "tunnel_types": ["vxlan"], "bridge_mappings": {"physnet1": "br-ex"},
            "integration_bridge": "br-int", "datapath": "system", "gateway": true, "availability_zone": "nova",
            "abilities": {
                "programs": ["haproxy", "strongswan"], "bandwidths": {"physnet1": 1000},
                "packet_rates": {"any": 5}, "hypervisor": "node1",
            },
        },
        "bridges": [{"role": "integration", "name": "br-int", "datapath_id": u64::MAX, "ports": ports}],
        "mark": {"era": 3, "revision": 40},
    }})
}

fn plan() -> Value {
    json!({"plan": {
        "controllers": ["0.0.0.0:6653"], "servers": ["http://192.0.2.10:9696"],
        "peers": [{"address": "192.0.2.2", "kind": "vxlan"}],
        "guarantees": [{"physnet": "physnet1", "queue": 7, "kbps": 100}],
    }})
}

fn services(work: Value) -> Value {
    let network = json!({
        "port": ID, "mac": "fa:16:3e:00:00:01", "mtu": 1450, "addresses": ["10.0.0.5/24"], "forwards": false,
        "routes": [{"destination": "0.0.0.0/0", "nexthop": "10.0.0.1", "mtu": null}],
    });
    let port =
        json!({"port": ID, "device_id": "vm", "project_id": "p", "addresses": ["10.0.0.6"], "zones": [ID]});
    json!({"services": {
        "is_whole": true, "dns_domain": "openstacklocal", "callers": [[7, port], [8, null]], "zones": [[ID, ""]],
        "appliances": [[ID, {"network": network, "work": work}]],
    }})
}

fn appliance_plan(work: &Value) -> AppliancePlan {
    let ServerMessage::Services(mut update) = known(&services(work.clone())) else {
        panic!("another message")
    };
    update.appliances.remove(0).1.unwrap()
}

#[test]
fn what_an_agent_sends_is_read_whole() {
    let statuses = json!({"appliances": {ID: {"problem": null, "health": {ID: true}, "traffic": {}}}});
    for sample in [report(), json!("heartbeat"), json!({"confirm": 7}), json!("resend"), statuses] {
        assert_covers(&known::<AgentMessage>(&sample), &sample);
    }
}

#[test]
fn what_a_server_sends_is_read_and_written_the_same() {
    let hosts = json!([[ID, {"name": "vm", "addresses": ["10.0.0.6"]}], [ID, null]]);
    let samples = [
        plan(),
        services(json!({"tunnels": []})),
        json!({"names": {"zone": ID, "is_whole": false, "hosts": hosts}}),
        json!({"current": 7}),
        json!({"mark": {"era": 3, "revision": 40}}),
        json!({"refused": {"reason": "no"}}),
    ];
    for sample in &samples {
        assert_covers(&known::<ServerMessage>(sample), sample);
    }
    // An agent of version 1 disconnects on any other message, so the server must not send it a new one.
    // The upgrade test shows that it gets no `captures`.
    let names = samples.iter().flat_map(|sample| sample.as_object().unwrap().keys());
    let mut all = <ServerMessage as strum::VariantNames>::VARIANTS.to_vec();
    all.retain(|&name| name != "captures");
    assert_eq!(Vec::from_iter(names), all);
}

#[test]
fn what_a_later_release_adds_is_skipped_and_a_malformed_message_is_not() {
    let decode = |text: &str| AgentMessage::decode(text.as_bytes()).ok();
    for text in [r#""later""#, r#"{"later": {"with": [1]}}"#] {
        assert_eq!(decode(text), Some(Decoded::Unknown("later".into())));
    }
    for text in [r#"{"report": 5}"#, r#""confirm""#, r#"{"one": 1, "two": 2}"#, "{}", "7", "garbage"] {
        assert_eq!(decode(text), None, "{text}");
    }

    let mut later = report();
    later["report"]["later"] = json!({"field": 1});
    later["report"]["facts"]["abilities"]["programs"].as_array_mut().unwrap().push("later".into());
    assert_eq!(known::<AgentMessage>(&later), known(&report()));

    let mut later = plan();
    later["plan"]["later"] = json!([1]);
    let ServerMessage::Plan(plan) = known(&later) else { panic!("another message") };
    assert_eq!(plan.features.unknown_keys(FEATURES.iter().copied()), ["later"]);
}

#[test]
fn no_feature_takes_the_key_of_another_or_of_the_core() {
    let keys_of = |core: Value| BTreeSet::from_iter(core.as_object().unwrap().keys().cloned());
    let mut configs = keys_of(json!(NodePlan::default()));
    let mut statuses = keys_of(json!(deuteron_protocol::appliance::ApplianceStatus::default()));
    for feature in FEATURES {
        let is_free =
            configs.insert(feature.config_key().into()) && statuses.insert(feature.status_key().into());
        assert!(is_free, "{}", feature.name());
    }
}

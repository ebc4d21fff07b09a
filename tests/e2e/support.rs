//! What the tests of several features share.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, Record, Value, json};

/// Returns when the next packet will meet every change so far.
#[track_caller]
pub fn apply(lab: &Lab) {
    lab.settle();
    lab.wait_for_caches();
}

pub fn v6(guest: &Guest) -> IpAddr {
    guest.addresses().find(IpAddr::is_ipv6).unwrap()
}

/// A network behind `router`, with 10.N.0.0/24 and 2001:db8:N::/64. Returns it and its IPv6 subnet.
pub fn dual_stack(site: &Site, router: &Record, network_type: &str, n: u8) -> (Record, Record) {
    let network = site.behind(router, network_type, &format!("10.{n}.0.0/24"));
    let modes = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    let subnet = site.api.subnet(&network, &format!("2001:db8:{n}::/64"), modes);
    site.api.add_interface(router, &subnet);
    (network, subnet)
}

/// `port` is an id, or null.
pub fn floating_ip(site: &Site, port: &Value) -> (Record, Ipv4Addr) {
    let fields = json!({"floating_network_id": site.external.id(), "port_id": port});
    let record = site.api.create("floatingip", fields);
    let address = record.text("floating_ip_address").parse().unwrap();
    (record, address)
}

#[track_caller]
pub fn trace_delivers(lab: &Lab, words: &str) -> String {
    lab.deuteron(&format!("trace {words} --json")).succeeds()
}

/// Returns the loss.
#[track_caller]
pub fn trace_drops(lab: &Lab, words: &str, cause: &str) -> Value {
    let mut answer: Value = lab.deuteron(&format!("trace {words} --json")).exits(1).parse().unwrap();
    assert_eq!(answer["drop"]["cause"], cause, "{answer}");
    answer["drop"].take()
}

pub fn doctor_finds(lab: &Lab, check: &str) -> bool {
    let outcome = lab.deuteron("doctor --json");
    let answer: Value = outcome.stdout.parse().expect(&outcome.stderr);
    answer["findings"].as_array().unwrap().iter().any(|finding| finding["check"] == check)
}

/// Returns the whole export.
#[track_caller]
pub fn assert_exported(lab: &Lab, kind: &str, record: &Record) -> String {
    let text = lab.deuteron("topology export --format json").succeeds();
    let picture: Value = text.parse().unwrap();
    let is_it = |vertex: &Value| vertex["kind"] == kind && vertex["id"] == record.id();
    assert!(picture["vertices"].as_array().unwrap().iter().any(is_it), "no {kind} is in {text}");
    text
}

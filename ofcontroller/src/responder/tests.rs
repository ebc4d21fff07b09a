//! Hostile packets, mutated from real ones, through every parser that a guest can reach.

use std::net::IpAddr;

use deuteron_topology::{Mac, Model, Settings};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::frame::{Envelope, claim_in};
use super::{dhcp4, dhcp6, icmp, voice};

const MAC: Mac = Mac([0xfa, 0x16, 0x3e, 0, 0, 1]);

/// One port, with an address of each family to lease.
fn cloud() -> Model {
    let id = |number: u8| format!("00000000-0000-4000-8000-0000000000{number:02}");
    let record = |kind: &str, number: u8, mut fields: serde_json::Value| {
        (fields["id"], fields["key"]) = (id(number).into(), number.into());
        fields["meta"] = json!(deuteron_topology::Meta::default());
        let kind = deuteron_topology::KINDS.iter().find(|known| known.name == kind).unwrap();
        kind.decode(&fields.to_string()).unwrap()
    };
    let subnet = |cidr| json!({"network": id(1), "cidr": cidr, "enable_dhcp": true, "allocation_pools": [], "dns_nameservers": [], "host_routes": []});
    let network = json!({"admin_state_up": true, "shared": false, "external": false, "mtu": 1450, "segment": "local", "port_security_enabled": true, "dns_domain": ""});
    let port = json!({
        "network": id(1), "mac": MAC, "ip_allocation": "immediate", "admin_state_up": true, "status": "DOWN",
        "fixed_ips": [{"subnet_id": id(2), "ip_address": "10.0.0.5"}, {"subnet_id": id(3), "ip_address": "fd00::5"}],
        "device_id": "", "device_owner": "", "binding": deuteron_topology::Binding::default(), "extra_dhcp_opts": [],
        "security": deuteron_topology::PortSecurity::default(), "dns_name": "",
    });
    let mut model = Model::default();
    for stored in [
        record("network", 1, network),
        record("subnet", 2, subnet("10.0.0.0/24")),
        record("subnet", 3, subnet("fd00::/64")),
        record("port", 4, port),
    ] {
        model.put_stored(stored).unwrap();
    }
    model
}

fn envelope(from: &str, to: &str) -> Envelope {
    Envelope { from: (MAC, from.parse().unwrap()), to: (Mac::BROADCAST, to.parse().unwrap()), hop_limit: 1 }
}

#[test]
fn no_packet_causes_a_panic() {
    let (model, settings) = (cloud(), Settings::default());
    let port = model.all().next().unwrap();
    let mut discover =
        [&[1, 1, 6][..], &[0; 233], &[99, 130, 83, 99, 53, 1, 1, 57, 2, 2, 64, 61, 1, 0, 255]].concat();
    discover[28..34].copy_from_slice(&MAC.0);
    let solicit = [&[1, 0, 0, 7, 0, 1, 0, 1, 9, 0, 3, 0, 12][..], &[0; 12]].concat();
    let announce = |address: &str| voice::announcement(MAC, address.parse::<IpAddr>().unwrap()).unwrap();
    let samples = [
        envelope("0.0.0.0", "255.255.255.255").udp(68, 67, &discover).unwrap(),
        envelope("fe80::1", "ff02::1:2").udp(546, 547, &solicit).unwrap(),
        announce("10.0.0.5"),
        announce("fd00::5"),
    ];
    let (mut rng, mut understood) = (StdRng::seed_from_u64(1), [0; 4]);
    for round in 0..20_000 {
        let mut frame = samples[round % samples.len()].clone();
        for _ in 0..rng.random_range(0..6) {
            let at = rng.random_range(0..frame.len());
            frame[at] = [0, 1, 255, rng.random()][rng.random_range(0..4)];
        }
        if rng.random_bool(0.1) {
            frame.truncate(rng.random_range(14..frame.len()));
        }
        let outcomes = [
            dhcp4::answer(&settings, &model, port, &frame).is_some(),
            dhcp6::answer(&settings, &model, port, &frame).is_some(),
            claim_in(&frame).is_some(),
            icmp::fragments(&frame[14..], rng.random_range(0..200)).is_some(),
        ];
        understood.iter_mut().zip(outcomes).for_each(|(count, outcome)| *count += usize::from(outcome));
    }
    assert!(
        understood.iter().all(|&count| count > 500),
        "the mutants must get past the first checks: {understood:?}"
    );
}

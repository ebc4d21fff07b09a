//! What real packets cannot show in good time: long timers, and thousands of hostile mutants.

use std::net::IpAddr;
use std::time::Duration;

use deuteron_topology::{
    Attachment, Bridge, BridgeReport, DatapathId, Id, Ipv6Mode, Mac, Model, Placement, Port, Settings,
    Subnet, SwitchPort,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tokio::time::Instant;

use super::frame::{Envelope, claim_in};
use super::{Context, Responder, dhcp4, dhcp6, icmp, voice};
use crate::compiler::{Compiler, Rules};
use crate::wiring::{SeenPort, Wiring};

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

#[test]
fn router_advertisements_are_repeated_for_ever() {
    let (mut model, node) = (cloud(), Id::random());
    let mut port = model.all::<Port>().next().unwrap().clone();
    port.binding.placement = Some(Placement { node, slot: 1 });
    let subnet = model.get(port.fixed_ips[1].subnet_id).unwrap().clone();
    model.put(Subnet { ipv6_ra_mode: Some(Ipv6Mode::Slaac), ..subnet }).unwrap();
    model.put(port.clone()).unwrap();
    let ports = vec![SwitchPort { name: String::new(), ofport: 1, attachment: Attachment::Guest(port.id) }];
    let report =
        BridgeReport { role: Bridge::Integration, name: String::new(), datapath_id: DatapathId(1), ports };
    let seen = [(1, SeenPort { name: String::new(), is_live: true })].into();
    let mut compiler = Compiler::new(Rules::default(), Settings::default());
    compiler.set_model(model);
    compiler.set_wiring((node, Bridge::Integration), Wiring::agreed(&report, &seen));

    let (start, mut responder) = (Instant::now(), Responder::default());
    let mut context = Context {
        compiler: &compiler,
        duties: &deuteron_topology::Duties::Sole,
        is_connected: &|_| true,
        now: start,
        outgoing: Vec::new(),
    };
    responder.notice(&context, port.id.into());
    let mut seconds = Vec::new();
    while context.now < start + Duration::from_secs(700) {
        let due = responder.poll(&mut context).unwrap();
        for (_, sent) in context.outgoing.drain(..) {
            assert_eq!(sent.packet[14 + 40], 134);
            seconds.push((context.now - start).as_secs());
        }
        context.now = due;
    }
    assert_eq!(seconds, [0, 0, 2, 202, 402, 602]);
}

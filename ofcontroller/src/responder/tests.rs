//! What real packets cannot show in good time: long timers, and thousands of hostile mutants.

use std::net::IpAddr;
use std::time::Duration;

use deuteron_openflow::{Match, PacketIn};
use deuteron_topology::{Duties, Finding, FixedIp, Gateway, Id, Key, Mac, Port, Router, Settings};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use super::frame::claim_in;
use super::sample::{MAC, cloud, envelope, plugged};
use super::{Context, Responder, dhcp4, dhcp6, icmp, voice};
use crate::compiler::{Compiler, Rules};
use crate::pipeline::Punt;
use crate::pipeline::register::{ADDRESS4, NETWORK, REASON};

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
    let (compiler, port) = plugged();
    let (start, mut responder) = (Instant::now(), Responder::default());
    let mut context = Context {
        compiler: &compiler,
        duties: &Duties::Sole,
        is_connected: &|_| true,
        now: start,
        outgoing: Vec::new(),
    };
    responder.notice(&context, port.id.into());
    let mut seconds = Vec::new();
    while context.now < start + Duration::from_secs(700) {
        let due = responder.poll(&mut context).unwrap();
        for (_, sent) in context.outgoing.drain(..) {
            assert!(
                matches!(sent, deuteron_openflow::Message::PacketOut(sent) if sent.packet[14 + 40] == 134)
            );
            seconds.push((context.now - start).as_secs());
        }
        context.now = due;
    }
    assert_eq!(seconds, [0, 0, 2, 202, 402, 602]);
}

#[test]
fn a_scan_of_routers_addresses_stores_four_a_second_and_sends_nothing() {
    let mut model = cloud();
    let scanner: Port = model.all::<Port>().next().unwrap().clone();
    for host in 100..200 {
        let (id, key) = (Id::random(), Key(host.into()));
        let port = Port {
            id: Id::random(),
            key,
            mac: Mac([2, 0, 0, 0, 0, host]),
            fixed_ips: vec![FixedIp { ip_address: [10, 0, 0, host].into(), ..scanner.fixed_ips[0] }],
            device_id: id.to_string(),
            device_owner: Router::GATEWAY_OWNER.into(),
            ..scanner.clone()
        };
        let gateway =
            Some(Gateway { network: port.network, port: port.id, enable_snat: true, nodes: vec![] });
        let (meta, routes, options) = Default::default();
        model.put(Router { id, meta, key, admin_state_up: true, routes, gateway, options }).unwrap();
        model.put(port).unwrap();
    }
    let mut compiler = Compiler::new(Rules::default(), Settings::default());
    compiler.set_model(model);
    let (now, duties, mut responder) = (Instant::now(), &Duties::Sole, Responder::default());
    let mut context = Context { compiler: &compiler, duties, is_connected: &|_| true, now, outgoing: vec![] };
    let frame = envelope("10.0.0.5", "10.0.0.100").udp(9, 9, &[]).unwrap();
    for host in 100..200 {
        let unresolved = Match::new().bits(NETWORK, 1u8).bits(REASON, Punt::Unresolved as u8);
        let metadata = unresolved.bits(ADDRESS4, u32::from_be_bytes([10, 0, 0, host]));
        let packet = PacketIn { packet: frame.clone().into(), metadata, ..PacketIn::default() };
        responder.answer(&mut context, Id::NIL, &packet);
        responder.poll(&mut context);
        context.now += Duration::from_millis(10);
    }
    let findings: Vec<_> = responder.findings().collect();
    assert!(findings.len() == 4 && context.outgoing.is_empty(), "{findings:?}");
    for host in [100, 125, 150, 175] {
        let (address, mac) = ([10, 0, 0, host].into(), Some(Mac([2, 0, 0, 0, 0, host])));
        assert!(findings.contains(&Finding::Neighbour { network: scanner.network, address, mac }));
    }
}

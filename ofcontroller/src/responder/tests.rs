//! What real packets cannot show in good time: long timers, and thousands of hostile mutants.

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::Duration;

use deuteron_openflow::{Match, PacketIn};
use deuteron_packet::{dhcp4, dhcp6, router_advertisement};
use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::dhcp::{PortConfig, SubnetConfig};
use deuteron_topology::{
    Advertised, FixedIp, Gateway, Id, Key, Mac, Neighbour, Network, NodeBinding, Port, Preference, Record,
    Router, Segment, Settings, Subnet,
};
use proptest::prelude::{Just, any, prop_oneof};
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::time::Instant;

use super::neighbours::Neighbours;
use super::sample::{MAC, addresses, cloud, plugged};
use super::upstream_routers::UpstreamRouters;
use super::{Context, Responder, icmp, neighbour_discovery};
use crate::compiler::{Compiler, Rules};
use crate::pipeline::Punt;
use crate::pipeline::register::{ADDRESS4, NETWORK, REASON};
use deuteron_packet::frame::{FrameAddresses, advertised_binding};

#[test]
fn no_packet_causes_a_panic() {
    let (model, settings) = (cloud(), Settings::default().dhcp);
    let subnet = |id| SubnetConfig::of(&model, model.get(id)?, &settings).map(Into::into);
    let port = &PortConfig::of(model.all().next().unwrap(), subnet).unwrap();
    let mut discover =
        [&[1, 1, 6][..], &[0; 233], &[99, 130, 83, 99, 53, 1, 1, 57, 2, 2, 64, 61, 1, 0, 255]].concat();
    discover[28..34].copy_from_slice(&MAC.0);
    let solicit = [&[1, 0, 0, 7, 0, 1, 0, 1, 9, 0, 3, 0, 12][..], &[0; 12]].concat();
    let announce = |address: &str| {
        neighbour_discovery::gratuitous_announcement(MAC, address.parse::<IpAddr>().unwrap()).unwrap()
    };
    let samples = [
        addresses("0.0.0.0", "255.255.255.255").udp(68, 67, &discover).unwrap(),
        addresses("fe80::1", "ff02::1:2").udp(546, 547, &solicit).unwrap(),
        announce("10.0.0.5"),
        announce("fd00::5"),
        advertising(1800),
    ];
    let byte = prop_oneof![Just(0), Just(1), Just(255), any::<u8>()];
    let edits = proptest::collection::vec((any::<Index>(), byte), 0..6);
    let mutants = (0..samples.len(), edits, proptest::option::weighted(0.1, any::<Index>()), 0..200u16);
    let config =
        Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let understood = RefCell::new([0; 5]);
    let outcome = TestRunner::new(config).run(&mutants, |(sample, edits, length, mtu)| {
        let mut frame = samples[sample].clone();
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut frame) = *byte);
        if let Some(length) = length {
            frame.truncate(14 + length.index(frame.len() - 14));
        }
        let outcomes = [
            dhcp4::answer(port, &frame).is_some(),
            dhcp6::answer(port, &frame).is_some(),
            advertised_binding(&frame).is_some(),
            router_advertisement::read(&frame).is_some(),
            icmp::fragments(&frame[14..], mtu).is_some(),
        ];
        understood.borrow_mut().iter_mut().zip(outcomes).for_each(|(count, is)| *count += usize::from(is));
        Ok(())
    });
    outcome.unwrap();
    let understood = understood.into_inner();
    assert!(
        understood.iter().all(|&count| count > 500),
        "the mutants must get past the first checks: {understood:?}"
    );
}

#[test]
fn router_advertisements_are_repeated_for_an_agent_that_sends_none() {
    let (compiler, _) = plugged();
    let (start, mut responder) = (Instant::now(), Responder::default());
    let mut context = Context {
        compiler: &compiler,
        leases: &Leases::Sole,
        is_connected: &|_| true,
        now: start,
        outgoing: Vec::new(),
    };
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
    assert_eq!(seconds, [0, 200, 400, 600]);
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
    let (now, leases, mut responder) = (Instant::now(), &Leases::Sole, Responder::default());
    let mut context = Context { compiler: &compiler, leases, is_connected: &|_| true, now, outgoing: vec![] };
    let frame = addresses("10.0.0.5", "10.0.0.100").udp(9, 9, &[]).unwrap();
    for host in 100..200 {
        let unresolved = Match::new().bits(NETWORK, 1u8).bits(REASON, Punt::Unresolved as u8);
        let metadata = unresolved.bits(ADDRESS4, u32::from_be_bytes([10, 0, 0, host]));
        let packet = PacketIn { packet: frame.clone().into(), metadata, ..PacketIn::default() };
        responder.answer(&mut context, Id::NIL, &packet);
        responder.poll(&mut context);
        context.now += Duration::from_millis(10);
    }
    let status_updates: Vec<_> = responder.status_updates().collect();
    assert!(status_updates.len() == 4 && context.outgoing.is_empty(), "{status_updates:?}");
    for host in [100, 125, 150, 175] {
        let (address, mac) = ([10, 0, 0, host].into(), Some(Mac([2, 0, 0, 0, 0, host])));
        let (network, project_id) = (scanner.network, scanner.meta.project_id.clone());
        assert!(status_updates.contains(&StatusUpdate::Neighbour { network, address, mac, project_id }));
    }
}

#[test]
fn a_projects_neighbours_cause_fifty_writes_a_second_and_hold_up_no_others() {
    let model = cloud();
    let port: Port = model.all::<Port>().next().unwrap().clone();
    let network = model.get(port.network).unwrap();
    let mut compiler = Compiler::new(Rules::default(), Settings::default());
    compiler.set_model(model.clone());
    let (now, leases, mut neighbours) = (Instant::now(), &Leases::Sole, Neighbours::default());
    let mut context = Context { compiler: &compiler, leases, is_connected: &|_| true, now, outgoing: vec![] };
    for number in 0..=500u16 {
        let (requester, [high, low]) = (Port { id: Id::random(), ..port.clone() }, number.to_be_bytes());
        let (address, project) = ([10, 9, high, low], if number < 500 { "loud" } else { "quiet" });
        neighbours.start_resolving(&context, &requester, address.into(), project);
        let answer = [&[2; 12][..], &[8, 6, 0, 1, 8, 0, 6, 4, 0, 2], &[2; 6], &address, &[0; 10]].concat();
        neighbours.receive(&mut context, network, None, &answer).unwrap();
    }
    for offered in [101, 151] {
        neighbours.poll(&mut context);
        assert_eq!(neighbours.status_updates().count(), offered);
        context.now += Duration::from_secs(1);
    }
}

#[test]
fn a_silent_neighbour_goes_only_if_the_upstream_router_answers_the_same_sender() {
    let (compiler, guest) = plugged();
    let (mut model, id) = (compiler.model().clone(), Id::random());
    let network = model.get(guest.network).unwrap().clone();
    let network = Network { segment: Segment::Flat { physnet: "outside".into() }, ..network };
    let subnet = model.get(guest.fixed_ips[0].subnet_id).unwrap().clone();
    let (device_id, device_owner) = (format!("{id}"), Router::GATEWAY_OWNER.into());
    let nodes = Vec::from_iter(guest.node_binding());
    let port = Port { device_id, device_owner, binding: Default::default(), ..guest };
    let gateway = Some(Gateway { network: network.id, port: port.id, enable_snat: true, nodes });
    let (meta, routes, options) = Default::default();
    model.put(network.clone()).unwrap();
    model.put(Subnet { gateway_ip: Some([10, 0, 0, 1].into()), ..subnet }).unwrap();
    model.put(port).unwrap();
    model.put(Router { id, meta, key: Key(1), admin_state_up: true, routes, gateway, options }).unwrap();
    for host in [1, 9] {
        let (key, address, mac) = (Key(host.into()), [10, 0, 0, host].into(), Mac([2; 6]));
        let (learned_at, project_id, advertised) = Default::default();
        model
            .put(Neighbour { key, network: network.id, address, mac, learned_at, project_id, advertised })
            .unwrap();
    }
    let mut compiler = Compiler::new(Rules::default(), Settings::default());
    compiler.set_model(model.clone());

    let forgotten_when_answering = |to: Option<Mac>| {
        let (now, leases, mut neighbours) = (Instant::now(), &Leases::Sole, Neighbours::default());
        let mut context =
            Context { compiler: &compiler, leases, is_connected: &|_| true, now, outgoing: vec![] };
        model.all::<Neighbour>().for_each(|it| _ = neighbours.record_changed(&context, it.id().into()));
        while context.now < now + Duration::from_secs(60) {
            let due = neighbours.poll(&mut context).unwrap();
            if let Some(to) = to {
                let answer =
                    [&to.0[..], &[2; 6], &[8, 6, 0, 1, 8, 0, 6, 4, 0, 2], &[2; 6], &[10, 0, 0, 1], &[0; 10]];
                neighbours.receive(&mut context, &network, None, &answer.concat()).unwrap();
            }
            context.now = due;
        }
        Vec::from_iter(neighbours.status_updates())
    };
    let (network, address, project_id) = (network.id, [10, 0, 0, 9].into(), String::new());
    assert_eq!(
        forgotten_when_answering(Some(MAC)),
        [StatusUpdate::Neighbour { network, address, mac: None, project_id }]
    );
    assert_eq!(forgotten_when_answering(Some(Mac([4; 6]))), []);
    assert_eq!(forgotten_when_answering(None), []);
}

const UPSTREAM: Mac = Mac([2, 0, 0, 0, 0, 1]);

fn advertising(seconds: u16) -> Vec<u8> {
    let [high, low] = seconds.to_be_bytes();
    let body = [&[0; 8][..], &[1, 1], &UPSTREAM.0].concat();
    FrameAddresses { hop_limit: 255, ..addresses("fe80::1", "ff02::1") }
        .icmp(134, 0, [64, 0, high, low], &body)
        .unwrap()
}

#[test]
fn only_a_valid_advertisement_from_the_link_is_read() {
    let said = Advertised { preference: Preference::Medium, lifetime_seconds: 1800 };
    assert_eq!(
        router_advertisement::read(&advertising(1800)),
        Some(("fe80::1".parse().unwrap(), UPSTREAM, said))
    );
    let from = |source, hop_limit, options: &[u8]| {
        let addresses = FrameAddresses { hop_limit, ..addresses(source, "ff02::1") };
        router_advertisement::read(
            &addresses.icmp(134, 0, [64, 0, 1, 0], &[&[0; 8], options].concat()).unwrap(),
        )
    };
    assert_eq!(from("fe80::1", 255, &[]).unwrap().1, MAC);
    assert_eq!(from("fe80::1", 254, &[]), None);
    assert_eq!(from("fd00::1", 255, &[]), None);
    assert_eq!(from("fe80::1", 255, &[5, 0, 0, 0, 0, 0, 0, 0]), None);
    assert_eq!(from("fe80::1", 255, &[1, 1, 255, 255, 255, 255, 255, 255]), None);
    let mut damaged = advertising(1800);
    damaged[60] ^= 1;
    assert_eq!(router_advertisement::read(&damaged), None);
}

/// The seconds at which a server that has just started solicits, and that at which it gives up the stored
/// router. It hears nothing before `disconnected_for`, and one advertisement at `advertised_at`.
fn upstream_clock(
    lifetime: Option<u16>,
    disconnected_for: u64,
    advertised_at: Option<u64>,
) -> (Vec<u64>, Option<u64>) {
    let (mut model, id) = (cloud(), Id::random());
    let port = model.all::<Port>().next().unwrap().clone();
    let port = Port { device_id: id.to_string(), device_owner: Router::GATEWAY_OWNER.into(), ..port };
    let (network, nodes) = (port.network, vec![NodeBinding { node: Id::random(), slot: 1 }]);
    let gateway = Some(Gateway { network, port: port.id, enable_snat: true, nodes });
    let (key, (meta, routes, options)) = (Key(1), Default::default());
    model.put(Router { id, meta, key, admin_state_up: true, routes, gateway, options }).unwrap();
    model.put(port).unwrap();
    let advertised =
        lifetime.map(|lifetime_seconds| Advertised { preference: Preference::Medium, lifetime_seconds });
    let (address, (learned_at, project_id)) = ("fe80::1".parse().unwrap(), Default::default());
    model
        .put(Neighbour { key, network, address, mac: UPSTREAM, learned_at, project_id, advertised })
        .unwrap();
    let mut compiler = Compiler::new(Rules::default(), Settings::default());
    compiler.set_model(model.clone());

    let (start, mut upstream_routers, mut solicited) =
        (Instant::now(), UpstreamRouters::default(), Vec::new());
    for second in 0..300 {
        let (now, is_connected) = (start + Duration::from_secs(second), &|_| second >= disconnected_for);
        let mut context =
            Context { compiler: &compiler, leases: &Leases::Sole, is_connected, now, outgoing: vec![] };
        if second == 0 {
            upstream_routers.record_changed(&context, id.into());
        }
        if advertised_at == Some(second) {
            upstream_routers.receive(&context, model.get(network).unwrap(), &advertising(lifetime.unwrap()));
        }
        let due = upstream_routers.poll(&mut context);
        assert!(due.is_none_or(|due| due > now));
        solicited.extend(context.outgoing.iter().map(|_| second));
        if let Some(update) = upstream_routers.status_updates().next() {
            assert_eq!(update, StatusUpdate::Upstream { network, address, offer: None });
            return (solicited, Some(second));
        }
    }
    (solicited, None)
}

#[test]
fn routers_outside_are_solicited_ever_more_rarely() {
    assert_eq!(upstream_clock(None, 0, None), (vec![1, 5, 13, 29, 61, 125, 189, 253], None));
}

#[test]
fn a_router_outside_is_asked_before_its_lifetime_ends_and_then_given_up() {
    assert_eq!(upstream_clock(Some(90), 0, None), (vec![1, 60, 68, 84], Some(90)));
    assert_eq!(upstream_clock(Some(90), 0, Some(50)), (vec![1, 110, 118, 134], Some(140)));
    assert_eq!(upstream_clock(Some(90), 200, None), (vec![200, 260, 268, 284], Some(290)));
}

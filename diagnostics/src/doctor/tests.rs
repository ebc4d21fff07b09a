//! States that are hard to cause in a lab.

use deuteron_protocol::health::{ConntrackUse, GuestInterface, LinkState};
use deuteron_protocol::{Attachment, NodeReport, SwitchPort};
use deuteron_topology::{Id, Meta, Node, Port, Router};
use serde_json::json;

use super::fixtures::{bind, cloud_of, health, kill, record, told};
use super::*;

fn plug(cloud: &mut CloudState, port: Id<Port>, host: &str, name: &str, state: LinkState) {
    let mut report: NodeReport = cloud.report(Node::id_of(host)).unwrap().clone();
    let ports = &mut report.bridges[0].ports;
    ports.push(SwitchPort {
        name: name.into(),
        ofport: ports.len() as u32 + 1,
        attachment: Attachment::Guest(port),
    });
    cloud.reports.put(report).unwrap();
    let interface = GuestInterface { name: name.into(), bridge: "br-int".into(), port, state };
    health(cloud, host).interfaces.extend((state != LinkState::Up).then_some(interface));
}

/// Nodes `a` and `b`, and a port that is bound to the first.
fn with_port(plugs: &[(&str, &str, LinkState)]) -> (CloudState, Id<Port>) {
    let (mut cloud, port) = (cloud_of(&["a", "b"]), Id::random());
    bind(&mut cloud, port, "a", json!([]));
    plugs.iter().for_each(|&(host, name, state)| plug(&mut cloud, port, host, name, state));
    (cloud, port)
}

fn commands(found: &[Finding]) -> Vec<String> {
    let commands = found.iter().flat_map(|finding| &finding.commands);
    commands.map(|it| format!("{}: {}", it.node.as_deref().unwrap_or("api"), it.line)).collect()
}

#[track_caller]
fn only(cloud: &mut CloudState) -> Finding {
    let [finding] = told(cloud, &[]).try_into().unwrap();
    finding
}

#[test]
fn nothing_is_removed_or_moved_on_records_that_may_be_old() {
    let (mut cloud, port) = with_port(&[("b", "tap", LinkState::Up)]);
    let mut moved = cloud_of(&["a", "b"]);
    bind(&mut moved, port, "b", json!([]));
    let check = |cloud: &mut CloudState| {
        assert_eq!(commands(&told(cloud, &[])).len(), 1);
        for latest in [None, Some(moved.model.clone())] {
            cloud.latest = latest;
            assert_eq!(findings(cloud, &[]), []);
        }
    };
    check(&mut cloud);
    bind(&mut cloud, port, "", json!([]));
    check(&mut cloud);
    cloud.model.remove(port);
    check(&mut cloud);
    check(&mut {
        let mut twice = cloud_of(&["a", "b"]);
        bind(&mut twice, port, "a", json!([]));
        ["a", "b"].into_iter().for_each(|host| plug(&mut twice, port, host, "tap", LinkState::Up));
        twice
    });

    kill(&mut cloud, "b");
    assert!(commands(&[only(&mut cloud)])[0].contains("agent delete"));
    cloud.latest = None;
    let found = findings(&cloud, &[]);
    assert_eq!((&found[0].check, commands(&found)), (&Check::DeadNode, vec![]));
}

#[test]
fn a_guest_is_not_unplugged_for_a_dead_interface() {
    for dead in [LinkState::NoCarrier, LinkState::Down, LinkState::Missing, LinkState::Unread] {
        let (mut cloud, port) = with_port(&[("a", "old", dead), ("b", "new", LinkState::Up)]);
        let finding = only(&mut cloud);
        assert!(finding.loses_traffic);
        assert_eq!(commands(&[finding]), [format!("api: openstack port set --host=b {port}")]);
        bind(&mut cloud, port, "b", json!([]));
        assert_eq!(commands(&[only(&mut cloud)]), ["a: ovs-vsctl del-port br-int old"]);

        let (mut cloud, _) = with_port(&[("a", "new", LinkState::Up), ("a", "old", dead)]);
        assert_eq!(commands(&[only(&mut cloud)]), ["a: ovs-vsctl del-port br-int old"]);
    }
    let (mut cloud, _) = with_port(&[("a", "old", LinkState::Up), ("b", "new", LinkState::Up)]);
    cloud.agents.get_mut(&Node::id_of("a")).unwrap().health = None;
    let unmeasured = only(&mut cloud);
    assert!(unmeasured.commands.is_empty() && unmeasured.remedy.contains("--host=b"));
}

#[test]
fn what_a_server_or_an_agent_complains_of_is_named_once() {
    type Cause = fn(&mut CloudState);
    let cases: [(Cause, _, _, _); 5] = [
        (|it| it.neighbours.bus = Some("refused".into()), Check::Notifications, "refused", false),
        (
            |it| {
                (health(it, "a").services, health(it, "a").metadata) =
                    (Some("no veth".into()), Some("x".into()))
            },
            Check::NoServices,
            "no veth",
            true,
        ),
        (
            |it| health(it, "a").not_ready = Some("no br-tun".into()),
            Check::SwitchNotReady,
            "no br-tun",
            false,
        ),
        (|it| health(it, "a").unlisted_interfaces = 7, Check::NotKnown, "7 more interfaces on a", false),
        (
            |it| it.agents.values_mut().take(1).for_each(|it| it.is_too_old = true),
            Check::NotKnown,
            "too old",
            false,
        ),
    ];
    for (cause, check, words, loses_traffic) in cases {
        let (mut cloud, _) = with_port(&[("a", "tap", LinkState::Up)]);
        assert_eq!(told(&mut cloud, &[]), []);
        cause(&mut cloud);
        let finding = only(&mut cloud);
        assert!(finding.problem.contains(words), "{finding:?}");
        assert_eq!((finding.check, finding.loses_traffic), (check, loses_traffic));
    }
}

#[test]
fn a_full_table_names_the_port_that_fills_it() {
    let (mut cloud, port) = with_port(&[("a", "tap", LinkState::Up)]);
    let table = ConntrackUse { size: 1000, entries: 1000, is_full: true, zones: vec![(1, 900)], others: 100 };
    health(&mut cloud, "a").conntrack = Some(table);
    let finding = only(&mut cloud);
    assert!(finding.problem.contains(&format!("zone 1 of {} (900)", cloud.label(port))), "{finding:?}");
    assert_eq!(commands(&[finding]), ["a: sysctl -w net.netfilter.nf_conntrack_max=262144"]);
}

#[test]
fn odd_names_reach_a_command_as_one_argument() {
    for odd in ["a b", "it's", "$(x);\"y\"", "-x", "#é*"] {
        let (mut cloud, port) = (cloud_of(&["a", odd]), Id::random());
        let words = |cloud: &mut CloudState| shlex::split(&only(cloud).commands[0].line).unwrap();
        plug(&mut cloud, port, odd, odd, LinkState::Down);
        assert_eq!(words(&mut cloud), ["ovs-vsctl", "del-port", "br-int", odd]);
        bind(&mut cloud, port, "a", json!([]));
        assert_eq!(words(&mut cloud)[3], format!("--host={odd}"));
        bind(&mut cloud, port, odd, json!([]));
        assert_eq!(words(&mut cloud), ["ip", "link", "set", "dev", odd, "up"]);

        let mut cloud = cloud_of(&[odd]);
        let node = cloud.model.get(Node::id_of(odd)).unwrap().clone();
        cloud.model.put(Node { is_draining: true, ..node }).unwrap();
        let operands = if odd.starts_with('-') { vec!["--", odd] } else { vec![odd] };
        assert_eq!(words(&mut cloud)[3..], operands);
    }
}

#[test]
fn only_namesakes_are_told_with_their_ids() {
    let mut cloud = CloudState::default();
    let routers = [(1, "edge"), (2, "edge"), (3, "core")].map(|(number, name)| {
        let (id, meta) = (uuid::Uuid::from_u128(number << 96), Meta { name: name.into(), ..Meta::default() });
        record::<Router>(json!({"id": id, "key": number as u32, "meta": meta, "routes": []}))
    });
    routers.iter().for_each(|router| cloud.model.put(router.clone()).unwrap());
    let labels = cloud.labels(routers.map(|router| router.id));
    assert_eq!(labels, "router core, router edge (00000001) and router edge (00000002)");
}

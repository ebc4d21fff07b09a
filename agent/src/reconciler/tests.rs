//! The pure functions, on switches made up in memory.

use std::collections::BTreeSet;
use std::time::Duration;

use deuteron_ovsdb::Uuid;
use deuteron_protocol::{Attachment, DatapathId, NodePlan};
use deuteron_topology::{Datapath, Id, TunnelType};

use super::datapath::{PROBE_BRIDGE, choose};
use super::diff::diff;
use super::layout;
use super::report::{port_errors, report};
use crate::switch::{Bridge, Controller, Interface, NotReady, Port, Root, Switch, map};
use crate::transaction::Transaction;
use crate::{Settings, Tunnels};

fn settings() -> Settings {
    Settings {
        server: "http://127.0.0.1:9696".parse().unwrap(),
        server_tls: Default::default(),
        keys: None,
        host: "node1".into(),
        ovsdb: "unix:unused".parse().unwrap(),
        ovs_run_dir: "unused".into(),
        ovsdb_listener: true,
        integration_bridge: "br-int".into(),
        tunnel_bridge: "br-tun".into(),
        bridge_mappings: map([("physnet1", "br-ex")]),
        datapath: None,
        tunnels: Some(Tunnels {
            local_ip: "192.0.2.1".parse().unwrap(),
            types: TunnelType::ALL.into(),
            vxlan_udp_port: 4789,
            bfd_interval: Duration::from_millis(100),
        }),
        gateway: false,
        services: None,
        appliances: None,
        features: Default::default(),
        availability_zone: "nova".into(),
        conntrack_per_port: 0,
        upcalls_per_port: 0,
        heartbeat_interval: Duration::from_secs(1),
    }
}

fn row(name: &str) -> Uuid {
    Id::<()>::derived("row", name).uuid()
}

fn add_port(switch: &mut Switch, bridge: &str, interface: Interface) {
    let id = row(&interface.name);
    switch.bridges.get_mut(&row(bridge)).unwrap().ports.insert(id);
    switch
        .ports
        .insert(id, Port { name: interface.name.clone(), interfaces: [id].into(), ..Port::default() });
    switch.interfaces.insert(id, interface);
}

fn correct_switch() -> Switch {
    let mut switch = Switch::default();
    switch.roots.insert(row("root"), Root::default());
    for (wanted, number) in layout::bridges(&settings(), Vec::new(), None).into_iter().zip(1..) {
        let id = DatapathId(number).to_string();
        let bridge = Bridge {
            name: wanted.name.clone(),
            fail_mode: Some(if wanted.name == "br-ex" { "standalone" } else { "secure" }.into()),
            protocols: ["OpenFlow10", "OpenFlow13", "OpenFlow15"].map(String::from).into(),
            other_config: map([("datapath-id", &id), ("disable-in-band", "true")]),
            datapath_id: Some(id),
            ..Bridge::default()
        };
        switch.bridges.insert(row(&wanted.name), bridge);
        for (port, ofport) in wanted.ports.into_iter().zip(1..) {
            let id = row(&port.name);
            let (name, r#type, options) = (port.name, port.interface_type, port.options);
            let interface = Interface { name, r#type, options, ofport: Some(ofport), ..Interface::default() };
            add_port(&mut switch, &wanted.name, interface);
            switch.ports.get_mut(&id).unwrap().external_ids = map([("deuteron-managed", "true")]);
        }
    }
    switch
}

fn transaction_for(switch: &Switch, settings: &Settings, plan: Option<&NodePlan>) -> Transaction {
    diff(switch, settings, &[], plan, None, || DatapathId(99)).unwrap().0
}

#[test]
fn a_correct_switch_needs_nothing_and_keeps_its_controllers_until_there_is_a_plan() {
    let mut switch = correct_switch();
    switch
        .controllers
        .insert(row("old"), Controller { target: "tcp:127.0.0.1:1".into(), ..Controller::default() });
    switch.bridges.get_mut(&row("br-int")).unwrap().controller.insert(row("old"));
    assert_eq!(transaction_for(&switch, &settings(), None).operations, []);
    let plan = NodePlan::default();
    assert_eq!(
        transaction_for(&switch, &settings(), Some(&plan)).steps,
        ["disconnect br-int from tcp:127.0.0.1:1"]
    );
}

#[test]
fn only_our_own_ports_go_when_they_are_no_longer_wanted() {
    let mut switch = correct_switch();
    add_port(&mut switch, "br-ex", Interface { name: "eth1".into(), ..Interface::default() });
    let fewer = Settings { bridge_mappings: map([]), ..settings() };
    let steps = BTreeSet::from_iter(transaction_for(&switch, &fewer, None).steps);
    assert_eq!(Vec::from_iter(steps), ["remove int-br-ex from br-int", "remove phy-br-ex from br-ex"]);
}

#[test]
fn two_bridges_never_keep_one_datapath_id() {
    let mut switch = correct_switch();
    switch.bridges.get_mut(&row("br-ex")).unwrap().other_config.insert("datapath-id".into(), "0x1".into());
    let transaction = transaction_for(&switch, &settings(), None);
    assert_eq!(transaction.steps, ["correct the settings of br-ex"]);
    assert!(format!("{:?}", transaction.operations).contains(&DatapathId(99).to_string()));
}

#[test]
fn a_secure_physical_bridge_is_opened_only_while_no_old_flow_can_reach_it() {
    let steps = |switch: &Switch| {
        Vec::from_iter(BTreeSet::from_iter(transaction_for(switch, &settings(), None).steps))
    };
    let mut switch = correct_switch();
    switch.controllers.insert(row("neutron"), Controller::default());
    let bridge = switch.bridges.get_mut(&row("br-ex")).unwrap();
    (bridge.fail_mode, bridge.controller) = (Some("secure".into()), [row("neutron")].into());
    assert_eq!(steps(&switch), [""; 0]);

    let ours = switch.controllers.get_mut(&row("neutron")).unwrap();
    (ours.r#type, ours.status) = (Some("service".into()), map([("sec_since_connect", "9")]));
    assert_eq!(steps(&switch), [""; 0]);

    switch.controllers.get_mut(&row("neutron")).unwrap().status.clear();
    assert_eq!(
        steps(&switch),
        ["correct the settings of br-ex", "remove int-br-ex from br-int", "remove phy-br-ex from br-ex"]
    );

    let mut switch = correct_switch();
    switch.ports.retain(|_, port| !port.name.ends_with("br-ex"));
    switch.roots.get_mut(&row("root")).unwrap().next_cfg = 1;
    assert_eq!(steps(&switch), [""; 0]);
    switch.roots.get_mut(&row("root")).unwrap().cur_cfg = 1;
    assert_eq!(steps(&switch), ["add int-br-ex to br-int", "add phy-br-ex to br-ex"]);
}

#[test]
fn long_bridge_names_give_distinct_patch_ports_that_fit_openflow() {
    let bridge_mappings = map([("a", "br-provider-one"), ("b", "br-provider-two")]);
    let bridges = layout::bridges(&Settings { bridge_mappings, ..settings() }, Vec::new(), None);
    let names = BTreeSet::from_iter(bridges.iter().flat_map(|bridge| &bridge.ports).map(|port| &port.name));
    assert_eq!(names.len(), 9);
    assert!(names.iter().all(|name| name.len() <= 15), "{names:?}");
}

#[test]
fn the_datapath_is_probed_only_when_nothing_else_tells() {
    let chosen = |types: &[&str], cur_cfg, bridge: Option<Bridge>| {
        let mut switch = Switch::default();
        let datapath_types = types.iter().map(ToString::to_string).collect();
        switch.roots.insert(row("root"), Root { datapath_types, next_cfg: 1, cur_cfg, ..Root::default() });
        switch.bridges.extend(bridge.map(|bridge| (row("bridge"), bridge)));
        choose(&switch, &settings())
    };
    let both = ["netdev", "system"];
    let probe = Bridge { name: PROBE_BRIDGE.into(), ..Bridge::default() };
    let running = Bridge { datapath_id: Some("0x1".into()), ..probe.clone() };
    let existing =
        |kind: &str| Some(Bridge { name: "br-int".into(), datapath_type: kind.into(), ..running.clone() });
    assert_eq!(chosen(&[], 1, None), Err(NotReady::NeverStarted));
    assert_eq!(chosen(&["netdev"], 1, None), Ok(None));
    assert_eq!(chosen(&both, 1, None), Ok(None));
    assert_eq!(chosen(&both, 0, Some(probe.clone())), Err(NotReady::Probing));
    assert_eq!(chosen(&both, 1, Some(probe.clone())), Err(NotReady::NoKernelDatapath));
    assert_eq!(chosen(&both, 1, Some(running.clone())), Ok(Some(Datapath::System)));
    assert_eq!(chosen(&both, 1, Some(Bridge { name: "br-int".into(), ..probe.clone() })), Ok(None));
    assert_eq!(chosen(&both, 1, existing("")), Ok(Some(Datapath::System)));
    assert_eq!(chosen(&both, 1, existing("netdev")), Ok(Some(Datapath::Netdev)));
    assert!(matches!(chosen(&both, 1, existing("other")), Err(NotReady::UnknownDatapath { .. })));
}

#[test]
fn odd_interfaces_are_left_out_and_hold_up_no_other() {
    let mut switch = correct_switch();
    let id = |name| row(name).to_string();
    for (bridge, name, iface_id, ofport) in [
        ("br-int", "stale", id("guest"), Some(10)),
        ("br-int", "good", id("guest"), Some(11)),
        ("br-int", "broken", id("a"), Some(-1)),
        ("br-int", "pending", id("b"), None),
        ("br-int", "local", id("c"), Some(0xfffe)),
        ("br-int", "garbled", "not a uuid".into(), Some(12)),
        ("br-ex", "elsewhere", id("d"), Some(13)),
    ] {
        let external_ids = map([("iface-id", &iface_id)]);
        add_port(
            &mut switch,
            bridge,
            Interface { name: name.into(), ofport, external_ids, ..Interface::default() },
        );
    }
    let ports =
        report(&switch, &settings(), &[], None).unwrap().bridges.into_iter().flat_map(|bridge| bridge.ports);
    let guests = ports.filter(|port| matches!(port.attachment, Attachment::Guest(_)));
    assert_eq!(Vec::from_iter(guests.map(|port| port.name)), ["stale", "good"]);
}

#[test]
fn a_pending_port_of_ours_holds_the_report_and_a_refused_one_does_not() {
    let mut switch = correct_switch();
    switch.interfaces.get_mut(&row("tun-gre")).unwrap().ofport = None;
    assert_eq!(report(&switch, &settings(), &[], None), Err(NotReady::Missing("tun-gre".into())));

    let interface = switch.interfaces.get_mut(&row("tun-gre")).unwrap();
    (interface.ofport, interface.error) = (Some(-1), Some("no module".into()));
    assert_eq!(report(&switch, &settings(), &[], None).unwrap().bridges[1].ports.len(), 3);
    assert_eq!(port_errors(&switch), ["Open vSwitch refused the port tun-gre: no module"]);

    switch.bridges.get_mut(&row("br-ex")).unwrap().datapath_id = None;
    assert_eq!(report(&switch, &settings(), &[], None), Err(NotReady::Missing("br-ex".into())));
}

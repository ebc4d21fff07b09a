//! The whole agent, against a real `ovsdb-server` and `ovs-vswitchd`.

mod appliances;
mod feature_ports;
mod features;
mod listener;
mod protocol;
mod rig;

use deuteron_agent::Settings;
use deuteron_protocol::{AgentMessage, Attachment, NodeReport, Peer, SwitchPort};
use deuteron_topology::{Datapath, Id, TunnelType};
use rig::{Agent, Ovs, Server, reserve_port, soon, until};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

const LAYOUT: [&str; 3] =
    ["br-int: patch-tun int-br-ex", "br-tun: patch-int tun-vxlan tun-geneve tun-gre", "br-ex: phy-br-ex"];

fn layout(report: &NodeReport) -> Vec<String> {
    let names = |ports: &[SwitchPort]| Vec::from_iter(ports.iter().map(|port| port.name.clone())).join(" ");
    report.bridges.iter().map(|bridge| format!("{}: {}", bridge.name, names(&bridge.ports))).collect()
}

fn guest<'a>(report: &'a NodeReport, name: &str) -> Option<&'a SwitchPort> {
    report.bridges[0]
        .ports
        .iter()
        .find(|port| port.attachment == Attachment::Guest(Id::derived("guest", name)))
}

fn plug(ovs: &Ovs, name: &str, settings: &str) {
    let id = Id::<()>::derived("guest", name);
    ovs.vsctl(&format!(
        "add-port br-int {name} -- set interface {name} external_ids:iface-id={id} {settings}"
    ));
}

async fn controllers_set(ovs: &Ovs, server: &Server) {
    let target = format!("tcp:127.0.0.1:{}", server.controller_port());
    until(|| {
        ["br-int", "br-tun", "br-ex"]
            .iter()
            .all(|name| ovs.vsctl(&format!("get-controller {name}")) == target)
    })
    .await;
}

#[tokio::test]
async fn it_builds_the_node_around_what_is_there_and_reports_guests() {
    let (ovs, server) = (Ovs::start(), Server::start());
    ovs.vsctl("add-br br-ex -- add-port br-ex wire -- set interface wire type=dummy -- add-br br-phy");
    let id_before = ovs.vsctl("get bridge br-ex datapath_id");
    let _agent = Agent::start(&server.settings(&ovs));
    let (mut session, report) = server.accept().await;
    let with_uplink = [LAYOUT[0], LAYOUT[1], "br-ex: phy-br-ex wire"];
    assert_eq!(layout(&report), with_uplink);
    assert_eq!(report.facts.datapath, Datapath::System);
    assert_eq!(report.bridges[2].datapath_id.to_string(), id_before.trim_matches('"'));
    controllers_set(&ovs, &server).await;
    assert_eq!(ovs.vsctl("list-br"), "br-ex\nbr-int\nbr-phy\nbr-tun");
    assert_eq!(ovs.vsctl("list-ports br-ex"), "phy-br-ex\nwire");
    assert_eq!(ovs.vsctl("get bridge br-phy fail_mode controller"), "[]\n[]");
    for bridge in &report.bridges {
        assert!(
            ovs.run(&format!("ovs-ofctl show {}", bridge.name)).contains(&bridge.datapath_id.to_string())
        );
        let flows = ovs.run(&format!("ovs-ofctl -O OpenFlow13 --no-stats dump-flows {}", bridge.name));
        assert_eq!(flows, if bridge.name == "br-ex" { "priority=0 actions=NORMAL" } else { "" });
    }

    plug(&ovs, "broken", "type=absent");
    plug(&ovs, "tap1", "type=dummy ofport_request=40");
    let report = session.report_where(|report| guest(report, "tap1").is_some()).await;
    assert_eq!(guest(&report, "tap1").unwrap().ofport, 40);
    assert_eq!(guest(&report, "broken"), None);
    ovs.vsctl("del-port tap1");
    session.report_where(|report| layout(report) == with_uplink).await;
}

#[tokio::test]
async fn a_restart_writes_nothing_and_flushes_nothing() {
    let (ovs, server) = (Ovs::start(), Server::start());
    let agent = Agent::start(&server.settings(&ovs));
    let (_session, first) = server.accept().await;
    ovs.run("ovs-ofctl add-flow br-int priority=7,actions=drop");
    controllers_set(&ovs, &server).await;
    drop(agent);
    let writes = ovs.agent_writes();
    assert!(writes > 0);

    let _agent = Agent::start(&server.settings(&ovs));
    let (mut session, second) = server.accept().await;
    assert_eq!(second, first);
    // The plan was sent before this guest came, so by its report the plan has been acted on.
    assert_eq!(session.next().await, AgentMessage::Heartbeat);
    plug(&ovs, "tap1", "type=dummy");
    session.report_where(|report| guest(report, "tap1").is_some()).await;
    assert_eq!(ovs.agent_writes(), writes);
    assert!(ovs.run("ovs-ofctl dump-flows br-int").contains("priority=7"));
}

#[tokio::test]
async fn peers_outlast_a_restart_and_go_only_by_a_plan() {
    let (ovs, mut server) = (Ovs::start(), Server::start());
    let peer = |last, kind| Peer { address: [192, 0, 2, last].into(), kind };
    let (kept, stale) = (peer(2, TunnelType::Vxlan), peer(3, TunnelType::Geneve));
    let has = |report: &NodeReport, Peer { address, kind }| {
        report.bridges[1].ports.iter().any(|port| port.attachment == Attachment::Peer { address, kind })
    };
    server.peers = [kept, stale].into();
    let agent = Agent::start(&server.settings(&ovs));
    let first = server.accept().await.0.report_where(|report| has(report, kept) && has(report, stale)).await;
    until(|| ovs.vsctl("--if-exists get interface pvx-c0000202 bfd_status:state") == "down").await;
    drop(agent);
    let writes = ovs.agent_writes();

    let _agent = Agent::start(&server.settings(&ovs));
    let (mut session, second) = server.accept().await;
    assert_eq!(second, first);
    session.plan(&server, [kept].into()).await;
    assert!(has(&session.report_where(|report| !has(report, stale)).await, kept));
    assert_eq!(ovs.agent_writes(), writes + 1);
}

#[tokio::test]
async fn it_repairs_what_is_deleted_or_changed() {
    let (ovs, server) = (Ovs::start(), Server::start());
    let _agent = Agent::start(&server.settings(&ovs));
    let (mut session, first) = server.accept().await;
    ovs.vsctl("del-br br-tun");
    let report =
        session.report_where(|report| report.bridges[1].datapath_id != first.bridges[1].datapath_id).await;
    assert_eq!(layout(&report), LAYOUT);
    controllers_set(&ovs, &server).await;

    for (damage, question) in [
        ("del-port phy-br-ex", "list-ports br-ex"),
        ("del-port patch-int -- add-port br-ex patch-int", "port-to-br patch-int"),
        ("set interface tun-vxlan options:key=5", "get interface tun-vxlan options"),
        (
            "set bridge br-int fail_mode=standalone protocols=OpenFlow10",
            "get bridge br-int fail_mode protocols",
        ),
        ("clear bridge br-int other_config", "get bridge br-int other_config:disable-in-band"),
        ("set-fail-mode br-ex secure", "get-fail-mode br-ex -- list-ports br-ex"),
        ("del-controller br-ex", "get-controller br-ex"),
        ("set controller br-ex type=primary", "get controller br-ex type"),
    ] {
        let ask = || ovs.vsctl(&question.replace("get ", "--if-exists get "));
        let right = ask();
        ovs.vsctl(damage);
        until(|| ask() == right).await;
    }
}

/// Field case F2.
#[tokio::test]
async fn it_outlives_restarts_of_open_vswitch_and_never_reports_a_partial_view() {
    let (mut ovs, server) = (Ovs::start(), Server::start());
    let _agent = Agent::start(&server.settings(&ovs));
    let (mut session, first) = server.accept().await;
    plug(&ovs, "tap1", "type=dummy");
    session.report_where(|report| guest(report, "tap1").is_some()).await;
    let is_full = |report: &NodeReport| {
        assert!(guest(report, "tap1").is_some());
        assert_eq!(report.bridges[1..], first.bridges[1..]);
        true
    };

    ovs.ovsdb = None;
    ovs.start_ovsdb();
    plug(&ovs, "tap2", "type=dummy");
    session.report_where(|report| is_full(report) && guest(report, "tap2").is_some()).await;

    ovs.vswitchd = None;
    ovs.vsctl("--no-wait set interface tap1 ofport_request=77");
    ovs.start_vswitchd();
    session.report_where(|report| is_full(report) && guest(report, "tap1").unwrap().ofport == 77).await;
}

#[tokio::test]
async fn it_returns_to_a_server_that_left_refused_it_or_sent_garbage() {
    let (ovs, server) = (Ovs::start(), Server::start());
    let _agent = Agent::start(&server.settings(&ovs));
    let (session, first) = server.accept().await;
    drop(session);
    let (mut session, _) = server.accept().await;
    for text in [r#"{"refused": {"reason": "no"}}"#, "garbage"] {
        session.send(text).await;
        let report;
        (session, report) = server.accept().await;
        assert_eq!(report, first);
    }
}

#[tokio::test]
async fn new_settings_remove_what_the_old_ones_made() {
    let (ovs, server) = (Ovs::start(), Server::start());
    let agent = Agent::start(&server.settings(&ovs));
    let _first = server.accept().await;
    controllers_set(&ovs, &server).await;
    drop(agent);
    let _agent =
        Agent::start(&Settings { bridge_mappings: [].into(), tunnels: None, ..server.settings(&ovs) });
    assert_eq!(layout(&server.accept().await.1), ["br-int: patch-tun", "br-tun: patch-int"]);
    assert_eq!(ovs.vsctl("list-ports br-tun -- list-ports br-ex -- get-controller br-ex"), "patch-int");
}

#[tokio::test]
async fn it_stops_where_the_kernel_has_no_datapath_unless_userspace_is_asked_for() {
    let (mut ovs, server) = (Ovs::database_only(), Server::start());
    let settings = Settings { tunnels: None, ..server.settings(&ovs) };
    let agent = Agent::start(&settings);
    ovs.vswitchd = Some(ovs.spawn("unshare --net ovs-vswitchd --disable-system", "vswitchd.log"));
    assert!(agent.failure().await.contains("set [ovs] datapath_type = netdev"));
    let agent = Agent::start(&Settings { datapath: Some(Datapath::System), ..settings.clone() });
    assert!(agent.failure().await.contains("load the openvswitch module"));
    assert_eq!(ovs.vsctl("list-br"), "");
    // As os-vif would, if it came first.
    ovs.vsctl("--no-wait add-br br-int");
    assert!(Agent::start(&settings).failure().await.contains("load the openvswitch module"));

    // Those agents may have left connections at the first server, on which they said why they had no report.
    let server = Server::start();
    let settings = Settings { tunnels: None, ..server.settings(&ovs) };
    let asked = Agent::start(&Settings { datapath: Some(Datapath::Netdev), ..settings.clone() });
    assert_eq!(server.accept().await.1.facts.datapath, Datapath::Netdev);
    drop(asked);
    let _agent = Agent::start(&settings);
    assert_eq!(server.accept().await.1.facts.datapath, Datapath::Netdev);
}

#[tokio::test]
async fn it_names_an_open_vswitch_that_is_too_old_and_leaves_it_alone() {
    let (ovs, server) = (Ovs::database_only(), Server::start());
    let settings = Settings { datapath: Some(Datapath::Netdev), ..server.settings(&ovs) };
    let control = UnixListener::bind(settings.ovs_run_dir.join("ovs-vswitchd.1.ctl")).unwrap();
    let agent = Agent::start(&settings);
    let (mut stream, _) = soon(control.accept()).await.unwrap();
    let mut request = Vec::new();
    stream.read_buf(&mut request).await.unwrap();
    let request: Value = serde_json::from_slice(&request).unwrap();
    assert_eq!(request["method"], "version");
    let answer =
        json!({"id": request["id"], "result": "ovs-vswitchd (Open vSwitch) 2.17.9\n", "error": null});
    stream.write_all(answer.to_string().as_bytes()).await.unwrap();
    assert!(agent.failure().await.starts_with("Open vSwitch 2.17.9 is too old: install 3.1.0 or later"));
    assert_eq!(ovs.agent_writes(), 0);
}

#[tokio::test]
async fn bridges_do_not_back_off_from_a_controller_that_left() {
    const HELLO: [u8; 8] = [4, 0, 0, 8, 0, 0, 0, 1];
    let (mut ovs, server) = (Ovs::start(), Server::start());
    let controller = reserve_port(server.controller_port()).listen(8).unwrap();
    let _agent = Agent::start(&server.settings(&ovs));
    let _session = server.accept().await;
    let mut connections = Vec::new();
    for _ in 0..3 {
        connections.push(soon(controller.accept()).await.unwrap().0);
    }
    // What counts is the process that starts now, with the controllers already in its database.
    ovs.vswitchd = None;
    ovs.start_vswitchd();
    for _ in 0..3 {
        let (mut connection, _) = soon(controller.accept()).await.unwrap();
        connection.write_all(&HELLO).await.unwrap();
        connections.push(connection);
    }
    let states = || ovs.vsctl("--bare --columns=other_config list controller");
    until(|| !states().contains("down")).await;
    // An answer shows that the switch has been round its loop, and so has read its database.
    ovs.run("ovs-ofctl show br-int");
    let failures = || ovs.file("vswitchd.log").matches("entering BACKOFF").count();
    let before = failures();
    drop((connections, controller));

    // Left to itself, each bridge would announce a wait of 2 seconds by its third failure.
    until(|| failures() >= before + 9).await;
    assert!(!ovs.file("vswitchd.log").contains("seconds before reconnect"), "{}", ovs.file("vswitchd.log"));
}

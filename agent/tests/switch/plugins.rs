//! What the service plugins put on the switch: queues, and the ports of appliances.

use std::path::Path;
use std::process::Command;

use deuteron_agent::{ApplianceSettings, Settings};
use deuteron_topology::appliance::{ApplianceNetwork, AppliancePlan, ApplianceRoute, Work};
use deuteron_topology::qos::Guarantee;
use deuteron_topology::{AgentMessage, Appliance, Datapath, Id, Mac, NodePlan, ServerMessage, ServiceUpdate};
use nix::sched::{CloneFlags, unshare};

use crate::rig::{Agent, Ovs, Server, Session, soon, until};
use crate::{controllers_set, guest};

async fn promise(session: &mut Session, shares: &[(u16, u32)]) {
    let guarantee = |&(queue, kbps)| Guarantee { physnet: "physnet1".into(), queue, kbps };
    let plan = NodePlan { guarantees: shares.iter().map(guarantee).collect(), ..NodePlan::default() };
    session.send(&serde_json::to_string(&ServerMessage::Plan(plan)).unwrap()).await;
}

async fn assign(
    session: &mut Session,
    is_whole: bool,
    appliances: Vec<(Id<Appliance>, Option<AppliancePlan>)>,
) {
    let update = ServiceUpdate { is_whole, appliances, ..ServiceUpdate::default() };
    session.send(&serde_json::to_string(&ServerMessage::Services(update)).unwrap()).await;
}

#[tokio::test]
async fn queues_follow_the_plan_and_spare_what_is_not_ours() {
    let (ovs, server) = (Ovs::start(), Server::start());
    ovs.vsctl("add-br br-ex -- add-port br-ex wire -- add-port br-ex taken");
    let foreign = ovs.vsctl("set port taken qos=@q -- --id=@q create qos type=linux-noop");
    let settings = Settings { bandwidths: [("physnet1".into(), 1000)].into(), ..server.settings(&ovs) };
    let rates = || {
        let listed = ovs.vsctl("--bare --columns=other_config list queue");
        let mut rates = Vec::from_iter(listed.split_whitespace().map(|it| it.replace("min-rate=", "")));
        rates.sort();
        rates
    };
    let agent = Agent::start(&settings);
    let (mut session, report) = server.accept().await;
    assert_eq!(report.facts.abilities.bandwidths, settings.bandwidths);
    promise(&mut session, &[(7, 100), (8, 200)]).await;
    until(|| rates() == ["100000", "200000", "700000"]).await;
    let ours = ovs.vsctl("get port wire qos");
    assert_eq!(ovs.vsctl("get qos wire type other_config"), "linux-htb\n{max-rate=\"1000000\"}");
    assert_eq!(ovs.vsctl("get port br-ex qos -- get port phy-br-ex qos"), "[]\n[]");
    promise(&mut session, &[(8, 300), (9, 50)]).await;
    until(|| rates() == ["300000", "50000", "650000"]).await;
    assert_eq!(ovs.vsctl("get port wire qos"), ours);

    drop(agent);
    let writes = ovs.agent_writes();
    let agent = Agent::start(&settings);
    let (mut session, _) = server.accept_silently().await;
    assert_eq!((session.next().await, ovs.agent_writes()), (AgentMessage::Heartbeat, writes));
    promise(&mut session, &[]).await;
    until(|| rates().is_empty()).await;
    assert_eq!(ovs.vsctl("--bare --columns=_uuid list qos"), foreign);
    assert_eq!(ovs.vsctl("get port taken qos"), foreign);

    drop(agent);
    let _agent = Agent::start(&Settings { datapath: Some(Datapath::Netdev), ..settings });
    assert!(server.accept().await.1.facts.abilities.bandwidths.is_empty());
}

fn shell(line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn plan(name: &str, addresses: &[&str], routes: &[(&str, &str, Option<u16>)]) -> Option<AppliancePlan> {
    let route = |&(to, via, mtu): &(&str, &str, _)| ApplianceRoute {
        destination: to.parse().unwrap(),
        nexthop: via.parse().unwrap(),
        mtu,
    };
    let network = ApplianceNetwork {
        port: Id::derived("guest", name),
        mac: Mac([2, 0, 0, 0, 0, 1]),
        mtu: 1400,
        addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
        routes: routes.iter().map(route).collect(),
        forwards: true,
    };
    Some(AppliancePlan { network, work: Work::Tunnels(vec![]) })
}

/// In namespaces of its own, which all that its thread starts inherits.
#[test]
fn appliances_are_plugged_in_outlast_a_restart_and_go_only_by_a_plan() {
    let sealed = || {
        if let Err(error) = unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS) {
            return eprintln!("skipped, since namespaces need root: {error}");
        }
        shell("mount --make-rprivate / && mount -t tmpfs none /run && ip link set lo up");
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(appliances());
    };
    std::thread::spawn(sealed).join().unwrap();
}

async fn appliances() {
    let (ovs, server, folder) = (Ovs::start(), Server::start(), tempfile::tempdir().unwrap());
    let own = ApplianceSettings {
        namespace_prefix: "test".into(),
        folder: folder.path().into(),
        programs: [].into(),
    };
    let settings = Settings { appliances: Some(own), ..server.settings(&ovs) };
    let (kept, stale) = (Id::random(), Id::random());
    let inside = |what: &str| shell(&format!("ip -n test-{kept} {what}"));
    let exists = |id: Id<Appliance>| {
        folder.path().join(id.to_string()).exists() || Path::new(&format!("/run/netns/test-{id}")).exists()
    };
    let routes = [
        ("0.0.0.0/0", "192.0.2.1", None),
        ("::/0", "2001:db8:1::1", None),
        ("10.1.0.0/16", "198.51.100.1", Some(1300)),
    ];
    let first_plan = plan("kept", &["192.0.2.5/24", "2001:db8::5/64", "192.0.2.9/32"], &routes);

    let agent = Agent::start(&settings);
    let (mut session, _) = server.accept().await;
    assign(&mut session, true, vec![(kept, first_plan), (stale, plan("stale", &[], &[]))]).await;
    let first = session.report_where(|it| guest(it, "kept").is_some() && guest(it, "stale").is_some()).await;
    assert!(inside("route").contains("mtu 1300") && inside("-6 route").contains("default via 2001:db8:1::1"));
    controllers_set(&ovs, &server).await;
    drop(agent);

    let _agent = Agent::start(&settings);
    let (mut session, second) = server.accept().await;
    assert_eq!((session.next().await, &second), (AgentMessage::Heartbeat, &first));
    assert!(exists(stale));
    let second_plan = plan("kept", &["192.0.2.6/24"], &[("0.0.0.0/0", "192.0.2.2", None)]);
    assign(&mut session, true, vec![(kept, second_plan)]).await;
    let third = session.report_where(|report| guest(report, "stale").is_none()).await;
    assert_eq!(guest(&third, "kept"), guest(&first, "kept"));
    until(|| !exists(stale) && inside("route").contains("via 192.0.2.2")).await;
    let all = ["address", "route", "-6 route"].map(inside).concat();
    assert!(["192.0.2.5", "192.0.2.9", "2001:db8", "10.1.0.0"].iter().all(|old| !all.contains(old)), "{all}");
    let is_fine = |message| matches!(message, AgentMessage::Appliances(all) if all == [(kept, Default::default())].into());
    soon(async { while !is_fine(session.next().await) {} }).await;

    let link = &guest(&first, "kept").unwrap().name;
    shell(&format!("ip link delete {link}"));
    session.report_where(|report| guest(report, "kept").is_some_and(|port| port.name != *link)).await;
    assign(&mut session, false, vec![(kept, None)]).await;
    until(|| !exists(kept) && !ovs.vsctl("list-ports br-int").contains("apl-")).await;
    assert!(!shell("ip link").contains("apl-"));
}

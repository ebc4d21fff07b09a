//! An appliance's namespace and port, whatever runs there.

use deuteron_protocol::appliance::{ApplianceNetwork, AppliancePlan, ApplianceRoute};
use deuteron_protocol::{AgentMessage, FeatureConfigs};
use deuteron_topology::Id;

use super::{Node, network, route, sealed, shell, succeeds};
use crate::guest;
use crate::rig::until;

fn plan(name: &str, addresses: &[&str], routes: &[ApplianceRoute]) -> Option<AppliancePlan> {
    let network = ApplianceNetwork { mtu: 1400, routes: routes.into(), ..network(name, addresses) };
    Some(AppliancePlan { network, role: Default::default(), config: FeatureConfigs::default() })
}

#[test]
fn appliances_are_plugged_in_outlast_a_restart_and_go_only_by_a_plan() {
    sealed(async || {
        let (mut node, kept, stale) = (Node::start().await, Id::random(), Id::random());
        let inside = |what: &str| shell(&format!("ip -n test-{kept} {what}"));
        let routes = [
            route("0.0.0.0/0", "192.0.2.1", None),
            route("::/0", "2001:db8:1::1", None),
            route("10.1.0.0/16", "203.0.113.1", Some(1300)),
        ];
        let first_plan = plan("kept", &["192.0.2.5/24", "2001:db8::5/64", "192.0.2.9/32"], &routes);
        node.assign(true, vec![(kept, first_plan), (stale, plan("stale", &[], &[]))]).await;
        let first =
            node.session.report_where(|it| guest(it, "kept").is_some() && guest(it, "stale").is_some()).await;
        assert!(inside("route").contains("mtu 1300"));
        assert!(inside("-6 route").contains("default via 2001:db8:1::1"));

        node.start_agent().await;
        assert_eq!(node.session.next().await, AgentMessage::Heartbeat);
        assert!(node.has(stale));
        let second_plan = plan("kept", &["198.51.100.6/24"], &[route("0.0.0.0/0", "198.51.100.2", None)]);
        node.assign(true, vec![(kept, second_plan)]).await;
        let second = node.session.report_where(|report| guest(report, "stale").is_none()).await;
        assert_eq!(guest(&second, "kept"), guest(&first, "kept"));
        until(|| !node.has(stale) && inside("route").contains("via 198.51.100.2")).await;
        let all = ["address", "route", "-6 route"].map(inside).concat();
        assert!(["192.0.2.", "2001:db8", "10.1.0.0"].iter().all(|old| !all.contains(old)), "{all}");
        node.statuses_where(|all| *all == [(kept, Default::default())].into()).await;

        let link = &guest(&first, "kept").unwrap().name;
        shell(&format!("ip link delete {link}"));
        node.session.report_where(|report| guest(report, "kept").is_some_and(|it| it.name != *link)).await;
        until(|| succeeds("ping -c 1 -W 0.2 198.51.100.6")).await;
        node.remove(kept).await;
        until(|| !node.ovs.vsctl("list-ports br-int").contains("apl-")).await;
        assert!(!shell("ip link").contains("apl-"));
    });
}

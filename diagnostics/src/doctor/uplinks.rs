//! The links by which nodes reach each other and the physical networks, and the routers beyond those.

use std::collections::BTreeMap;

use deuteron_protocol::health::{LinkState, UplinkHealth};
use deuteron_topology::{Id, Network, Node, Router};

use super::survey::{LinkFault, Survey, reported_uplinks};
use super::{Check, Finding, listed, probes, quoted};

/// An upstream router is asked once a second. The switches' answers to the doctor show that the questions got
/// out. Without those, it takes as long as finding a dead connection.
const UNANSWERED_WHEN_MEASURED: u32 = 4;
const UNANSWERED: u32 = 15;

pub fn check(survey: &Survey) -> Vec<Finding> {
    let model = &survey.cloud.model;
    let tunnels =
        survey.tunnels.iter().filter_map(|(&node, fault)| Some(tunnels(survey, model.get(node)?, fault)));
    let uplinks = (survey.uplinks.iter())
        .filter_map(|(&(node, physnet), fault)| uplink(survey, model.get(node)?, physnet, fault));
    let weak = model.all::<Node>().flat_map(|node| weak_links(survey, node));
    tunnels.chain(uplinks).chain(weak).chain(silent_upstreams(survey)).collect()
}

fn tunnels(survey: &Survey, node: &Node, fault: &LinkFault) -> Finding {
    let host = node.host();
    let finding = match fault {
        LinkFault::Cut(links) => {
            cut(Check::BrokenTunnel, &format!("The tunnels of {host} carry nothing"), host, links)
        }
        _ => Check::BrokenTunnel.error(
            format!("No other node hears {host} through its tunnels."),
            "Check the route to its local_ip address. `deuteron doctor` tries each tunnel.",
        ),
    };
    survey.with_effects(finding, node, None).on(host)
}

fn uplink(survey: &Survey, node: &Node, physnet: &str, fault: &LinkFault) -> Option<Finding> {
    let (host, bridge) = (node.host(), node.facts.bridge_mappings.get(physnet)?);
    let finding = match fault {
        LinkFault::Cut(links) => {
            cut(Check::MissingUplink, &format!("{bridge} on {host} is cut off from {physnet}"), host, links)
        }
        &LinkFault::NoInterface { may_be_routed } => {
            let problem = format!("{bridge} on {host} has no interface that leads to {physnet}.");
            let add = format!("the interface that is cabled to {physnet} to {bridge}.");
            let finding = Check::MissingUplink.error(problem.clone(), format!("Add {add}"));
            let finding = survey.with_effects(finding, node, Some(physnet)).on(host);
            if finding.loses_traffic && !may_be_routed {
                return Some(finding);
            }
            let doubt =
                Check::MissingUplink.warning(problem, format!("Unless the host routes for it, add {add}"));
            return Some(doubt.on(host).losing_traffic(finding.loses_traffic));
        }
        // Its echoes need its flows too.
        LinkFault::Silent if probes::lacks_flows(survey.cloud, node.id) => return None,
        LinkFault::Silent => {
            let links = reported_uplinks(survey.cloud, node.id, Some(physnet));
            let by = if links.is_empty() { bridge.clone() } else { listed(links.iter().map(|it| &it.name)) };
            Check::MissingUplink.error(
                format!(
                    "The gateway {host} is not ready on {physnet}, or hears no upstream router there by {by}."
                ),
                format!("Check the VLANs of the switch's port that {by} is cabled to."),
            )
        }
    };
    Some(survey.with_effects(finding, node, Some(physnet)).on(host))
}

fn cut(check: Check, what: &str, host: &str, links: &[UplinkHealth]) -> Finding {
    let problem = format!("{what}, because {}.", listed(links.iter().map(describe)));
    mend(check.error(problem, ""), host, links)
}

fn mend(mut finding: Finding, host: &str, links: &[UplinkHealth]) -> Finding {
    let down = Vec::from_iter(links.iter().filter(|link| link.state == LinkState::Down));
    finding.remedy = match () {
        () if !down.is_empty() => "Set the link up.",
        () if links.iter().all(|link| link.state == LinkState::Missing) => {
            "Check the device's name and its driver."
        }
        () => "Check the cable and the switch's port.",
    }
    .into();
    down.iter()
        .fold(finding, |it, link| it.run_on(host, format!("ip link set dev {} up", quoted(&link.name))))
}

fn describe(UplinkHealth { name, state, .. }: &UplinkHealth) -> String {
    let state = match state {
        LinkState::Missing => "cannot be opened",
        LinkState::Down => "is set down",
        LinkState::NoCarrier => "has no carrier",
        LinkState::Errors => "has had damaged frames within the last minute",
        _ => "is in a state that is not known",
    };
    format!("{name} {state}")
}

/// Those that lose some frames, and dead members of a bond that has others.
fn weak_links<'a>(survey: &'a Survey, node: &'a Node) -> impl Iterator<Item = Finding> + 'a {
    let links = survey.cloud.health(node.id).into_iter().flat_map(|health| &health.uplinks);
    links.filter(|link| link.state != LinkState::Up).filter_map(|link| {
        let (purpose, is_named) = match link.physnet.as_deref() {
            Some(physnet) => (physnet, !survey.has_uplink(node.id, physnet)),
            None => ("its tunnels", survey.tunnels.contains_key(&node.id)),
        };
        let problem = format!("On {}, which needs it for {purpose}, {}.", node.host(), describe(link));
        let finding = mend(Check::UplinkErrors.warning(problem, ""), node.host(), std::slice::from_ref(link));
        (!is_named).then(|| finding.on(node.host()).losing_traffic(!link.state.carries_nothing()))
    })
}

fn silent_upstreams(survey: &Survey) -> Vec<Finding> {
    let (cloud, mut silent) = (survey.cloud, BTreeMap::new());
    let enough = if cloud.measured.is_some() { UNANSWERED_WHEN_MEASURED } else { UNANSWERED };
    for upstream in cloud.upstreams.iter().filter(|it| it.questions >= enough) {
        if let Some(node) = cloud.model.get(upstream.node)
            && let Some(physnet) = survey.physnet_of(upstream.network, node)
            && survey.has_uplink(node.id, physnet)
            && !probes::lacks_flows(cloud, node.id)
            && !probes::is_lost_on(survey, node.id, physnet)
            && cloud.model.get(upstream.network).is_some_and(|network| network.admin_state_up)
        {
            silent.insert(upstream.network, upstream.is_certain);
        }
    }
    let finding = |(network, is_certain): (Id<Network>, bool)| {
        let routers = cloud
            .model
            .all::<Router>()
            .filter(|it| it.gateway.as_ref().is_some_and(|it| it.network == network));
        let (name, routers) = (cloud.label(network), cloud.labels(routers.map(|router| router.id)));
        // It names no node, so that the servers which hold the gateways' leases say the same.
        let remedy =
            "Check the router that has its subnets' gateway_ip, and the VLANs between that and the gateways.";
        let finding = if is_certain {
            let problem =
                format!("No upstream router of {name} answers the gateways. This affects {routers}.");
            Check::SilentUpstream.error(problem, remedy).losing_traffic(true)
        } else {
            let problem = format!(
                "It is not known whether an upstream router of {name} works. None has answered the gateways' probes, \
                 which a router may ignore, and no traffic has needed one within the last minute."
            );
            Check::SilentUpstream.warning(problem, "Ping an outside address from a guest, and ask again.")
        };
        finding.about(network)
    };
    silent.into_iter().map(finding).collect()
}

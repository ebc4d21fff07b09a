//! What a node's guests share and can use up: its conntrack table, and its upcalls.

use deuteron_protocol::health::ConntrackUse;
use deuteron_protocol::{Throttle, ThrottleKind};
use deuteron_topology::conntrack::ZoneUse;
use deuteron_topology::{Datapath, Node, Router};

use super::survey::Survey;
use super::{Check, CloudState, Finding, listed};

/// The least size that a remedy suggests, which is Linux's usual one.
const USUAL_TABLE: u64 = 262_144;

pub fn check(Survey { cloud, .. }: &Survey) -> Vec<Finding> {
    let mut found = Vec::new();
    for node in cloud.model.all::<Node>() {
        let Some(report) = cloud.current_report(node.id) else { continue };
        let table = cloud.health(node.id).and_then(|health| health.conntrack.as_ref());
        // A table that runs out leaves every zone full.
        let full_slots = report.full_slots.iter().filter(|_| table.is_none());
        let of_ports = (report.throttles.iter().map(|it| throttled(cloud, node, it)))
            .chain(full_slots.filter_map(|&slot| full_conntrack(cloud, node, slot)))
            .map(|finding| finding.losing_traffic(true));
        found
            .extend(of_ports.chain(table.map(|it| full_table(cloud, node, it))).map(|it| it.on(node.host())));
    }
    found
}

fn full_table(cloud: &CloudState, node: &Node, table: &ConntrackUse) -> Finding {
    let (&ConntrackUse { size, entries, is_full, others, .. }, host) = (table, node.host());
    let mut holders = Vec::from_iter(table.zones.iter().map(|&(zone, count)| {
        let occupant = cloud.model.holder(Node::slots(node.id).claim(ZoneUse::of(zone).1));
        let name = occupant.map_or("a record that is gone".into(), |record| cloud.label(record));
        (count, format!("zone {zone} of {name} ({count})"))
    }));
    holders.extend((others > 0).then(|| (others, format!("the host's own and other zones ({others})"))));
    holders.sort_by(|a, b| b.cmp(a));
    let state = if is_full { "has no room for guests' new connections" } else { "is nearly full" };
    let problem = format!(
        "The conntrack table of {host} {state}, with {entries} entries of {size}. Most are in {}.",
        listed(holders.into_iter().map(|(_, name)| name))
    );
    let remedy = "Stop what opens them, or enlarge the table, which lasts until a restart.";
    let larger = size.max(entries).saturating_mul(2).max(USUAL_TABLE);
    let command = match node.facts.datapath {
        Datapath::System => format!("sysctl -w net.netfilter.nf_conntrack_max={larger}"),
        Datapath::Netdev => format!("ovs-appctl dpctl/ct-set-maxconns netdev@ovs-netdev {larger}"),
    };
    let finding = if is_full { Check::error } else { Check::warning };
    finding(Check::FullConntrackTable, problem, remedy).run_on(host, command).losing_traffic(is_full)
}

fn full_conntrack(cloud: &CloudState, node: &Node, slot: u16) -> Option<Finding> {
    let occupant = cloud.model.holder(Node::slots(node.id).claim(slot))?;
    let (name, host) = (cloud.label(occupant), node.host());
    let problem =
        format!("New connections of {name} fail on {host}, because its share of conntrack is full.");
    let remedy = format!(
        "If the traffic is honest, enlarge the table on {host}, or raise conntrack_per_port if that is the limit \
         which `ovs-appctl dpctl/ct-get-limits` shows."
    );
    Some(Check::FullConntrack.warning(problem, remedy).about(occupant))
}

fn throttled(cloud: &CloudState, node: &Node, &Throttle { port, metered, rate }: &Throttle) -> Finding {
    let (router, host) = (cloud.model.referrers::<Router>(port).next(), node.host());
    let subject = match router {
        Some(router) => format!("the gateway of {}", cloud.label(router.id)),
        None => cloud.label(port),
    };
    let packets = metered.packets(router.is_some());
    let limit = format!("So at most {rate} packets a second pass, out of {packets}.");
    let raise = format!("If the traffic is honest, raise upcalls_per_port on {host}.");
    let (problem, remedy) = match metered {
        ThrottleKind::Suspended => (
            format!(
                "The guest on {subject} sent too many ethertypes, so the agent on {host} has set its link down."
            ),
            "Stop the program in the guest that sends them.".into(),
        ),
        ThrottleKind::NewSent | ThrottleKind::AllSent => (
            format!("What {subject} sends has caused too many upcalls on {host}. {limit}"),
            format!("{raise} Otherwise stop the scan in the guest."),
        ),
        ThrottleKind::UnmatchedReceived | ThrottleKind::NewReceived | ThrottleKind::Floods => (
            format!("What others send to {subject} has caused too many upcalls on {host}. {limit}"),
            format!("{raise} Otherwise find the sender, and block it."),
        ),
        ThrottleKind::Fragments | ThrottleKind::OutsideFragments => (
            format!(
                "Too many datagrams to or from {subject}, or its project, stayed unfinished on {host}. {limit} \
                 Large pings and datagrams may fail."
            ),
            format!("`ovs-appctl dpctl/ipf-get-status -m` on {host} shows who sends them."),
        ),
    };
    let remedy = format!("This lasts a minute, and starts again if the traffic goes on. {remedy}");
    Check::Throttled.warning(problem, remedy).about(port)
}

//! Flows that a switch has refused, and flows or ports that someone else has changed.

use std::collections::BTreeSet;

use deuteron_ofcontroller::operator::{Difference, Repairs};
use deuteron_protocol::{Attachment, BridgeReport, NodeReport};
use deuteron_topology::Node;
use jiff::{SignedDuration, Timestamp};

use super::survey::Survey;
use super::{Check, CloudState, Finding, quoted};

/// For how long a repair is worth a warning.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

pub fn check(Survey { cloud, .. }: &Survey) -> Vec<Finding> {
    let uncompiled = cloud.uncompiled.iter().map(|&record| {
        let problem = format!("Some flows of {} cannot be made, so it fails closed.", cloud.label(record));
        Check::RefusedFlows.error(problem, "The server's log has the reason.").about(record)
    });
    let reports = cloud.reports.all::<NodeReport>();
    let refused = reports.flat_map(|report| report.bridges.iter().flat_map(|it| refusals(cloud, report, it)));
    let reports = cloud.reports.all::<NodeReport>();
    let blocked = reports.flat_map(|report| report.bridges.iter().flat_map(|it| blocked(cloud, report, it)));
    uncompiled.chain(refused).chain(blocked).chain(drifted(cloud)).map(|it| it.losing_traffic(true)).collect()
}

fn refusals(cloud: &CloudState, report: &NodeReport, bridge: &BridgeReport) -> Vec<Finding> {
    let switch = cloud.switches.get(&(report.node(), bridge.role.clone()));
    let refusals = switch.into_iter().flat_map(|switch| &switch.refused).map(|(record, reason)| {
        let whose = record.map_or("a deleted record".into(), |record| cloud.label(record));
        let finding = Check::RefusedFlows.error(
            format!("{} on {} refused a flow of {whose}: {reason}.", bridge.name, report.host),
            "Read the log of ovs-vswitchd there. A full table needs a higher flow_limit, which \
             `ovs-vsctl list Flow_Table` shows.",
        );
        Finding { record: record.map(|record| record.uuid), ..finding.on(&report.host) }
    });
    refusals.collect()
}

fn blocked(cloud: &CloudState, report: &NodeReport, bridge: &BridgeReport) -> Vec<Finding> {
    let (host, switch) = (&report.host, cloud.switches.get(&(report.node(), bridge.role.clone())));
    let blocked = switch.into_iter().flat_map(|switch| &switch.ports).filter(|(_, state)| state.is_blocked);
    let findings = blocked.filter_map(|(&number, _)| {
        let port = bridge.ports.iter().find(|port| port.ofport == number)?;
        let guest = if let Attachment::Guest(guest) = port.attachment { Some(guest) } else { None };
        let whose = guest.map_or(bridge.name.clone(), |guest| cloud.label(guest));
        let problem =
            format!("The interface {} on {host} of {whose} is set to no-forward or no-receive.", port.name);
        let finding = ["forward", "receive"].into_iter().fold(
            Check::BlockedPort.error(problem, "Undo that."),
            |it, verb| {
                it.run_on(
                    host,
                    format!("ovs-ofctl -O OpenFlow15 -- mod-port {} {number} {verb}", quoted(&bridge.name)),
                )
            },
        );
        Some(Finding { record: guest.map(|guest| guest.uuid()), ..finding.on(host) })
    });
    findings.collect()
}

/// Leaves out the nodes that differ only because they lack flows, which another check reports.
fn drifted(cloud: &CloudState) -> Vec<Finding> {
    // Another server may have programmed what this one cannot read yet.
    if cloud.latest.is_none() {
        return Vec::new();
    }
    let (mut incomplete, mut changed) = (BTreeSet::new(), BTreeSet::new());
    for (&(node, _), switch) in &cloud.switches {
        incomplete.extend(switch.is_incomplete.then_some(node));
        changed.extend(switch.has_drifted.then_some(node));
    }
    let excused = BTreeSet::from_iter(incomplete.difference(&changed).map(|&node| cloud.host(node)));
    let differences = cloud.measured.iter().flat_map(|measured| &measured.differences);
    differences.filter(|it| !excused.contains(it.node.as_str())).filter_map(drift).collect()
}

/// A bridge that cannot be compared is named by another check.
fn drift(Difference { node, bridge, missing, unwanted, .. }: &Difference) -> Option<Finding> {
    let (missing, unwanted) = (missing.len(), unwanted.len());
    (missing + unwanted > 0).then(|| {
        let problem = format!(
            "Someone changed the flows of {bridge} on {node}: {missing} missing, {unwanted} unwanted."
        );
        let is_plain = quoted(node) == *node && !node.starts_with('-');
        let name = if is_plain { node.clone() } else { Node::id_of(node).to_string() };
        let remedy = format!(
            "See them with `deuteron ofctl diff {name}`, and stop whatever else writes to that bridge. \
             To repair it at once, run:"
        );
        Check::Drift.error(problem, remedy).on(node).run(format!("deuteron ofctl resync {name}"))
    })
}

pub fn repaired(repairs: &Repairs, now: Timestamp) -> Vec<Finding> {
    let recent = repairs.repairs.iter().filter(|repair| now.duration_since(repair.at) < RECENT);
    let bridges: BTreeSet<_> = recent.map(|repair| (&repair.found.node, &repair.found.bridge)).collect();
    let warning = |(node, bridge): (&String, _)| {
        let problem =
            format!("Someone changed the flows of {bridge} on {node} a short while ago. That was repaired.");
        let remedy = "See what with `deuteron ofctl repairs`, and stop whatever else writes to that bridge.";
        Check::Repaired.warning(problem, remedy).on(node)
    };
    bridges.into_iter().map(warning).collect()
}

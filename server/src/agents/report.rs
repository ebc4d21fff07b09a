//! Checks an agent's report, and keeps the node's record in step with it.

use std::collections::HashSet;

use deuteron_protocol::NodeReport;
use deuteron_topology::{Meta, Node, NodeFacts};

use crate::error::{ApiError, Result};
use crate::plugins::ml2;
use crate::presence::taken;
use crate::resource::parse::is_name;
use crate::resource::{Input, Transaction};

const MAX_BRIDGES: usize = 256;
/// Higher OpenFlow port numbers name the switch's special ports.
const MAX_OFPORT: u32 = 0xfeff;

pub(super) fn validate(report: &NodeReport) -> Result<(), String> {
    let NodeReport { host, facts, bridges, .. } = report;
    let ports = || bridges.iter().flat_map(|bridge| &bridge.ports);
    let mut names = [host, &facts.integration_bridge, &facts.availability_zone]
        .into_iter()
        .chain(facts.bridge_mappings.iter().flat_map(|(physnet, bridge)| [physnet, bridge]))
        .chain(facts.capabilities.bandwidths.keys())
        .chain(&facts.capabilities.hypervisor)
        .chain(bridges.iter().map(|bridge| &bridge.name));
    let roles: HashSet<_> = bridges.iter().map(|bridge| &bridge.role).collect();
    let datapath_ids: HashSet<_> = bridges.iter().map(|bridge| bridge.datapath_id).collect();

    if !names.all(|name| is_name(name)) {
        Err("the names of hosts, zones, bridges and physical networks must be 1 to 255 bytes on one line"
            .into())
    } else if bridges.len().max(facts.bridge_mappings.len()).max(facts.capabilities.bandwidths.len())
        > MAX_BRIDGES
    {
        Err(format!("a node can have at most {MAX_BRIDGES} bridges"))
    } else if roles.len().min(datapath_ids.len()) < bridges.len() {
        Err("two bridges have the same role or the same datapath id".into())
    } else if let Some(address) =
        facts.local_ip.filter(|address| address.is_unspecified() || address.is_multicast())
    {
        Err(format!("{address} cannot be the end of a tunnel; set local_ip to an address of the node"))
    } else if let Some(port) = ports().find(|port| !(1..=MAX_OFPORT).contains(&port.ofport)) {
        Err(format!("{} is no usable OpenFlow port number", port.ofport))
    } else {
        Ok(())
    }
}

/// The inner error is the reason to refuse the agent.
pub(crate) fn store(
    tx: &mut Transaction,
    host: String,
    facts: NodeFacts,
) -> Result<Result<(), String>, ApiError> {
    let id = Node::id_of(&host);
    if let Some(address) = facts.local_ip
        && let Some(other) =
            tx.model().all::<Node>().find(|node| node.id != id && node.facts.local_ip == Some(address))
    {
        return Ok(Err(taken(format_args!("tunnel address {address}"), other.host())));
    }
    if tx.model().get(id).is_some() {
        tx.change(id, |node| node.facts = facts)?;
        ml2::retry_failed_bindings(tx, id)?;
    } else {
        let (meta, key) = (Meta { name: host, ..Meta::default() }, tx.free_key::<Node>()?);
        tx.insert(
            Node {
                id,
                meta,
                key,
                admin_state_up: true,
                is_draining: false,
                copied: Default::default(),
                is_down: false,
                dead_physnets: Default::default(),
                facts,
                failed: Default::default(),
            },
            &Input::default(),
        )?;
    }
    crate::plugins::agents::provide(tx, id).map(Ok)
}

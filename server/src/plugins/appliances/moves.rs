//! Moving an appliance to another node: at once, or by a handover in which both instances run.

use std::mem;

use deuteron_topology::{
    Appliance, Handover, HandoverProgress, HandoverStep, Id, IpAllocation, Node, Port, PortStatus,
};

use super::{add_port, delete_port};
use crate::ApiError;
use crate::resource::{Result, Transaction};

fn stored(tx: &Transaction, id: Id<Appliance>) -> Result<Appliance> {
    tx.model().get(id).cloned().ok_or_else(|| ApiError::internal(format_args!("there is no appliance {id}")))
}

/// Its traffic stops until it runs on that node.
pub(crate) fn relocate(tx: &mut Transaction, id: Id<Appliance>, node: Id<Node>) -> Result<()> {
    end_handover(tx, id)?;
    let (Appliance { owner, program, port, .. }, host) = (stored(tx, id)?, tx.get(node)?.host().to_owned());
    tracing::info!(%owner, host, "placing {}", program.name);
    tx.change(port, |port| port.binding.host = host)?;
    tx.put(Appliance { problem: None, uses_low_ports: false, failed_successor: None, ..stored(tx, id)? })
}

/// Starts a second instance on the best of the nodes, if it can.
pub(crate) fn hand_over(tx: &mut Transaction, id: Id<Appliance>, nodes: &[Id<Node>]) -> Result<()> {
    let appliance = stored(tx, id)?;
    let Some(&node) = nodes.iter().min_by_key(|&&it| Some(it) == appliance.failed_successor) else {
        return Ok(());
    };
    let (node, old) = (tx.get(node)?, tx.get(appliance.port)?.clone());
    let both = [Some(node), old.node().and_then(|node| tx.model().get(node))];
    // A successor might have the same problem, and so never take over.
    if appliance.problem.is_some() || !both.iter().flatten().all(|it| it.facts.capabilities.takes_handovers) {
        return relocate(tx, id, node.id);
    }
    let host = node.host().to_owned();
    tracing::info!(owner = %appliance.owner, host, "starting a second {}", appliance.program.name);
    let further = Vec::from_iter(old.security.address_pairs.iter().map(|pair| pair.prefix));
    let port = add_port(tx, &old.device_owner, (old.network, &[]), &further)?;
    tx.put(Appliance { handover: Some(Handover::new(port, HandoverStep::Starting)), ..appliance })?;
    tx.change(port, |port| {
        port.attached.set(Some(id));
        port.binding.host = host;
    })
}

/// The second instance takes the fixed IPs and the new traffic, and the first becomes the second.
pub(crate) fn switch_over(tx: &mut Transaction, id: Id<Appliance>) -> Result<()> {
    let appliance = stored(tx, id)?;
    let Some((old, new)) = appliance.old_and_new_port() else { return Ok(()) };
    let mut addresses = (Vec::new(), IpAllocation::None);
    for port in [old, new] {
        tx.change(port, |port: &mut Port| {
            mem::swap(&mut port.fixed_ips, &mut addresses.0);
            mem::swap(&mut port.ip_allocation, &mut addresses.1);
        })?;
    }
    let (handover, uses_low_ports) =
        (Some(Handover::new(old, HandoverStep::Finishing)), appliance.uses_low_ports_at(new));
    tx.put(Appliance {
        port: new,
        problem: None,
        handover,
        uses_low_ports,
        failed_successor: None,
        ..appliance
    })
}

/// Removes the second instance, if there is one.
pub(crate) fn end_handover(tx: &mut Transaction, id: Id<Appliance>) -> Result<()> {
    let mut appliance = stored(tx, id)?;
    let Some(second) = appliance.handover.take() else { return Ok(()) };
    let (port, name) = (tx.get(second.port)?, appliance.program.name);
    tracing::info!(owner = %appliance.owner, host = port.binding.host, ?second.progress, "removing the second {name}");
    if second.step == HandoverStep::Starting {
        appliance.failed_successor = port.node();
        let has_run =
            port.status == PortStatus::Active && !matches!(second.progress, HandoverProgress::Failed(_));
        appliance.lost_successors += u32::from(has_run);
    }
    tx.put(appliance)?;
    delete_port(tx, second.port)
}

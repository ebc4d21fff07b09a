//! Moving an appliance to another node: at once, or by a handover in which both instances run.

use std::mem;

use deuteron_topology::{Appliance, Handover, HandoverStep, Id, Node, Port};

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
    tx.put(Appliance { problem: None, uses_low_ports: false, ..stored(tx, id)? })
}

/// Starts a second instance on that node, if it can.
pub(crate) fn hand_over(tx: &mut Transaction, id: Id<Appliance>, node: Id<Node>) -> Result<()> {
    let (appliance, node) = (stored(tx, id)?, tx.get(node)?);
    // A successor might have the same problem, and so never take over.
    if appliance.problem.is_some() || !node.facts.capabilities.takes_handovers {
        return relocate(tx, id, node.id);
    }
    let (host, old) = (node.host().to_owned(), tx.get(appliance.port)?.clone());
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
    let mut addresses = Vec::new();
    for port in [old, new] {
        tx.change(port, |port: &mut Port| mem::swap(&mut port.fixed_ips, &mut addresses))?;
    }
    let (handover, uses_low_ports) =
        (Some(Handover::new(old, HandoverStep::Finishing)), appliance.uses_low_ports_at(new));
    tx.put(Appliance { port: new, problem: None, handover, uses_low_ports, ..appliance })
}

/// Removes the second instance, if there is one.
pub(crate) fn end_handover(tx: &mut Transaction, id: Id<Appliance>) -> Result<()> {
    let Appliance { owner, program, handover: Some(second), .. } = stored(tx, id)? else { return Ok(()) };
    let host = &tx.get(second.port)?.binding.host;
    tracing::info!(%owner, host, progress = ?second.progress, "removing the second {}", program.name);
    tx.put(Appliance { handover: None, ..stored(tx, id)? })?;
    delete_port(tx, second.port)
}

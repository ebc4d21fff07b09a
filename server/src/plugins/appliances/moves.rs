//! Moving an appliance to another node: at once, or by a handover in which both instances run.

use std::mem;

use deuteron_topology::{Appliance, Handover, HandoverStep, Id, Node, Port};

use super::{add_port, delete_port, job_of};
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
    tx.put(Appliance { problem: None, ..stored(tx, id)? })
}

/// Starts a second instance on that node, if it can.
pub(crate) fn hand_over(tx: &mut Transaction, id: Id<Appliance>, node: Id<Node>) -> Result<()> {
    // A successor might fail in the same way, and so never take over.
    if stored(tx, id)?.problem.is_some() {
        return relocate(tx, id, node);
    }
    // A tenant's full subnet must not tie an appliance to its node.
    tx.attempt(|tx| add_successor(tx, id, node)).or_else(|error| {
        tracing::warn!(appliance = %id, "moving an appliance without a handover: {error}");
        relocate(tx, id, node)
    })
}

fn add_successor(tx: &mut Transaction, id: Id<Appliance>, node: Id<Node>) -> Result<()> {
    let (Appliance { owner, program, port, .. }, host) = (stored(tx, id)?, tx.get(node)?.host().to_owned());
    let (job, old) = (*job_of(tx.hooks(), program)?, tx.get(port)?);
    let subnets =
        Vec::from_iter(old.fixed_ips.iter().map(|ip| ip.subnet_id).filter(|_| !job.shares_addresses));
    let further = Vec::from_iter(old.security.address_pairs.iter().map(|pair| pair.prefix));
    let port = add_port(tx, &job, (old.network, &subnets), &further)?;
    tx.put(Appliance { handover: Some(Handover::new(port, HandoverStep::Starting)), ..stored(tx, id)? })?;
    tx.change(port, |port| {
        port.attached.set(Some(id));
        port.binding.host = host.clone();
    })?;
    tracing::info!(%owner, host, "starting a second {}", program.name);
    Ok(())
}

/// The second instance takes the new traffic, and the first becomes the second.
pub(crate) fn switch_over(tx: &mut Transaction, id: Id<Appliance>) -> Result<()> {
    let appliance = stored(tx, id)?;
    let Some((old, new)) = appliance.old_and_new_port() else { return Ok(()) };
    if job_of(tx.hooks(), appliance.program)?.shares_addresses {
        let mut addresses = Vec::new();
        for port in [old, new] {
            tx.change(port, |port: &mut Port| mem::swap(&mut port.fixed_ips, &mut addresses))?;
        }
    }
    let handover = Some(Handover::new(old, HandoverStep::Finishing));
    tx.put(Appliance { port: new, problem: None, handover, ..stored(tx, id)? })
}

/// Removes the second instance, if there is one.
pub(crate) fn end_handover(tx: &mut Transaction, id: Id<Appliance>) -> Result<()> {
    let Appliance { owner, program, handover: Some(second), .. } = stored(tx, id)? else { return Ok(()) };
    let host = &tx.get(second.port)?.binding.host;
    tracing::info!(%owner, host, progress = ?second.progress, "removing the second {}", program.name);
    tx.put(Appliance { handover: None, ..stored(tx, id)? })?;
    delete_port(tx, second.port)
}

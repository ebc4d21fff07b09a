//! Which ports can be mirrored, and which can receive copies.

use deuteron_topology::features::port_mirroring::{TapFlow, TapMirror, TapService};
use deuteron_topology::{Appliance, Id, Port, PortRole};

use crate::ApiError;
use crate::resource::{Registry, Result, Transaction};

/// Tap flows and tap mirrors together. Each multiplies the work that the port's traffic causes on its node.
const MAX_COPIES: usize = 4;

pub fn register(registry: &mut Registry) {
    registry.extend::<Port>().before_update(|tx, old, new, _| {
        let model = tx.model();
        let is_used = || {
            model.referrers::<TapService>(old.id).next().is_some()
                || model.referrers::<TapFlow>(old.id).next().is_some()
                || model.referrers::<TapMirror>(old.id).next().is_some()
        };
        if new.role() != PortRole::Guest && is_used() {
            let message = format_args!(
                "Port {} is in use, and must remain a guest's port. Delete any tap service, tap flow or tap mirror \
                 that you have on it, or ask an admin.",
                old.id
            );
            return Err(ApiError::conflict("PortInUse", message));
        }
        Ok(())
    });
}

/// A guest's port that the caller owns. A network's owner can see other projects' ports, but not their traffic.
pub fn guest_port<'t>(tx: &'t Transaction, id: Id<Port>) -> Result<&'t Port> {
    let port = tx.find(id)?;
    tx.caller().require_owner(port, "use it for mirroring")?;
    if port.role() != PortRole::Guest || port.attached.get::<Appliance>().is_some() {
        let message = format_args!("Port {id} is a {}. Only a guest's port can be used.", port.device_owner);
        return Err(ApiError::conflict("PortInUse", message));
    }
    Ok(port)
}

pub fn require_project(port: &Port, project_id: &str) -> Result<()> {
    let (id, owner) = (port.id, &port.meta.project_id);
    let foreign = || {
        ApiError::forbidden(format_args!(
            "Port {id} belongs to project {owner}. Give that as the project_id."
        ))
    };
    (owner == project_id).then_some(()).ok_or_else(foreign)
}

pub fn require_room_for_a_copy(tx: &Transaction, port: &Port) -> Result<()> {
    let model = tx.model();
    if model.referrers::<TapFlow>(port.id).count() + model.referrers::<TapMirror>(port.id).count()
        >= MAX_COPIES
    {
        let message =
            format_args!("A port can have {MAX_COPIES} tap flows and tap mirrors. Delete one first.");
        return Err(ApiError::conflict("OverQuota", message));
    }
    Ok(())
}

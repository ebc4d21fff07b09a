//! Guests that cannot be reached.

use deuteron_topology::{Appliance, Port, PortStatus};

use super::{ASK_AN_OPERATOR, Estate, NOT_INSTALLED};
use crate::doctor::{Check, Finding};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Unbound,
    CutOff,
    /// Its switch may well forward, but says nothing, so the port's status is old.
    Silent,
    NotInstalled,
    Down,
}

/// A port that no guest has asked for is down by right, and so is a disabled one.
pub(super) fn fault(estate: &Estate, port: &Port) -> Option<Fault> {
    let network = estate.model.get(port.network).filter(|it| it.admin_state_up && port.admin_state_up)?;
    if port.role().is_distributed() || port.attached.get::<Appliance>().is_some() {
        return None;
    }
    let Some(node) = port.node().and_then(|node| estate.model.get(node)) else {
        return (!port.binding.host.is_empty()).then_some(Fault::Unbound);
    };
    let is_silent = estate.silent.contains(&node.id);
    match port.status {
        _ if network.is_lost_on(node) || (node.is_down && is_silent) => Some(Fault::CutOff),
        _ if is_silent => Some(Fault::Silent),
        PortStatus::Error => Some(Fault::NotInstalled),
        PortStatus::Down => Some(Fault::Down),
        PortStatus::Active => None,
    }
}

pub(super) fn check(estate: &Estate, port: &Port) -> Option<Finding> {
    let (fault, name) = (fault(estate, port)?, estate.name(port.id)?);
    let finding = match fault {
        Fault::Unbound => Check::feature("not-bound")
            .error(format!("The {name} failed to bind, so it carries no traffic."), ASK_AN_OPERATOR),
        Fault::CutOff => Check::feature("unreachable")
            .error(format!("The {name} is cut off from its network."), ASK_AN_OPERATOR),
        Fault::Silent => estate.not_known(port.id)?,
        Fault::NotInstalled => NOT_INSTALLED
            .error(format!("The {name} could not be set up, so it carries no traffic."), ASK_AN_OPERATOR),
        Fault::Down => Check::feature("down").warning(
            format!("The {name} is bound, but down."),
            "That is normal while its guest is off. Otherwise restart the guest.",
        ),
    };
    Some(finding.about(port.id))
}

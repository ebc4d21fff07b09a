//! Guests that cannot be reached.

use deuteron_protocol::health::LinkState;
use deuteron_topology::{Appliance, Port, PortStatus};

use super::{ASK_AN_OPERATOR, Estate, NOT_INSTALLED, UNREACHABLE};
use crate::doctor::{Check, Finding};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Unbound,
    CutOff,
    /// Its switch may well forward, but says nothing, so the port's status is old.
    Silent,
    NotInstalled,
    Down,
    Unread,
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
    let interfaces = estate.signs.measured.get(&node.id).into_iter().flat_map(|health| &health.interfaces);
    let mut states = interfaces.filter(|it| it.port == port.interface()).map(|it| it.state);
    match port.status {
        _ if estate.has_lost(node, network) => Some(Fault::CutOff),
        _ if estate.signs.silent.contains(&node.id) => Some(Fault::Silent),
        PortStatus::Error => Some(Fault::NotInstalled),
        PortStatus::Down => Some(Fault::Down),
        PortStatus::Active => states.find_map(|state| match state {
            LinkState::Unread => Some(Fault::Unread),
            _ => state.carries_nothing().then_some(Fault::Down),
        }),
    }
}

pub(super) fn check(estate: &Estate, port: &Port) -> Option<Finding> {
    let (fault, name) = (fault(estate, port)?, estate.name(port.id)?);
    let finding = match fault {
        Fault::Unbound => Check::feature("not-bound")
            .error(format!("The {name} failed to bind, so it carries no traffic."), ASK_AN_OPERATOR),
        Fault::CutOff => {
            UNREACHABLE.error(format!("The {name} is cut off from its network."), ASK_AN_OPERATOR)
        }
        Fault::Silent => estate.not_known(port.id)?,
        Fault::NotInstalled => NOT_INSTALLED
            .error(format!("The {name} could not be set up, so it carries no traffic."), ASK_AN_OPERATOR),
        Fault::Down => Check::feature("down").warning(
            format!("The {name} is bound, but down."),
            "That is normal while its guest is off. Otherwise restart the guest.",
        ),
        Fault::Unread => Check::feature("unread").warning(
            format!("The guest on {name} takes none of its packets."),
            "That is normal while the guest is paused. Otherwise look at its console.",
        ),
    };
    Some(finding.about(port.id))
}

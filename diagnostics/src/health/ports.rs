//! Guests that cannot be reached.

use deuteron_protocol::health::LinkState;
use deuteron_topology::{Appliance, Network, Port, PortStatus};

use super::{ASK_AN_OPERATOR, Estate, NOT_INSTALLED, UNREACHABLE, hindrances};
use crate::doctor::{Check, Finding, Severity};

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

/// The network of a port that should carry a guest's traffic. A disabled one is down by right.
fn network_in_use<'a>(estate: &Estate<'a>, port: &Port) -> Option<&'a Network> {
    let is_for_guest = !port.role().is_distributed() && port.attached.get::<Appliance>().is_none();
    estate.model.get(port.network).filter(|it| is_for_guest && it.admin_state_up && port.admin_state_up)
}

/// A port that no guest has asked for is down by right.
pub(super) fn fault(estate: &Estate, port: &Port) -> Option<Fault> {
    let network = network_in_use(estate, port)?;
    let Some(node) = port.node().and_then(|node| estate.model.get(node)) else {
        return (!port.binding.host.is_empty()).then_some(Fault::Unbound);
    };
    let interfaces = estate.signs.measured(node.id).into_iter().flat_map(|health| &health.interfaces);
    let mut states = interfaces.filter(|it| it.port == port.interface()).map(|it| it.state);
    match port.status {
        _ if estate.has_lost(node, network) => Some(Fault::CutOff),
        _ if estate.signs.is_silent(node.id) => Some(Fault::Silent),
        PortStatus::Error => Some(Fault::NotInstalled),
        PortStatus::Down => Some(Fault::Down),
        PortStatus::Active => states.find_map(|state| match state {
            LinkState::Unread => Some(Fault::Unread),
            _ => state.carries_nothing().then_some(Fault::Down),
        }),
    }
}

pub(super) fn check(estate: &Estate, port: &Port) -> Option<Finding> {
    let finding = match fault(estate, port) {
        // A suspension sets the link down.
        Some(Fault::Down) => {
            (port.node().and_then(|node| hindrances::throttled(estate, node, port.id.into(), port.id)))
                .or_else(|| describe(estate, port, Fault::Down))
        }
        Some(fault) => describe(estate, port, fault),
        None => hindered(estate, port),
    };
    Some(finding?.about(port.id))
}

fn hindered(estate: &Estate, port: &Port) -> Option<Finding> {
    let (network, node) = (network_in_use(estate, port)?, port.node()?);
    let found = [
        estate.without_upstream(port.id, network),
        hindrances::on(estate, node, port.id.into(), Some(port.id)),
        hindrances::unserved(estate, node, port),
    ];
    found.into_iter().flatten().min_by_key(|it| it.severity != Severity::Error)
}

fn describe(estate: &Estate, port: &Port, fault: Fault) -> Option<Finding> {
    let name = estate.name(port.id)?;
    Some(match fault {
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
    })
}

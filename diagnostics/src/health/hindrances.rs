//! What hinders a record on a node that forwards. The worst is told.

use deuteron_protocol::{NodeReport, ThrottleKind};
use deuteron_topology::{Id, Node, Port, RecordRef};

use super::{ASK_AN_OPERATOR, Estate};
use crate::doctor::{Check, Finding};

const NO_ROOM: Check = Check::feature("no-new-connections");

/// `port` is the one by which the record is throttled.
pub(super) fn on(
    estate: &Estate,
    node: Id<Node>,
    record: RecordRef,
    port: Option<Id<Port>>,
) -> Option<Finding> {
    let Some(health) = estate.signs.measured(node).filter(|health| !health.lacks_switch()) else {
        let problem =
            format!("The cloud cannot check {} now, so whether it works is not known.", estate.name(record)?);
        return Some(Check::feature("not-checked").warning(problem, ASK_AN_OPERATOR));
    };
    if health.conntrack.as_ref().is_some_and(|table| table.is_full) {
        let name = estate.name(record)?;
        let problem = format!("New connections of {name} may fail, because the cloud can track no more.");
        return Some(NO_ROOM.error(problem, ASK_AN_OPERATOR));
    }
    full_share(estate, node, record).or_else(|| throttled(estate, node, record, port?))
}

pub(super) fn full_share(estate: &Estate, node: Id<Node>, record: RecordRef) -> Option<Finding> {
    let mut slots = report(estate, node)?.full_slots.iter();
    slots.find(|&&slot| estate.model.holder(Node::slots(node).claim(slot)) == Some(record))?;
    let problem =
        format!("New connections of {} fail, because it has no room for more.", estate.name(record)?);
    Some(NO_ROOM.warning(problem, "Close some connections, or ask the cloud's operators for a larger share."))
}

pub(super) fn throttled(
    estate: &Estate,
    node: Id<Node>,
    record: RecordRef,
    port: Id<Port>,
) -> Option<Finding> {
    let throttles = report(estate, node)?.throttles.iter().filter(|it| it.port == port);
    let kind = throttles.map(|it| it.metered).max_by_key(|&kind| kind == ThrottleKind::Suspended)?;
    let name = estate.name(record)?;
    let problem = match kind {
        ThrottleKind::Suspended => {
            format!("The {name} is suspended, because its guest sent too many kinds of frame.")
        }
        ThrottleKind::NewSent | ThrottleKind::AllSent => {
            format!("The {name} is throttled, because it sent too many different packets.")
        }
        ThrottleKind::UnmatchedReceived | ThrottleKind::NewReceived | ThrottleKind::Floods => {
            format!("Traffic to {name} is throttled, because too many different packets came.")
        }
        ThrottleKind::Fragments | ThrottleKind::OutsideFragments => {
            format!("The fragments of {name} are throttled, so large pings and datagrams may fail.")
        }
    };
    let remedy = "This ends a minute after that traffic does. If it is honest, tell the cloud's operators.";
    Some(Check::Throttled.warning(problem, remedy))
}

/// For a guest's port.
pub(super) fn unserved(estate: &Estate, node: Id<Node>, port: &Port) -> Option<Finding> {
    let health = estate.signs.measured(node)?;
    let (check, lacks) = match (&health.services, &health.metadata) {
        (Some(_), _) => (Check::NoServices, "DHCP, DNS, metadata or IPv6 router advertisements"),
        (None, Some(_)) => (Check::Metadata, "metadata"),
        (None, None) => return None,
    };
    let problem = format!("The guest on {} gets no {lacks} from the cloud.", estate.name(port.id)?);
    Some(check.error(problem, ASK_AN_OPERATOR))
}

/// A report outlives what it tells of, once its agent is away or cannot see the switch.
fn report<'a>(estate: &Estate<'a>, node: Id<Node>) -> Option<&'a NodeReport> {
    estate.signs.measured(node).filter(|health| !health.lacks_switch())?;
    estate.signs.contact.reports.get(NodeReport::id_of(node))
}

//! The events that a write causes for Nova. They follow from the write's net effect, whatever caused it.

use std::collections::BTreeSet;

use deuteron_topology::{FloatingIp, Id, Model, Port, PortStatus};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// As it is stored, and as Nova takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Event {
    pub name: Name,
    pub server_uuid: Uuid,
    pub tag: Id<Port>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Name {
    #[serde(rename = "network-vif-plugged")]
    Plugged,
    #[serde(rename = "network-vif-unplugged")]
    Unplugged,
    #[serde(rename = "network-changed")]
    Changed,
    #[serde(rename = "network-vif-deleted")]
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Completed,
    Failed,
}

impl Event {
    /// Nothing for a port that is not a Nova server's.
    fn about(port: &Port, name: Name, status: Option<Outcome>) -> Option<Self> {
        let server_uuid =
            port.device_id.parse().ok().filter(|_| port.device_owner.starts_with("compute:"))?;
        Some(Self { name, server_uuid, tag: port.id, status })
    }

    pub fn is_of_status(&self) -> bool {
        matches!(self.name, Name::Plugged | Name::Unplugged)
    }
}

pub(super) fn between(before: &Model, after: &Model) -> Vec<Event> {
    let (mut events, mut changed) = (Vec::new(), BTreeSet::new());
    for change in after.changes_since(before) {
        if let Some(id) = change.record.id::<Port>() {
            match (before.get(id), after.get(id)) {
                (Some(old), Some(new)) => {
                    changed.extend(data_differs(old, new).then_some(id));
                    events.extend(of_status(old, new).into_iter().chain(of_destination(old, new)));
                }
                (Some(old), None) => events.extend(Event::about(old, Name::Deleted, None)),
                (None, _) => {}
            }
        } else if let Some(id) = change.record.id::<FloatingIp>() {
            let [old, new] = [before, after].map(|model| model.get(id).and_then(|floating| floating.target));
            if old != new {
                changed.extend(old.into_iter().chain(new).map(|target| target.port));
            }
        }
    }
    let changed = changed.into_iter().filter_map(|id| Event::about(after.get(id)?, Name::Changed, None));
    changed.chain(events).collect()
}

fn of_status(old: &Port, new: &Port) -> Option<Event> {
    use PortStatus::{Active, Down, Error};
    // A port that works with no interface on record has just followed its guest to another node.
    let is_replugged =
        new.ofport.is_some() && new.ofport != old.ofport && (old.ofport.is_some() || old.status == Down);
    let (name, outcome) = match (old.status, new.status) {
        (Down | Error, Active) => (Name::Plugged, Outcome::Completed),
        (Down, Error) => (Name::Plugged, Outcome::Failed),
        (_, Error) if is_replugged => (Name::Plugged, Outcome::Failed),
        // Nova waits for any port that is enabled, even on a network that is not.
        _ if is_replugged && new.admin_state_up => (Name::Plugged, Outcome::Completed),
        (Active, Down) => (Name::Unplugged, Outcome::Completed),
        _ => return None,
    };
    Event::about(new, name, Some(outcome))
}

/// Nova waits for this before it moves a guest, though the port's status stays as it is.
fn of_destination(old: &Port, new: &Port) -> Option<Event> {
    fn programmed(port: &Port) -> impl Iterator<Item = &str> {
        let ready = port.inactive_bindings.iter().filter(|inactive| inactive.is_programmed);
        ready.map(|inactive| inactive.binding.host.as_str())
    }
    programmed(new).find(|&host| programmed(old).all(|earlier| earlier != host))?;
    Event::about(new, Name::Plugged, Some(Outcome::Completed))
}

/// Each such event makes Nova read the port back, so what only the server keeps up is left out.
fn data_differs(old: &Port, new: &Port) -> bool {
    let mut same = Port { status: old.status, ofport: old.ofport, meta: old.meta.clone(), ..new.clone() };
    (same.meta.name, same.meta.description) = (new.meta.name.clone(), new.meta.description.clone());
    (same.inactive_bindings, same.has_moved) = (old.inactive_bindings.clone(), old.has_moved);
    same != *old
}

//! Which OpenFlow port leads where, as far as a node's agent and its switch agree.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use deuteron_protocol::{Attachment, Bridge, BridgeReport, NodeReport, Throttle};
use deuteron_topology::{FastMap, Id, Node, Port};

/// OpenFlow cuts a port's name to this many bytes.
const NAME_BYTES: usize = 15;

/// One bridge of one node.
pub type BridgeId = (Id<Node>, Bridge);

/// A switch's own list of its ports, by number.
pub type PortStates = BTreeMap<u32, PortState>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortState {
    pub name: String,
    /// For a tunnel with BFD: whether the peer answers.
    pub is_live: bool,
    /// Someone has set no-forward or no-receive on it.
    pub is_blocked: bool,
}

/// The tunnel addresses that a node watches by BFD, each with whether it answers. `states` are br-tun's ports.
pub fn peer_states(report: &NodeReport, states: &PortStates) -> impl Iterator<Item = (IpAddr, bool)> {
    let br_tun = report.bridges.iter().filter(|bridge| bridge.role == Bridge::Tunnel);
    br_tun.flat_map(|bridge| &bridge.ports).filter_map(|port| match port.attachment {
        Attachment::Peer { address, .. } => Some((address, states.get(&port.ofport)?.is_live)),
        _ => None,
    })
}

/// The OpenFlow port numbers of one bridge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortMap {
    guests: BTreeMap<Id<Port>, u32>,
    /// The ports that belong to no guest, such as patch and tunnel ports.
    bridge_ports: BTreeMap<Attachment, u32>,
    throttles: BTreeMap<Id<Port>, Vec<Throttle>>,
}

impl PortMap {
    /// Port numbers get reused, so a port counts only while the switch gives its number the same name.
    pub fn agreed(report: &BridgeReport, switch: &PortStates) -> Self {
        let mut map = Self::default();
        for port in &report.ports {
            let name = &port.name.as_bytes()[..port.name.len().min(NAME_BYTES)];
            if switch.get(&port.ofport).is_none_or(|state| state.name.as_bytes() != name) {
                continue;
            }
            let ofport = match port.attachment {
                Attachment::Guest(id) => map.guests.entry(id).or_default(),
                ref other => map.bridge_ports.entry(other.clone()).or_default(),
            };
            // Of two live interfaces for one port, the one with the higher number is usually the newer.
            *ofport = port.ofport.max(*ofport);
        }
        map
    }

    /// Adds a node's throttles, if this is the bridge that has its guests and gateways.
    pub fn throttled(mut self, bridge: &Bridge, throttles: &[Throttle]) -> Self {
        for &throttle in throttles.iter().filter(|_| *bridge == Bridge::Integration) {
            self.throttles.entry(throttle.port).or_default().push(throttle);
        }
        self
    }

    /// May list a port more than once.
    fn guests_differing_from(&self, other: &Self) -> Vec<Id<Port>> {
        [differing(&self.guests, &other.guests), differing(&self.throttles, &other.throttles)].concat()
    }
}

/// All that a port map says of one guest.
#[derive(Clone, Default)]
pub(crate) struct GuestPort {
    pub ofport: Option<u32>,
    throttles: Option<Vec<Throttle>>,
}

/// A guest's interface has come, gone or changed.
#[derive(Clone)]
pub(crate) struct GuestChange {
    pub bridge: BridgeId,
    pub port: Id<Port>,
    pub guest: GuestPort,
}

/// The ports that differ between two maps of a bridge.
pub(crate) struct ChangedPorts {
    pub guests: Vec<Id<Port>>,
    pub bridge_ports: Vec<Attachment>,
}

/// The port maps of all bridges.
#[derive(Clone, Debug, Default)]
pub struct PortMaps(FastMap<Id<Node>, Arc<BTreeMap<Bridge, PortMap>>>);

impl PortMaps {
    pub fn bridge(&self, node: Id<Node>, bridge: &Bridge) -> Option<&PortMap> {
        self.0.get(&node)?.get(bridge)
    }

    /// The number of a guest's interface on br-int.
    pub fn ofport(&self, node: Id<Node>, port: Id<Port>) -> Option<u32> {
        self.bridge(node, &Bridge::Integration)?.guests.get(&port).copied()
    }

    pub fn throttles(&self, node: Id<Node>, port: Id<Port>) -> &[Throttle] {
        self.bridge(node, &Bridge::Integration)
            .and_then(|it| it.throttles.get(&port))
            .map_or(&[], Vec::as_slice)
    }

    pub fn bridge_port(&self, node: Id<Node>, bridge: &Bridge, attachment: &Attachment) -> Option<u32> {
        self.bridge(node, bridge)?.bridge_ports.get(attachment).copied()
    }

    pub fn bridge_ports(
        &self,
        node: Id<Node>,
        bridge: &Bridge,
    ) -> impl Iterator<Item = (&Attachment, u32)> + use<'_> {
        let ports = self.bridge(node, bridge).into_iter().flat_map(|map| &map.bridge_ports);
        ports.map(|(attachment, &ofport)| (attachment, ofport))
    }

    pub(crate) fn set(&mut self, node: Id<Node>, bridge: Bridge, new: PortMap) -> ChangedPorts {
        let old = Arc::make_mut(self.0.entry(node).or_default()).entry(bridge).or_default();
        let (guests, bridge_ports) =
            (old.guests_differing_from(&new), differing(&old.bridge_ports, &new.bridge_ports));
        *old = new;
        ChangedPorts { guests, bridge_ports }
    }

    /// Returns what it replaces, or `None` if the bridge is not known.
    pub(crate) fn set_guest(
        &mut self,
        GuestChange { bridge, port, guest }: &GuestChange,
    ) -> Option<GuestPort> {
        let map = Arc::make_mut(self.0.get_mut(&bridge.0)?).get_mut(&bridge.1)?;
        let ofport = replace(&mut map.guests, *port, guest.ofport);
        Some(GuestPort { ofport, throttles: replace(&mut map.throttles, *port, guest.throttles.clone()) })
    }

    /// The changes that bring the bridge's guests to `new`. There are none for a bridge that is not known.
    pub(crate) fn guest_changes(&self, bridge: &BridgeId, new: &PortMap) -> Vec<GuestChange> {
        let Some(old) = self.bridge(bridge.0, &bridge.1) else { return Vec::new() };
        let change = |port: Id<Port>| {
            let (ofport, throttles) = (new.guests.get(&port).copied(), new.throttles.get(&port).cloned());
            GuestChange { bridge: bridge.clone(), port, guest: GuestPort { ofport, throttles } }
        };
        BTreeSet::from_iter(old.guests_differing_from(new)).into_iter().map(change).collect()
    }

    /// Whether no other guest has the number that the change gives out.
    pub(crate) fn is_ofport_free(&self, GuestChange { bridge, port, guest }: &GuestChange) -> bool {
        let mut guests = self.bridge(bridge.0, &bridge.1).into_iter().flat_map(|map| &map.guests);
        guests.all(|(other, &number)| other == port || Some(number) != guest.ofport)
    }

    /// The bridge's map with the bridge ports of `new`. `None` if it is not known, or a guest has one of their numbers.
    pub(crate) fn with_bridge_ports_of(&self, (node, bridge): &BridgeId, new: &PortMap) -> Option<PortMap> {
        let old = self.bridge(*node, bridge)?;
        let is_free = |number| old.guests.values().all(|guest| guest != number);
        new.bridge_ports
            .values()
            .all(is_free)
            .then(|| PortMap { bridge_ports: new.bridge_ports.clone(), ..old.clone() })
    }

    pub(crate) fn has_bridge_ports_of(&self, (node, bridge): &BridgeId, new: &PortMap) -> bool {
        self.bridge(*node, bridge).is_some_and(|old| old.bridge_ports == new.bridge_ports)
    }

    /// Whether its bridge ports and each of its guests can be brought to `new` in any order.
    pub(crate) fn can_change_in_parts(&self, id: &BridgeId, new: &PortMap) -> bool {
        (self.has_bridge_ports_of(id, new) || self.with_bridge_ports_of(id, new).is_some())
            && self.guest_changes(id, new).iter().all(|change| self.is_ofport_free(change))
    }

    pub(crate) fn remove_node(&mut self, node: Id<Node>) {
        self.0.remove(&node);
    }
}

fn replace<V>(map: &mut BTreeMap<Id<Port>, V>, port: Id<Port>, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(port, value),
        None => map.remove(&port),
    }
}

fn differing<K: Clone + Ord, V: PartialEq>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Vec<K> {
    old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use deuteron_protocol::{DatapathId, SwitchPort};

    use super::*;

    #[test]
    fn a_renumbered_interface_counts_for_nobody() {
        let (kept, renumbered) = (Id::random(), Id::random());
        let port = |name: &str, ofport, id| SwitchPort {
            name: name.into(),
            ofport,
            attachment: Attachment::Guest(id),
        };
        let report = BridgeReport {
            role: Bridge::Integration,
            name: "br-int".into(),
            datapath_id: DatapathId(1),
            ports: vec![port("a-name-longer-than-fifteen", 1, kept), port("tap2", 2, renumbered)],
        };
        let seen = [(1, "a-name-longer-t"), (2, "tap3"), (3, "tap2")];
        let switch = seen
            .map(|(number, name)| (number, PortState { name: name.into(), is_live: true, is_blocked: false }))
            .into();
        assert_eq!(PortMap::agreed(&report, &switch).guests, BTreeMap::from([(kept, 1)]));
    }
}

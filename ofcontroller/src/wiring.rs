//! Which OpenFlow port leads where, as far as a node's agent and its switch agree.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use deuteron_protocol::{Attachment, Bridge, BridgeReport, NodeReport, Throttle};
use deuteron_topology::{FastMap, Id, Node, Port};

use crate::compiler::BridgeId;

/// OpenFlow cuts a port's name to this many bytes.
const NAME_BYTES: usize = 15;

/// A switch's own list of its ports, by number.
pub type SeenPorts = BTreeMap<u32, SeenPort>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenPort {
    pub name: String,
    /// For a tunnel with BFD: whether the peer answers.
    pub is_live: bool,
}

/// The tunnel addresses that a node watches, each with whether it answers. `seen` are br-tun's ports.
pub fn peer_states(report: &NodeReport, seen: &SeenPorts) -> impl Iterator<Item = (IpAddr, bool)> {
    let br_tun = report.bridges.iter().filter(|bridge| bridge.role == Bridge::Tunnel);
    br_tun.flat_map(|bridge| &bridge.ports).filter_map(|port| match port.attachment {
        Attachment::Peer { address, .. } => Some((address, seen.get(&port.ofport)?.is_live)),
        _ => None,
    })
}

/// The ports of one bridge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    guests: BTreeMap<Id<Port>, u32>,
    links: BTreeMap<Attachment, u32>,
    throttles: BTreeMap<Id<Port>, Vec<Throttle>>,
}

impl Wiring {
    /// Port numbers get reused, so a port counts only while the switch gives its number the same name.
    pub fn agreed(report: &BridgeReport, switch: &SeenPorts) -> Self {
        let mut wiring = Self::default();
        for port in &report.ports {
            let name = &port.name.as_bytes()[..port.name.len().min(NAME_BYTES)];
            if switch.get(&port.ofport).is_none_or(|seen| seen.name.as_bytes() != name) {
                continue;
            }
            let ofport = match port.attachment {
                Attachment::Guest(id) => wiring.guests.entry(id).or_default(),
                ref link => wiring.links.entry(link.clone()).or_default(),
            };
            // Of two live interfaces for one port, the higher number is as a rule the newer.
            *ofport = port.ofport.max(*ofport);
        }
        wiring
    }

    /// Adds a node's throttles, if this is the bridge that has its guests and gateways.
    pub fn throttled(mut self, bridge: &Bridge, throttles: &[Throttle]) -> Self {
        for &throttle in throttles.iter().filter(|_| *bridge == Bridge::Integration) {
            self.throttles.entry(throttle.port).or_default().push(throttle);
        }
        self
    }
}

/// All that a bridge's wiring says of one guest.
#[derive(Clone, Default)]
pub struct GuestWiring {
    pub ofport: Option<u32>,
    throttles: Option<Vec<Throttle>>,
}

/// How a bridge's wiring changed.
pub struct Rewiring {
    pub guests: Vec<Id<Port>>,
    pub links: Vec<Attachment>,
}

#[derive(Clone, Debug, Default)]
pub struct Wirings(FastMap<Id<Node>, Arc<BTreeMap<Bridge, Wiring>>>);

impl Wirings {
    pub fn plug(&self, node: Id<Node>, port: Id<Port>) -> Option<u32> {
        self.bridge(node, &Bridge::Integration)?.guests.get(&port).copied()
    }

    pub fn throttles(&self, node: Id<Node>, port: Id<Port>) -> &[Throttle] {
        self.bridge(node, &Bridge::Integration)
            .and_then(|it| it.throttles.get(&port))
            .map_or(&[], Vec::as_slice)
    }

    pub fn link(&self, node: Id<Node>, bridge: &Bridge, attachment: &Attachment) -> Option<u32> {
        self.bridge(node, bridge)?.links.get(attachment).copied()
    }

    pub fn links(
        &self,
        node: Id<Node>,
        bridge: &Bridge,
    ) -> impl Iterator<Item = (&Attachment, u32)> + use<'_> {
        let links = self.bridge(node, bridge).into_iter().flat_map(|wiring| &wiring.links);
        links.map(|(attachment, &ofport)| (attachment, ofport))
    }

    pub fn set(&mut self, node: Id<Node>, bridge: Bridge, new: Wiring) -> Rewiring {
        let old = Arc::make_mut(self.0.entry(node).or_default()).entry(bridge).or_default();
        let guests = [moved(&old.guests, &new.guests), moved(&old.throttles, &new.throttles)].concat();
        let rewiring = Rewiring { guests, links: moved(&old.links, &new.links) };
        *old = new;
        rewiring
    }

    /// Returns what it replaces. `None` if the bridge is not known.
    pub fn set_guest(&mut self, id: &BridgeId, port: Id<Port>, new: GuestWiring) -> Option<GuestWiring> {
        let wiring = Arc::make_mut(self.0.get_mut(&id.0)?).get_mut(&id.1)?;
        let ofport = replace(&mut wiring.guests, port, new.ofport);
        Some(GuestWiring { ofport, throttles: replace(&mut wiring.throttles, port, new.throttles) })
    }

    /// The guests of which `new` says something else.
    pub fn replugged(&self, (node, bridge): &BridgeId, new: &Wiring) -> BTreeMap<Id<Port>, GuestWiring> {
        let Some(old) = self.bridge(*node, bridge) else { return BTreeMap::new() };
        let ports = [moved(&old.guests, &new.guests), moved(&old.throttles, &new.throttles)].concat();
        let guest = |port: Id<Port>| {
            let (ofport, throttles) = (new.guests.get(&port).copied(), new.throttles.get(&port).cloned());
            (port, GuestWiring { ofport, throttles })
        };
        ports.into_iter().map(guest).collect()
    }

    /// Whether no other guest has the number.
    pub fn has_room(&self, (node, bridge): &BridgeId, port: Id<Port>, ofport: Option<u32>) -> bool {
        let mut guests = self.bridge(*node, bridge).into_iter().flat_map(|wiring| &wiring.guests);
        guests.all(|(&other, &number)| other == port || Some(number) != ofport)
    }

    /// The bridge's wiring with the links of `new`. `None` if it is not known, or a guest has one's number.
    pub fn relinked(&self, (node, bridge): &BridgeId, new: &Wiring) -> Option<Wiring> {
        let old = self.bridge(*node, bridge)?;
        let is_free = |number| old.guests.values().all(|guest| guest != number);
        new.links.values().all(is_free).then(|| Wiring { links: new.links.clone(), ..old.clone() })
    }

    pub fn has_links_of(&self, (node, bridge): &BridgeId, new: &Wiring) -> bool {
        self.bridge(*node, bridge).is_some_and(|old| old.links == new.links)
    }

    /// Whether its links and each guest can be brought to `new` regardless of the others.
    pub fn can_change_in_parts(&self, id: &BridgeId, new: &Wiring) -> bool {
        (self.has_links_of(id, new) || self.relinked(id, new).is_some())
            && self.replugged(id, new).into_iter().all(|(port, guest)| self.has_room(id, port, guest.ofport))
    }

    pub fn forget(&mut self, node: Id<Node>) {
        self.0.remove(&node);
    }

    pub fn bridge(&self, node: Id<Node>, bridge: &Bridge) -> Option<&Wiring> {
        self.0.get(&node)?.get(bridge)
    }
}

fn replace<V>(map: &mut BTreeMap<Id<Port>, V>, port: Id<Port>, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(port, value),
        None => map.remove(&port),
    }
}

fn moved<K: Clone + Ord, V: PartialEq>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Vec<K> {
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
        let switch =
            seen.map(|(number, name)| (number, SeenPort { name: name.into(), is_live: true })).into();
        assert_eq!(Wiring::agreed(&report, &switch).guests, BTreeMap::from([(kept, 1)]));
    }
}

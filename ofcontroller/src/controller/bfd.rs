//! What the connected switches say of their BFD sessions, by the node that is watched.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;

use deuteron_protocol::echo::Uplink;
use deuteron_protocol::{Attachment, Bridge, NodeReport};
use deuteron_topology::tracked::{Changes, Derived, Update};
use deuteron_topology::{FastMap, Id, Model, Node};

use crate::port_map::{BridgeId, PortStates};

/// A tunnel address, with the uplink if the sessions are echoes.
type Target = (IpAddr, Option<Uplink>);

#[derive(Clone, Copy, Default)]
struct Count {
    all: usize,
    live: usize,
}

#[derive(Default)]
pub struct BfdSessions {
    /// The reports of the last refresh.
    reports: Model,
    /// For each node whose br-tun is connected, what it watches and whether each answers.
    watched: Derived<Id<Node>, Arc<[(Target, bool)]>>,
    counts: FastMap<Target, Count>,
}

impl BfdSessions {
    /// Whether the node answers any other, or with `uplink` its echoes. `None` if no connected switch asks.
    pub fn answers(&self, node: &Node, uplink: Option<Uplink>) -> Option<bool> {
        self.counts.get(&(node.facts.local_ip?, uplink)).map(|count| count.live > 0)
    }

    pub fn br_tun_changed(&mut self, node: Id<Node>) {
        self.watched.mark_stale(node);
    }

    /// `ports_of` gives the ports of a connected switch.
    pub fn refresh<'a>(&mut self, reports: &Model, ports_of: impl Fn(&BridgeId) -> Option<&'a PortStates>) {
        let older = mem::replace(&mut self.reports, reports.clone());
        self.watched.invalidate(&Changes::between(&older, reports));
        let updates = self.watched.refresh(reports, |view, &node| {
            let (states, report) = (ports_of(&(node, Bridge::Tunnel))?, view.get(NodeReport::id_of(node)));
            let bridges = report.into_iter().flat_map(|report| &report.bridges);
            let ports =
                bridges.filter(|bridge| bridge.role == Bridge::Tunnel).flat_map(|bridge| &bridge.ports);
            let sessions =
                ports.filter_map(|it| Some((target(&it.attachment)?, states.get(&it.ofport)?.is_live)));
            Some(sessions.collect())
        });
        for Update { before, after, .. } in updates {
            for &(target, is_live) in after.unwrap_or_default().iter() {
                let count = self.counts.entry(target).or_default();
                *count = Count { all: count.all + 1, live: count.live + usize::from(is_live) };
            }
            for &(target, is_live) in before.unwrap_or_default().iter() {
                if let Some(Count { all: all @ 2.., live }) = self.counts.remove(&target) {
                    self.counts.insert(target, Count { all: all - 1, live: live - usize::from(is_live) });
                }
            }
        }
    }
}

fn target(attachment: &Attachment) -> Option<Target> {
    match *attachment {
        Attachment::Peer { address, .. } => Some((address, None)),
        Attachment::Echo(echo) => Some((echo.gateway.address, Some(echo.uplink))),
        _ => None,
    }
}

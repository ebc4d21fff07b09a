//! Sends the marked packets of live traces, and hands each trace the switches' reports of its own.

use std::collections::HashMap;

use deuteron_openflow::{Action, Message, PacketIn, PacketOut, port};
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Node};
use tokio::sync::mpsc;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Error, Operator};
use crate::compiler::BridgeId;
use crate::pipeline::Punt;
use crate::pipeline::live_trace::{self, Checkpoint, REPORTS_A_SECOND};
use crate::pipeline::matching::actions;
use crate::pipeline::register::REASON;
use crate::responder::resume;

/// Only a flooded packet comes near this.
const MAX_UNREAD: usize = 256;

/// Where a frame comes into a node. That cannot be a patch port, for the switch would lose it at its first `ct`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub bridge: BridgeId,
    pub in_port: u32,
    /// On a physical bridge, the port to br-int. `NORMAL` could send the frame to the host or out again.
    pub patch: Option<u32>,
}

/// A switch's report of a marked packet.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub node: Id<Node>,
    pub checkpoint: Checkpoint,
    pub packet: PacketIn,
}

#[derive(Default)]
pub(in crate::controller) struct LiveTraces {
    /// The packets that are being followed, by the token with which they end.
    followed: HashMap<Uuid, mpsc::Sender<Sighting>>,
    /// How fast each node reports marked packets, anyone's or forged.
    paces: HashMap<Id<Node>, Pace>,
}

struct Pace {
    second: Instant,
    reports: u32,
    /// When they last came near the rate of their meter.
    crowded: Option<Instant>,
}

impl LiveTraces {
    /// Says whether the packet-in is dealt with. A marked packet gets no answer, which would reach a guest, but
    /// it still needs its next hop, and a backend that is in service.
    pub fn take(&mut self, node: Id<Node>, packet: &PacketIn, now: Instant) -> bool {
        let Some(checkpoint) = Checkpoint::of(packet) else { return false };
        let pace = self.paces.entry(node).or_insert(Pace { second: now, reports: 0, crowded: None });
        if now.duration_since(pace.second).as_secs() > 0 {
            (pace.second, pace.reports) = (now, 0);
        }
        pace.reports += 1;
        if pace.reports > REPORTS_A_SECOND / 2 {
            pace.crowded = Some(now);
        }
        let token = packet.packet.last_chunk().copied().map(Uuid::from_bytes);
        if let Some(trace) = token.and_then(|token| self.followed.get(&token)) {
            drop(trace.try_send(Sighting { node, checkpoint, packet: packet.clone() }));
        }
        let reason = Punt::from_number(packet.metadata.get_bits(REASON) as u8);
        !(checkpoint == Checkpoint::Punted && matches!(reason, Some(Punt::Unresolved | Punt::Stale)))
    }
}

impl Operator {
    /// Returns a token, and the sightings of the marked packets that end with it.
    pub async fn watch_marked_packets(&self) -> Result<(Uuid, mpsc::Receiver<Sighting>), Error> {
        let (token, (sender, sightings)) = (Uuid::new_v4(), mpsc::channel(MAX_UNREAD));
        self.send(false, move |controller| {
            let traces = &mut controller.live_traces.followed;
            traces.retain(|_, trace| !trace.is_closed());
            traces.insert(token, sender);
            Ok((token, sightings))
        })
        .await
    }

    /// Whether one of these nodes may have had no room for a report since then.
    pub async fn may_have_missed(&self, nodes: Vec<Id<Node>>, since: Instant) -> Result<bool, Error> {
        self.ask_now(move |controller| {
            let mut paces = nodes.iter().filter_map(|node| controller.live_traces.paces.get(node));
            Ok(paces.any(|pace| pace.crowded >= Some(since)))
        })
        .await
    }

    /// Marks the frame, and has br-int take it as if it had come in there.
    pub async fn inject_marked(
        &self,
        Entry { bridge, in_port, patch }: Entry,
        frame: Vec<u8>,
    ) -> Result<(), Error> {
        let actions = live_trace::inject(patch);
        self.packet_out(bridge, PacketOut { in_port, actions, packet: frame.into() }).await
    }

    /// Gives a packet that was held its registers back, and then `onward`.
    pub async fn release(&self, held: &Sighting, onward: Vec<Action>) -> Result<(), Error> {
        let actions = actions![resume(&held.packet), onward];
        let packet = PacketOut { in_port: port::CONTROLLER, actions, packet: held.packet.packet.clone() };
        self.packet_out((held.node, Bridge::Integration), packet).await
    }

    async fn packet_out(&self, bridge: BridgeId, packet: PacketOut) -> Result<(), Error> {
        self.ask_now(move |controller| {
            let switch = controller.bridges.get(&bridge).ok_or(Error::NotConnected)?;
            switch.session.send(&[Message::PacketOut(packet)]).then_some(()).ok_or(Error::NotConnected)
        })
        .await
    }
}

//! Finds, refreshes and forgets the neighbours of routers. The model holds the results.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use deuteron_openflow::PacketIn;
use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Id, Mac, Neighbour, Network, Node, Port, Record, RecordRef, number_address};
use tokio::time::Instant;

use super::external_addresses::external_mac;
use super::neighbour_discovery::{neighbour_request, resend_from};
use super::{Context, resume};
use crate::compiler::Cookie;
use crate::pipeline::matching::actions;
use crate::pipeline::neighbours::learned_mac;
use crate::pipeline::register::{ADDRESS4, ADDRESS6, IS_IPV6};
use crate::pipeline::upstream_routers::default_gateways;
use crate::pipeline::{Table, resubmit};
use crate::token_buckets::TokenBuckets;
use deuteron_packet::frame::{advertised_binding, is_link_local};

const REFRESH_AFTER: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_UNANSWERED: u8 = 3;
/// For how long a default gateway's failure to answer is held against it, unless it fails again.
const SILENCE_HOLDS: Duration = Duration::from_secs(60);
/// Two hosts that fight over an address cause at most one write in this time.
const HOLD_DOWN: Duration = Duration::from_millis(250);
/// A project's neighbours cause a write in each such time, after a burst of this many.
const BETWEEN_WRITES: Duration = Duration::from_millis(20);
const WRITES_IN_A_BURST: u32 = 100;
/// Every node is told of a router's address that is stored, so a project's scan of them must store few.
const BETWEEN_EXTERNAL_WRITES: Duration = Duration::from_millis(250);
/// A scan of empty addresses fills only the scanning router's share.
const MAX_RESOLVING_PER_PORT: usize = 64;
const MAX_HELD_PACKETS: usize = 4;
const MAX_HELD_BYTES: usize = 16 * 1024;

struct Entry {
    network: Id<Network>,
    address: IpAddr,
    /// The newest answer; `None` before the first, and after it has gone silent.
    mac: Option<Mac>,
    /// The port that last reached it.
    requester: Option<Id<Port>>,
    /// Another port that waits for the search. It takes a turn, in case the first one's node is cut off.
    second_requester: Option<Id<Port>>,
    /// The one whose traffic led to it.
    project_id: String,
    due: Instant,
    unanswered: u8,
    /// When it was last asked for, and from which MAC.
    asked: Option<(Instant, Mac)>,
    /// When it last answered, and to which MAC.
    answered: Option<(Instant, Mac)>,
    held: Vec<(Id<Node>, PacketIn)>,
    hold_down_until: Instant,
}

#[derive(Default)]
pub struct Neighbours {
    entries: HashMap<Id<Neighbour>, Entry>,
    timers: BTreeSet<(Instant, Id<Neighbour>)>,
    /// The entries that are not in the model yet, by who is asking.
    resolving: BTreeSet<(Id<Port>, Id<Neighbour>)>,
    pending: BTreeMap<Id<Neighbour>, StatusUpdate>,
    /// When each default gateway that has not answered since last left a whole search unanswered.
    silent_gateways: HashMap<Id<Neighbour>, Instant>,
    external_writes: TokenBuckets,
    writes: TokenBuckets,
}

impl Neighbours {
    pub fn status_updates(&self) -> impl Iterator<Item = StatusUpdate> {
        self.pending.values().cloned()
    }

    pub fn is_silent_gateway(&self, id: Id<Neighbour>, now: Instant) -> bool {
        self.silent_gateways.get(&id).is_some_and(|&at| now < at + SILENCE_HOLDS)
    }

    pub fn last_answer(&self, id: Id<Neighbour>) -> Option<Instant> {
        Some(self.entries.get(&id)?.answered?.0)
    }

    /// Follows the model's records.
    pub fn record_changed(&mut self, context: &Context, record: RecordRef) -> Option<()> {
        let id = record.id::<Neighbour>()?;
        let Some(stored) = context.model().get(id) else {
            self.forget(id);
            return None;
        };
        if !self.entries.contains_key(&id) {
            // Spread out, so that a restart does not probe all at once.
            let due = context.now + REFRESH_AFTER * (stored.key.0 % 64 + 1) / 64;
            let entry = self.insert(context, stored.network, stored.address, None, due);
            (entry.mac, entry.project_id) = (Some(stored.mac), stored.project_id.clone());
        }
        let entry = self.entries.get_mut(&id)?;
        if stored.advertised.is_some() {
            (entry.mac, entry.unanswered) = (Some(stored.mac), 0);
        }
        if entry.mac == Some(stored.mac) {
            self.pending.remove(&id);
        }
        self.resolving.remove(&(entry.requester?, id));
        Some(())
    }

    /// Starts to look for `address`, unless it is known or `asker` has too many searches under way.
    pub fn start_resolving(
        &mut self,
        context: &Context,
        requester: &Port,
        address: IpAddr,
        project_id: &str,
    ) -> Option<()> {
        let id = Neighbour::id_of(requester.network, address);
        if !self.entries.contains_key(&id) {
            let resolving =
                self.resolving.range((requester.id, Id::NIL)..).take_while(|(port, _)| *port == requester.id);
            (resolving.count() < MAX_RESOLVING_PER_PORT).then_some(())?;
            self.resolving.insert((requester.id, id));
            self.insert(context, requester.network, address, Some(requester.id), context.now).project_id =
                project_id.into();
        }
        Some(())
    }

    /// Holds a routed packet until its next hop is found.
    pub fn resolve(
        &mut self,
        context: &mut Context,
        node: Id<Node>,
        network: &Network,
        packet: &PacketIn,
    ) -> Option<()> {
        let address = match packet.metadata.get_bits(IS_IPV6) {
            0 => number_address(packet.metadata.get_bits(ADDRESS4), [0; 4].into()),
            _ => number_address(packet.metadata.get_bits(ADDRESS6), [0u16; 8].into()),
        };
        let sender = Mac(packet.packet.get(6..12)?.try_into().ok()?);
        let requester: &Port =
            context.model().get(context.model().holder(Network::macs(network.id).claim(sender))?.id()?)?;
        // The flow that sent the packet names whoever paid for that: a port, a router or a network.
        let payer = Cookie(packet.cookie).record(context.model()).and_then(|it| context.model().stored(it));
        let project_id = &payer.and_then(|payer| payer.any_meta()).unwrap_or(&requester.meta).project_id;
        if external_mac(context, network.id, address).is_some() {
            return self.store_external(context, requester, address, project_id);
        }
        self.start_resolving(context, requester, address, project_id)?;
        let entry = self.entries.get_mut(&Neighbour::id_of(network.id, address))?;
        if entry.requester != Some(requester.id) {
            entry.second_requester = Some(requester.id);
        }
        if entry.held.len() < MAX_HELD_PACKETS && packet.packet.len() <= MAX_HELD_BYTES {
            // A copy, so that it does not keep the connection's whole buffer alive.
            entry.held.push((node, PacketIn { packet: packet.packet.to_vec().into(), ..packet.clone() }));
        }
        entry.release(context);
        Some(())
    }

    /// The packet has gone on through a gateway. Storing its next hop lets later packets go directly.
    fn store_external(
        &mut self,
        context: &Context,
        requester: &Port,
        address: IpAddr,
        project_id: &str,
    ) -> Option<()> {
        let is_new = !self.entries.contains_key(&Neighbour::id_of(requester.network, address));
        (is_new && self.external_writes.allows(project_id, context.now, BETWEEN_EXTERNAL_WRITES, 1))
            .then_some(())?;
        self.start_resolving(context, requester, address, project_id)
    }

    /// Takes a claim only for an address that was asked for, or that is the sending port's own.
    pub fn receive(
        &mut self,
        context: &mut Context,
        network: &Network,
        sender: Option<&Port>,
        frame: &[u8],
    ) -> Option<()> {
        let (address, mac) = advertised_binding(frame)?;
        let id = Neighbour::id_of(network.id, address);
        if let Some(sender) = sender
            .filter(|sender| sender.network == network.id && sender.addresses().any(|own| own == address))
        {
            self.start_resolving(context, sender, address, &sender.meta.project_id);
        }
        let entry = self.entries.get_mut(&id)?;
        let pinned = context.model().get(id).filter(|it| it.advertised.is_some()).map(|router| router.mac);
        let mac = external_mac(context, network.id, address).or(pinned).unwrap_or(mac);
        (entry.mac, entry.unanswered) = (Some(mac), 0);
        self.silent_gateways.remove(&id);
        entry.answered = frame.first_chunk().map(|&to| (context.now, Mac(to)));
        entry.release(context);
        let is_stored = context.model().get(id).is_some_and(|stored| stored.mac == mac);
        let due =
            if is_stored { context.now + REFRESH_AFTER } else { entry.hold_down_until.max(context.now) };
        self.pending.remove(&id);
        self.schedule(id, due);
        Some(())
    }

    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= context.now) {
            match self.refresh(context, id) {
                Some(pause) => self.schedule(id, context.now + pause),
                None => self.forget(id),
            }
        }
        [&mut self.external_writes, &mut self.writes]
            .into_iter()
            .for_each(|pace| pace.forget_full(context.now));
        self.timers.first().map(|&(due, _)| due)
    }

    /// Returns when to look again, or `None` to forget the entry.
    fn refresh(&mut self, context: &mut Context, id: Id<Neighbour>) -> Option<Duration> {
        let stored = context.model().get(id);
        let is_in_doubt = self.entries.get(&id)?.unanswered + 1 >= MAX_UNANSWERED;
        let upstream = stored.filter(|_| is_in_doubt).map(|it| upstream_routers(context, it.network));
        let upstream = upstream.unwrap_or_default();
        let is_silence_credible = self.is_silence_credible(id, &upstream);
        let entry = self.entries.get_mut(&id)?;
        let listed = external_mac(context, entry.network, entry.address);
        if listed.is_some() {
            (entry.mac, entry.unanswered) = (listed, 0);
            entry.release(context);
        } else if entry.unanswered >= MAX_UNANSWERED {
            if let Some(network) = context.model().get(entry.network).filter(|it| it.external)
                && default_gateways(&context.compiler.view(), network).any(|it| it == entry.address)
            {
                self.silent_gateways.retain(|_, &mut at| context.now < at + SILENCE_HOLDS);
                self.silent_gateways.insert(id, context.now);
            }
            stored?;
            if !is_silence_credible {
                entry.unanswered = 0;
                return Some(REFRESH_AFTER);
            }
            entry.mac = None;
        }
        if entry.mac != stored.map(|stored| stored.mac) {
            let (network, address, project_id) = (entry.network, entry.address, entry.project_id.clone());
            let update = StatusUpdate::Neighbour { network, address, mac: entry.mac, project_id };
            if self.pending.get(&id) != Some(&update) {
                if !self.writes.allows(&entry.project_id, context.now, BETWEEN_WRITES, WRITES_IN_A_BURST) {
                    return Some(HOLD_DOWN);
                }
                self.pending.insert(id, update);
                entry.hold_down_until = context.now + HOLD_DOWN;
                return Some(REFRESH_AFTER);
            }
            // The server had its time, and has declined.
            stored?;
        }
        if listed.is_some() {
            return Some(REFRESH_AFTER);
        }
        // The first probe is unicast to the known MAC, so that a healthy network gets no broadcast.
        let known = entry.mac.filter(|_| entry.unanswered == 0);
        let was_sent = entry.sending_port(context).and_then(|requester| {
            // A search stays filed under the port that began it.
            entry.requester = stored.and(Some(requester.id)).or(entry.requester);
            entry.asked = Some((context.now, requester.mac));
            let mut ask = |address, known| {
                let request = neighbour_request(context.model(), requester, address, known)?;
                resend_from(context, requester, request, entry.unanswered.into())
            };
            let is_last = entry.unanswered + 1 == MAX_UNANSWERED;
            for router in upstream
                .iter()
                .filter(|it| is_last && it.address != entry.address)
                .take(Neighbour::MAX_ROUTERS)
            {
                ask(router.address, Some(router.mac));
            }
            ask(entry.address, known)
        });
        // Silence proves nothing about a stored neighbour if the question may not have gone out.
        let limit =
            if was_sent == Some(true) || stored.is_none() { MAX_UNANSWERED } else { MAX_UNANSWERED - 1 };
        let is_stuck = entry.unanswered >= limit;
        entry.unanswered += u8::from(!is_stuck);
        Some(if is_stuck { REFRESH_AFTER } else { RETRY_AFTER })
    }

    /// The fault may be in the uplink that carried the probes, while other nodes still use the entry. An upstream
    /// router's answer to the same sender rules that out. A configured next hop has no substitute, so it always stays.
    fn is_silence_credible(&self, id: Id<Neighbour>, upstream: &[&Neighbour]) -> bool {
        let asked = self.entries.get(&id).and_then(|entry| entry.asked);
        let mut answers = upstream.iter().filter_map(|it| self.entries.get(&it.id())?.answered.zip(asked));
        let is_configured = upstream.iter().any(|it| it.id() == id && it.advertised.is_none());
        upstream.is_empty()
            || !is_configured && answers.any(|((at, to), (since, from))| at >= since && to == from)
    }

    fn insert(
        &mut self,
        context: &Context,
        network: Id<Network>,
        address: IpAddr,
        requester: Option<Id<Port>>,
        due: Instant,
    ) -> &mut Entry {
        let id = Neighbour::id_of(network, address);
        self.timers.insert((due, id));
        let entry = Entry {
            network,
            address,
            mac: None,
            requester,
            second_requester: None,
            project_id: String::new(),
            due,
            unanswered: 0,
            asked: None,
            answered: None,
            held: Vec::new(),
            hold_down_until: context.now,
        };
        self.entries.entry(id).or_insert(entry)
    }

    fn schedule(&mut self, id: Id<Neighbour>, due: Instant) {
        if let Some(entry) = self.entries.get_mut(&id) {
            self.timers.remove(&(std::mem::replace(&mut entry.due, due), id));
            self.timers.insert((due, id));
        }
    }

    fn forget(&mut self, id: Id<Neighbour>) {
        self.pending.remove(&id);
        if let Some(entry) = self.entries.remove(&id) {
            self.timers.remove(&(entry.due, id));
            self.resolving.remove(&(entry.requester.unwrap_or(Id::NIL), id));
        }
    }
}

/// The known default gateways of a provider network that are outside the cloud.
fn upstream_routers<'a>(context: &Context<'a>, network: Id<Network>) -> Vec<&'a Neighbour> {
    let (model, view) = (context.model(), context.compiler.view());
    let Some(network) = model.get(network).filter(|network| network.is_provider()) else { return Vec::new() };
    let known = default_gateways(&view, network).filter_map(|it| model.get(Neighbour::id_of(network.id, it)));
    known.filter(|it| external_mac(context, network.id, it.address).is_none()).collect()
}

impl Entry {
    fn release(&mut self, context: &mut Context) {
        let Some(mac) = self.mac else { return };
        for (node, packet) in self.held.drain(..) {
            let onward = actions![resume(&packet), learned_mac(mac), resubmit(Table::NeighbourRequest)];
            context.send(node, packet.packet.into(), onward);
        }
    }

    /// The port that asked for it, or else any router's on its network.
    fn sending_port<'a>(&self, context: &Context<'a>) -> Option<&'a Port> {
        let model = context.model();
        let is_new = model.get(Neighbour::id_of(self.network, self.address)).is_none();
        let requester = self.second_requester.filter(|_| is_new && self.unanswered == 1).or(self.requester);
        let first = requester.and_then(|requester| model.get(requester)).filter(|port| port.node().is_none());
        let is_routers = |port: &&Port| {
            let gateway = || port.gateway_of(model).filter(|router| !router.gateway_nodes().is_empty());
            let router = port.interface_of().and_then(|router| model.get(router)).or_else(gateway);
            let is_working = router.is_some_and(|router| router.admin_state_up);
            let has_source = is_link_local(self.address)
                || port.addresses().any(|own| own.is_ipv4() == self.address.is_ipv4());
            is_working && port.admin_state_up && has_source
        };
        first
            .filter(|port| is_new || is_routers(port))
            .or_else(|| model.referrers::<Port>(self.network).find(is_routers))
            .or(first)
    }
}

//! Finds the flows that must drop their packets because another flow is missing.
//!
//! For each kind of record, this names the tables in which a missing flow lets nothing more through. A flow that
//! is missing from any other table stops the record's traffic, so a new table is safe by default.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Action, EncodedFlow, Field, Flow, Match, Subfield};
use deuteron_protocol::Bridge;
use deuteron_topology::{
    AddressGroup, Appliance, FastMap, FloatingIp, Id, Model, Network, Node, Port, Record, RecordRef, Router,
    Scope, SecurityGroup, SecurityRule, Space, Stored, address_number,
};

use crate::compiler::{BridgeId, Cookie};
use crate::pipeline::Table::{self, *};
use crate::pipeline::layout::Hook;
use crate::pipeline::matching::{actions, any, clear};
use crate::pipeline::register::{ADDRESS4, ADDRESS6, ALLOWED, AT_GATEWAY, IS_IPV6, NETWORK};
use crate::pipeline::{live_trace, resubmit};

/// The actions of a closed flow. A lookup table returns to its caller, which must not find the packet allowed.
fn closing() -> Vec<Action> {
    actions![clear(ALLOWED), crate::pipeline::Drop::Incomplete.actions()]
}

pub fn is_closed(flow: &Flow) -> bool {
    flow.actions == closing()
}

/// What a feature stops when a switch lacks a flow.
pub trait FailClosedPolicy: Sync {
    /// For one of the feature's records: the scope that every node holds which has any of its flows.
    /// `None` leaves it at the record's own scope.
    fn scope_of(&self, _: &Model, _record: &Stored) -> Option<Scope> {
        None
    }

    /// br-int lacks a flow with the cookie of `record`, which may be of any kind.
    fn record_lacks(&self, gates: &mut Gates, record: &Stored, missing: Missing) -> Option<()>;

    /// The router is to forward nothing, so the feature must close any routes that it has added.
    fn router_stopped(&self, _: &mut Gates, _router: Id<Router>) {}

    /// If the missing flow is one that the feature gives the whole node: the tables whose cookies name its users.
    /// Only those fail. Without an answer, all that the node serves fails.
    fn users_of_node_flow(&self, _: Missing) -> Option<&'static [u8]> {
        None
    }

    /// The feature's tables whose cookies name records that fail when the whole node does.
    fn users_of_node(&self) -> &'static [u8] {
        &[]
    }
}

/// The core's tables whose cookies name records that fail when the whole node does.
const USERS_OF_NODE: [Table; 3] = [Dnat, Route, PostRouting];

/// One missing flow of a record, or all of them.
#[derive(Clone, Copy)]
pub struct Missing<'a>(Option<&'a Flow>);

impl Missing<'_> {
    /// Whether the record has no flows at all, because they could not be compiled.
    pub fn is_everything(self) -> bool {
        self.0.is_none()
    }

    pub fn is_in(self, tables: &[impl Copy + Into<u8>]) -> bool {
        self.0.is_some_and(|flow| tables.iter().any(|&table| flow.table == table.into()))
    }

    pub fn is_of(self, hooks: &[Hook]) -> bool {
        self.0.is_some_and(|flow| hooks.iter().any(|hook| hook.owns(flow)))
    }

    pub fn matches_on(self, bits: Subfield) -> bool {
        self.0.and_then(|flow| flow.matches.entry(bits.field)).is_some_and(|it| it.mask & bits.mask() != 0)
    }
}

/// Collects the flows of one bridge that must drop their packets, and the records that have failed.
pub struct Gates<'a> {
    policies: &'a [&'a dyn FailClosedPolicy],
    model: &'a Model,
    node: Id<Node>,
    bridge: &'a Bridge,
    /// A record's flows in a table are closed if they overlap any of these matches.
    closed: FastMap<(u64, u8), Vec<Match>>,
    /// The node's own missing flows, by table. All that their packets would meet instead is closed.
    shadows: BTreeMap<u8, Vec<Flow>>,
    /// Tables in which one of those was a drop. A packet that meets no flow there goes on, so the node's own
    /// flows that run them are closed.
    unguarded: BTreeSet<u8>,
    /// The cookies in each table that can show which records use something on this node.
    users: BTreeMap<u8, BTreeSet<Cookie>>,
    /// Tables whose users have failed, because one of the node's own flows is missing.
    broken: BTreeSet<u8>,
    /// Records that have been dealt with, where that takes a look at many others.
    seen: BTreeSet<RecordRef>,
    failed: BTreeSet<RecordRef>,
}

impl<'a> Gates<'a> {
    pub(super) fn new(
        policies: &'a [&'a dyn FailClosedPolicy],
        model: &'a Model,
        (node, bridge): &'a BridgeId,
    ) -> Self {
        let (closed, shadows, unguarded, users, broken, seen, failed) = Default::default();
        Self { policies, model, node: *node, bridge, closed, shadows, unguarded, users, broken, seen, failed }
    }

    pub fn model(&self) -> &'a Model {
        self.model
    }

    /// The port's slot, if it is bound to this node.
    pub fn slot_of(&self, port: &Port) -> Option<u16> {
        Some(port.node_bindings().find(|binding| binding.node == self.node)?.slot)
    }

    /// Has the record's status show an error.
    pub fn fail<T: Record>(&mut self, record: Id<T>) {
        self.failed.insert(record.into());
    }

    /// True only once for each record, so that work which visits many others is not repeated.
    pub fn is_first_visit<T: Record>(&mut self, record: Id<T>) -> bool {
        self.seen.insert(record.into())
    }

    /// Must be called for every flow of the program.
    pub(super) fn note(&mut self, flow: &EncodedFlow) {
        if Table::from_number(flow.table()).is_none_or(|table| USERS_OF_NODE.contains(&table)) {
            self.users.entry(flow.table()).or_default().insert(Cookie(flow.cookie()));
        }
    }

    pub(super) fn add_missing(&mut self, flow: &Flow) {
        let Some(record) = Cookie(flow.cookie).record(self.model) else { return };
        if *self.bridge == Bridge::Integration {
            self.keep_private(flow);
            self.record(record, Missing(Some(flow)));
            return;
        }
        // The other bridges only carry what br-int has allowed, and the host may need a physical one.
        self.failed.insert(record);
        if *self.bridge == Bridge::Tunnel && flow.actions.is_empty() {
            self.shadows.entry(flow.table).or_default().push(flow.clone());
        }
    }

    pub(super) fn add_uncompiled(&mut self, record: RecordRef) {
        self.record(record, Missing(None));
    }

    /// Returns the records that have failed.
    pub(super) fn finish(&mut self) -> BTreeSet<RecordRef> {
        let model = self.model;
        for table in mem::take(&mut self.broken) {
            let users = self.users.remove(&table).unwrap_or_default();
            for user in users.into_iter().filter_map(|cookie| model.stored(cookie.record(model)?)) {
                match user.downcast::<Port>() {
                    Some(port) => self.add_uncompiled(port.id.into()),
                    None if user.reference().kind == Node::KIND => {}
                    None => _ = self.failed.insert(user.reference()),
                }
            }
        }
        mem::take(&mut self.failed)
    }

    /// The flow as the switch is to hold it.
    pub(super) fn apply(&self, wanted: &EncodedFlow) -> Option<EncodedFlow> {
        let (closed, shadows) =
            (self.closed.get(&(wanted.cookie(), wanted.table())), self.shadows.get(&wanted.table()));
        let cookie = Cookie(wanted.cookie());
        let may_run_unguarded = !self.unguarded.is_empty() && cookie.0 >> 32 == u64::from(Node::KIND.code);
        if closed.is_none() && shadows.is_none() && !may_run_unguarded || cookie.override_id().is_some() {
            return Some(wanted.clone());
        }
        let flow = wanted.decode();
        let above =
            shadows.into_iter().flatten().filter(|it| it.priority > flow.priority).map(|it| &it.matches);
        let is_concerned =
            closed.into_iter().flatten().chain(above).any(|packets| overlap(packets, &flow.matches))
                || may_run_unguarded
                    && self.unguarded.iter().any(|&table| flow.actions.contains(&resubmit(table)));
        if !is_concerned {
            return Some(wanted.clone());
        }
        let actions = if *self.bridge == Bridge::Integration { closing() } else { Vec::new() };
        Flow { meter: None, goto: None, actions, ..flow }.encode().ok()
    }

    /// Has the record's flows in `table` drop their packets, if they overlap `packets`.
    pub fn close<T: Record>(&mut self, record: &T, table: impl Into<u8>, packets: Match) {
        let closed = self.closed.entry((Cookie::naming(record).0, table.into())).or_default();
        if !closed.contains(&packets) {
            closed.push(packets);
        }
    }

    pub fn close_all<T: Record>(&mut self, record: &T, tables: &[impl Copy + Into<u8>]) {
        tables.iter().for_each(|&table| self.close(record, table, any()));
    }

    /// What is for a known MAC must not be flooded, nor an address go to whoever claims it.
    fn keep_private(&mut self, flow: &Flow) -> Option<()> {
        let (missing, bits) = (Missing(Some(flow)), |bits| flow.matches.get_bits(bits));
        let network: Id<Network> =
            self.model.holder(Space::keys(Network::KIND).claim(bits(NETWORK)))?.id()?;
        if missing.is_in(&[L2Lookup, FloodUnknown]) && flow.matches.get(Field::EthDst).is_some()
            || missing.is_in(&[MacLearning])
        {
            self.stop_unknown_unicast(network);
        } else if missing.is_in(&[StaticNeighbours]) {
            let address: IpAddr = match bits(IS_IPV6) {
                0 => Ipv4Addr::from_bits(bits(ADDRESS4) as u32).into(),
                _ => Ipv6Addr::from_bits(bits(ADDRESS6)).into(),
            };
            self.close_all(
                self.model.get(deuteron_topology::Neighbour::id_of(network, address))?,
                &[LearnedNeighbours],
            );
        }
        Some(())
    }

    /// Stops flooding unknown unicast to the network's open ports.
    pub fn stop_unknown_unicast(&mut self, network: Id<Network>) -> Option<()> {
        // No port has this MAC, so only the flow for open ports overlaps it.
        self.close(self.model.get(network)?, FloodUnknown, any().with(Field::EthDst, 0u8));
        Some(())
    }

    fn record(&mut self, record: RecordRef, missing: Missing) -> Option<()> {
        let (model, stored) = (self.model, self.model.stored(record)?);
        for policy in self.policies {
            policy.record_lacks(self, stored, missing);
        }
        if record.kind == Node::KIND {
            self.node(missing)
        } else if let Some(port) = stored.downcast() {
            self.port(port, missing)
        } else if let Some(router) = stored.downcast::<Router>() {
            self.failed.insert(record);
            for port in model.referrers::<Port>(router.id).filter(|_| missing.is_everything()) {
                self.stop_unknown_unicast(port.network);
            }
            let is_harmless = missing.is_in(&[
                StaticNeighbours,
                Services,
                ArpSnooping,
                L2Lookup,
                Gateway,
                Ecmp,
                Forward,
                PacketLengthCheck,
                Punt,
                PuntCopy,
            ]);
            (!is_harmless).then(|| self.stop_router(router.id))?
        } else if let Some(floating) = stored.downcast() {
            self.floating_ip(floating, missing)
        } else if let Some(appliance) = stored.downcast::<Appliance>() {
            self.failed.extend(appliance.ports().map(RecordRef::from));
            self.stop_router(appliance.router(model).filter(|_| !missing.is_in(&[Groups]))?.id)
        } else {
            self.security_groups(stored)
        }
    }

    /// A feature's own flows on the node concern only the records that use it.
    fn node(&mut self, missing: Missing) -> Option<()> {
        let flow = missing.0?;
        if let Some(users) = self.policies.iter().find_map(|policy| policy.users_of_node_flow(missing)) {
            self.broken.extend(users);
        } else if missing.is_in(&[Dnat]) {
            self.broken.insert(Dnat.into());
        } else if !missing.is_in(&[Table::Drop]) && !live_trace::owns(flow) {
            self.shadows.entry(flow.table).or_default().push(flow.clone());
            let is_drop = flow.priority > 0 && flow.actions.contains(&resubmit(Table::Drop));
            self.unguarded.extend(is_drop.then_some(flow.table));
            self.fail(self.node);
            self.broken.extend(USERS_OF_NODE.map(u8::from));
            self.broken.extend(self.policies.iter().flat_map(|policy| policy.users_of_node()));
        }
        Some(())
    }

    fn port(&mut self, port: &Port, missing: Missing) -> Option<()> {
        // The core's flows for a router's interface have the router's cookie.
        port.interface_of().is_none().then_some(())?;
        if missing.is_everything() {
            self.stop_unknown_unicast(port.network);
        }
        self.slot_of(port)?;
        self.fail(port.id);
        let is_harmless = missing.is_in(&[
            Classify,
            AllowedAddresses,
            ArpSnooping,
            Groups,
            Members,
            L2Lookup,
            FloodUnknown,
            Underlay,
            StaticNeighbours,
            LearnedNeighbours,
            Identity,
            Punt,
            PuntCopy,
        ]);
        (!is_harmless).then(|| self.stop_guest(port))?
    }

    /// Stops what the port sends, and unicast to it, if it is on this node.
    pub fn stop_guest(&mut self, port: &Port) -> Option<()> {
        self.slot_of(port)?;
        self.failed.insert(port.id.into());
        self.close_all(port, &[Classify, Output]);
        Some(())
    }

    /// Has the router forward nothing, wherever a packet has entered it.
    pub fn stop_router(&mut self, router: Id<Router>) -> Option<()> {
        let model = self.model;
        self.failed.insert(router.into());
        self.seen.insert(router.into()).then_some(())?;
        self.close_all(model.get(router)?, &[RouterIn, Route, Gateway]);
        self.policies.iter().for_each(|policy| policy.router_stopped(self, router));
        Some(())
    }

    fn floating_ip(&mut self, floating: &FloatingIp, missing: Missing) -> Option<()> {
        self.failed.insert(floating.id.into());
        if missing.is_in(&[StaticNeighbours, RouterIn]) {
            return Some(());
        }
        self.close_all(floating, &[L2Lookup, GatewayIn, PostRouting]);
        // Without its translation, what the guest sends would leave under another address, and past the limits.
        let target = floating.target?;
        let is_from_guest =
            |flow: &Flow| flow.matches.get(Field::Ipv4Src) == Some(address_number(target.address.into()));
        match missing.0 {
            Some(flow) if !(missing.is_in(&[PostRouting]) && is_from_guest(flow)) => Some(()),
            Some(flow) if flow.matches.get_bits(AT_GATEWAY) == 0 => {
                self.stop_guest(self.model.get(target.port)?)
            }
            _ => self.stop_router(target.router),
        }
    }

    /// Their flows only allow, so there is nothing to stop.
    fn security_groups(&mut self, stored: &Stored) -> Option<()> {
        let model = self.model;
        let remote = stored.downcast::<AddressGroup>().filter(|group| self.seen.insert(group.id.into()));
        let rules = remote.into_iter().flat_map(|group| model.referrers::<SecurityRule>(group.id));
        let groups = rules.chain(stored.downcast::<SecurityRule>()).map(|rule| rule.group);
        for group in groups.chain(stored.reference().id::<SecurityGroup>()) {
            self.fail_with_ports(group);
        }
        Some(())
    }

    /// Fails a group, and this node's ports that refer to it.
    pub fn fail_with_ports<G: Record>(&mut self, group: Id<G>) -> Option<()> {
        self.seen.insert(group.into()).then_some(())?;
        self.failed.insert(group.into());
        let here = self.model.referrers::<Port>(group).filter(|port| port.node() == Some(self.node));
        self.failed.extend(here.map(|port| RecordRef::from(port.id)));
        Some(())
    }
}

/// Whether some packet matches both.
fn overlap(one: &Match, other: &Match) -> bool {
    one.entries()
        .iter()
        .all(|a| other.entry(a.field).is_none_or(|b| (a.value ^ b.value) & a.mask & b.mask == 0))
}

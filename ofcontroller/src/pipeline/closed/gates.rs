//! Which flows must drop for want of another.
//!
//! For each kind of record, this names the tables in which a missing flow lets nothing more through.
//! A flow that is missing from any other table stops the record's traffic, so a new table is safe as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Action, EncodedFlow, Field, Flow, Match, Subfield};
use deuteron_protocol::Bridge;
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::firewall::FirewallPolicy;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::features::vpn::SiteConnection;
use deuteron_topology::{
    AddressGroup, Appliance, Direction, FastMap, FloatingIp, Id, Model, Network, Node, Port, Record,
    RecordRef, Router, Scope, SecurityGroup, SecurityRule, Space, Stored, address_number,
};

use crate::compiler::{BridgeId, Cookie};
use crate::pipeline::Table::{self, *};
use crate::pipeline::matching::{actions, any, at_slot, clear};
use crate::pipeline::register::{
    ADDRESS4, ADDRESS6, ALLOWED, AT_GATEWAY, CLEARED, INGRESS_RULES, IS_IPV6, NETWORK, SCREENED,
};
use crate::pipeline::run;

/// What a closed flow does. A table that only judges goes back to its caller, which must not find the packet allowed.
fn closing() -> Vec<Action> {
    actions![clear(ALLOWED), crate::pipeline::Drop::Incomplete.actions()]
}

pub fn is_closed(flow: &Flow) -> bool {
    flow.actions == closing()
}

/// The scope that every node holds which has any of the record's flows.
pub fn scope_of(model: &Model, record: RecordRef) -> Option<Scope> {
    let stored = model.stored(record)?;
    let floating = stored.downcast::<PortForwarding>().and_then(|it| model.get(it.floating));
    let port = stored.downcast::<Appliance>().and_then(|it| model.get(it.port));
    let scopes = [
        port.or(stored.downcast::<Port>()).map(|it| Scope::of(it.network)),
        floating.or(stored.downcast::<FloatingIp>()).and_then(FloatingIp::router).map(Scope::of),
        stored.downcast::<SiteConnection>().map(|it| Scope::of(it.router)),
        stored.downcast::<SecurityRule>().map(|it| Scope::of(it.group)),
        balancer_of(stored).map(Scope::of),
    ];
    scopes.into_iter().flatten().next().or(Some(Scope { record, part: 0 }))
}

fn balancer_of(stored: &Stored) -> Option<Id<LoadBalancer>> {
    (stored.downcast::<LoadBalancer>().map(|it| it.id))
        .or(stored.downcast::<Listener>().map(|it| it.balancer))
        .or(stored.downcast::<Pool>().map(|it| it.balancer))
        .or(stored.downcast::<Member>().map(|it| it.balancer))
}

/// A missing flow, or with `None` all of a record's.
#[derive(Clone, Copy)]
struct Lack<'a>(Option<&'a Flow>);

impl Lack<'_> {
    fn is_in(self, tables: &[Table]) -> bool {
        self.0.is_some_and(|flow| tables.iter().any(|&table| flow.table == table as u8))
    }

    fn may_be_in(self, tables: &[Table]) -> bool {
        self.0.is_none() || self.is_in(tables)
    }

    fn matches_on(self, bits: Subfield) -> bool {
        self.0.and_then(|flow| flow.matches.entry(bits.field)).is_some_and(|it| it.mask & bits.mask() != 0)
    }
}

pub(super) struct Gates<'a> {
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
    /// The cookies in each table that shows who uses a feature on this node.
    users: BTreeMap<u8, BTreeSet<Cookie>>,
    /// Tables whose users have failed, for want of one of the node's own flows.
    broken: BTreeSet<u8>,
    /// Records that have been dealt with, where that takes a look at many others.
    seen: BTreeSet<RecordRef>,
    failed: BTreeSet<RecordRef>,
}

const FEATURES: [Table; 6] = [PortFirewall, RouterFirewall, Policies, Steer, Route, Exit];

impl<'a> Gates<'a> {
    pub fn new(model: &'a Model, (node, bridge): &'a BridgeId) -> Self {
        let (closed, shadows, unguarded, users, broken, seen, failed) = Default::default();
        Self { model, node: *node, bridge, closed, shadows, unguarded, users, broken, seen, failed }
    }

    /// Call it for every flow that is wanted.
    pub fn note(&mut self, flow: &EncodedFlow) {
        if FEATURES.iter().any(|&table| flow.table() == table as u8) {
            self.users.entry(flow.table()).or_default().insert(Cookie(flow.cookie()));
        }
    }

    pub fn lack(&mut self, flow: &Flow) {
        let Some(record) = Cookie(flow.cookie).record(self.model) else { return };
        if *self.bridge == Bridge::Integration {
            self.keep_private(flow);
            self.record(record, Lack(Some(flow)));
            return;
        }
        // The other bridges only carry what br-int has judged, and the host may need a physical one.
        self.failed.insert(record);
        if *self.bridge == Bridge::Tunnel && flow.actions.is_empty() {
            self.shadows.entry(flow.table).or_default().push(flow.clone());
        }
    }

    pub fn lack_all_of(&mut self, record: RecordRef) {
        self.record(record, Lack(None));
    }

    /// Returns the records that have failed.
    pub fn finish(&mut self) -> BTreeSet<RecordRef> {
        let model = self.model;
        for table in mem::take(&mut self.broken) {
            let users = self.users.remove(&table).unwrap_or_default();
            for user in users.into_iter().filter_map(|cookie| model.stored(cookie.record(model)?)) {
                match user.downcast::<Port>() {
                    Some(port) => _ = self.port(port, Lack(None)),
                    None if user.reference().kind == Node::KIND => {}
                    None => _ = self.failed.insert(user.reference()),
                }
            }
        }
        mem::take(&mut self.failed)
    }

    /// The flow as the switch is to hold it.
    pub fn apply(&self, wanted: &EncodedFlow) -> Option<EncodedFlow> {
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
                    && self.unguarded.iter().any(|&table| flow.actions.contains(&run(table)));
        if !is_concerned {
            return Some(wanted.clone());
        }
        let actions = if *self.bridge == Bridge::Integration { closing() } else { Vec::new() };
        Flow { meter: None, goto: None, actions, ..flow }.encode().ok()
    }

    fn close<T: Record>(&mut self, record: &T, table: Table, packets: Match) {
        let closed = self.closed.entry((Cookie::naming(record).0, table.into())).or_default();
        if !closed.contains(&packets) {
            closed.push(packets);
        }
    }

    fn close_all<T: Record>(&mut self, record: &T, tables: &[Table]) {
        tables.iter().for_each(|&table| self.close(record, table, any()));
    }

    /// What is for a known MAC must not be flooded, nor an address go to whoever claims it.
    fn keep_private(&mut self, flow: &Flow) -> Option<()> {
        let (lack, bits) = (Lack(Some(flow)), |bits| flow.matches.get_bits(bits));
        let network: Id<Network> =
            self.model.holder(Space::keys(Network::KIND).claim(bits(NETWORK)))?.id()?;
        if lack.is_in(&[Switch, FloodUnknown]) && flow.matches.get(Field::EthDst).is_some()
            || lack.is_in(&[Learn])
        {
            self.stop_unknown_unicast(network);
        } else if lack.is_in(&[Neighbour]) {
            let address: IpAddr = match bits(IS_IPV6) {
                0 => Ipv4Addr::from_bits(bits(ADDRESS4) as u32).into(),
                _ => Ipv6Addr::from_bits(bits(ADDRESS6)).into(),
            };
            self.close_all(
                self.model.get(deuteron_topology::Neighbour::id_of(network, address))?,
                &[Learned],
            );
        }
        Some(())
    }

    fn stop_unknown_unicast(&mut self, network: Id<Network>) -> Option<()> {
        // No port has this MAC, so only the flow for open ports overlaps it.
        self.close(self.model.get(network)?, FloodUnknown, any().with(Field::EthDst, 0u8));
        Some(())
    }

    fn record(&mut self, record: RecordRef, lack: Lack) -> Option<()> {
        let (model, stored) = (self.model, self.model.stored(record)?);
        if record.kind == Node::KIND {
            self.node(lack)
        } else if let Some(port) = stored.downcast() {
            self.port(port, lack)
        } else if let Some(router) = stored.downcast::<Router>() {
            self.failed.insert(record);
            for port in model.referrers::<Port>(router.id).filter(|_| lack.0.is_none()) {
                self.stop_unknown_unicast(port.network);
            }
            let is_harmless = lack.is_in(&[
                Neighbour, Services, Overhear, Switch, Gateway, NextHop, Forward, Fit, Punt, Report,
            ]);
            (!is_harmless).then(|| self.stop_router(router.id))?
        } else if let Some(floating) = stored.downcast() {
            self.floating_ip(floating, lack)
        } else if let Some(forwarding) = stored.downcast::<PortForwarding>() {
            self.failed.insert(forwarding.floating.into());
            self.close_all(forwarding, &[Steer]);
            Some(())
        } else if let Some(balancer) = balancer_of(stored) {
            self.balancer(model.get(balancer)?, lack)
        } else if let Some(policy) = stored.downcast::<FirewallPolicy>() {
            self.policy(policy)
        } else if let Some(group) = stored.downcast::<FirewallGroup>() {
            if !lack.may_be_in(&[Policies, Verdict]) {
                self.close_all(group, &[Policies]);
            }
            self.fail_with_ports(group.id)
        } else if let Some(connection) = stored.downcast::<SiteConnection>() {
            self.failed.insert(connection.router.into());
            (!lack.is_in(&[GatewayIn])).then(|| self.stop_router(connection.router))?
        } else if let Some(appliance) = stored.downcast::<Appliance>() {
            self.failed.insert(appliance.port.into());
            self.stop_router(appliance.router(model).filter(|_| !lack.is_in(&[Groups]))?.id)
        } else {
            self.security_groups(stored)
        }
    }

    /// A plugin's own flows on the node concern only those who use it.
    fn node(&mut self, lack: Lack) -> Option<()> {
        let table = lack.0?.table;
        let is_in_firewalls = (PortFirewall as u8..Steer as u8).contains(&table);
        let users: &[Table] = if is_in_firewalls || lack.matches_on(SCREENED) || lack.matches_on(CLEARED) {
            &[PortFirewall, RouterFirewall]
        } else if table >= Steer as u8 {
            &[Steer]
        } else if table == Table::Drop as u8 {
            &[]
        } else {
            let flow = lack.0?;
            self.shadows.entry(table).or_default().push(flow.clone());
            self.unguarded
                .extend((flow.priority > 0 && flow.actions.contains(&run(Table::Drop))).then_some(table));
            self.failed.insert(self.node.into());
            &[Policies, Steer, Route, Exit]
        };
        self.broken.extend(users.iter().map(|&table| u8::from(table)));
        Some(())
    }

    fn port(&mut self, port: &Port, lack: Lack) -> Option<()> {
        let (model, firewall) = (self.model, port.attached.get::<FirewallGroup>());
        let is_unjudged = firewall.is_some() && lack.may_be_in(&[Pass, PortFirewall, RouterFirewall]);
        if let Some(router) = port.interface_of() {
            self.failed.insert(firewall?.into());
            self.stop_router(router);
            // The interface's firewall judges at the ports of the guests.
            if is_unjudged && self.seen.insert(port.network.into()) {
                model.referrers::<Port>(port.network).for_each(|guest| _ = self.stop_guest(guest));
            }
            return Some(());
        }
        if lack.0.is_none() {
            self.stop_unknown_unicast(port.network);
        }
        let slot = port.node_bindings().find(|node_binding| node_binding.node == self.node)?.slot;
        self.failed.insert(port.id.into());
        if is_unjudged {
            self.failed.extend(firewall.map(RecordRef::from));
            // It may be judging floods for others with the same firewall.
            self.close(model.get(port.network)?, Output, at_slot(slot));
        }
        let is_harmless = lack.is_in(&[
            Classify,
            Ownership,
            Overhear,
            Groups,
            Members,
            Switch,
            FloodUnknown,
            Underlay,
            Neighbour,
            Learned,
            Punt,
            Report,
        ]);
        (!is_harmless).then(|| self.stop_guest(port))?
    }

    fn stop_guest(&mut self, port: &Port) -> Option<()> {
        port.node_bindings().find(|node_binding| node_binding.node == self.node)?;
        self.failed.insert(port.id.into());
        self.close_all(port, &[Classify, Output]);
        Some(())
    }

    /// With no route it forwards nothing, wherever a packet has entered it.
    fn stop_router(&mut self, router: Id<Router>) -> Option<()> {
        let model = self.model;
        self.failed.insert(router.into());
        self.seen.insert(router.into()).then_some(())?;
        self.close_all(model.get(router)?, &[RouterIn, Route, Gateway]);
        model.referrers::<SiteConnection>(router).for_each(|connection| self.close_all(connection, &[Route]));
        Some(())
    }

    fn floating_ip(&mut self, floating: &FloatingIp, lack: Lack) -> Option<()> {
        self.failed.insert(floating.id.into());
        if lack.is_in(&[Neighbour, RouterIn]) {
            return Some(());
        }
        self.close_all(floating, &[Switch, GatewayIn, Exit]);
        // Without its translation, what the guest sends would leave under another address, and past the limits.
        let target = floating.target?;
        let is_from_guest =
            |flow: &Flow| flow.matches.get(Field::Ipv4Src) == Some(address_number(target.address.into()));
        match lack.0 {
            Some(flow) if !(lack.is_in(&[Exit]) && is_from_guest(flow)) => Some(()),
            Some(flow) if flow.matches.get_bits(AT_GATEWAY) == 0 => {
                self.stop_guest(self.model.get(target.port)?)
            }
            _ => self.stop_router(target.router),
        }
    }

    fn balancer(&mut self, balancer: &LoadBalancer, lack: Lack) -> Option<()> {
        self.failed.insert(balancer.id.into());
        if lack.0.is_none() {
            self.stop_unknown_unicast(balancer.network);
        }
        let to_members = [Neighbour, Services, Choose, Weights, Pick, Serve, Tally];
        if !lack.is_in(&to_members) && !lack.is_in(&[Answers, Filter, Exit, RouterIn]) {
            self.close(balancer, Switch, any().with(Field::EthDst, self.model.get(balancer.port)?.mac));
        }
        Some(())
    }

    /// Its rules hold only all together, so the connections that it would judge are refused.
    fn policy(&mut self, policy: &FirewallPolicy) -> Option<()> {
        self.seen.insert(policy.id.into()).then_some(())?;
        for group in self.model.referrers::<FirewallGroup>(policy.id) {
            for direction in [Direction::Ingress, Direction::Egress] {
                if group.policy(direction) == Some(policy.id) {
                    self.close(group, Policies, any().bits(INGRESS_RULES, direction == Direction::Ingress));
                }
            }
            self.fail_with_ports(group.id);
        }
        Some(())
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

    fn fail_with_ports<G: Record>(&mut self, group: Id<G>) -> Option<()> {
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

//! Random records of the service plugins. Each is fitted to the cloud as it is, so that it yields flows
//! until another change breaks it. What must be unique follows from a record's number.

use deuteron_topology::features::firewall::{Addresses, FirewallAction, FirewallPolicy, FirewallRule};
use deuteron_topology::features::packet_log::{Log, LogEvent, LoggedResource};
use deuteron_topology::features::qos::*;
use deuteron_topology::features::{firewall::FirewallGroup, port_forwarding::PortForwarding, trunk::Trunk};
use rand::seq::SliceRandom;

use super::balancers::{BALANCERS, LISTENERS, POOLS};
use super::*;

const QOS_POLICIES: u8 = 2;
const FIREWALLS: u8 = 3;
const FIREWALL_POLICIES: u8 = 2;
const FIREWALL_RULES: u8 = 6;
const TRUNKS: u8 = 2;
const FIRST_SUBPORT: u8 = 20;
/// No floating IP points at these guests, and each has a floating IP for its forwardings.
const FORWARDED: [u8; 2] = [6, 7];

type Maker = fn(&mut Cloud, u8) -> Option<()>;

/// Each with the count of numbers that it takes. None depends on a later one.
const MAKERS: &[(u8, Maker)] = &[
    (2 * TRUNKS, Cloud::subport),
    (QOS_POLICIES, Cloud::qos_policy),
    (2 * QOS_POLICIES, Cloud::rate_limits),
    (QOS_POLICIES, Cloud::marking_and_minimums),
    (FIREWALL_RULES, Cloud::firewall_rule),
    (FIREWALL_POLICIES, Cloud::firewall_policy),
    (FIREWALLS, Cloud::firewall),
    (4, Cloud::guard_guest),
    (2, Cloud::guard_interface),
    (6, Cloud::log),
    (6, Cloud::forwarding),
    (BALANCERS, Cloud::balancer),
    (POOLS, Cloud::member_pool),
    (3 * POOLS, Cloud::member),
    (LISTENERS, Cloud::listener),
    (BALANCERS, Cloud::monitor),
    (BALANCERS, Cloud::l7_policy),
    (BALANCERS, Cloud::balancer_appliance),
    (BALANCERS, Cloud::balancer_floating_ip),
    (ROUTERS, Cloud::vpn_service),
    (2 * ROUTERS, Cloud::site_connection),
    (3, Cloud::govern_guest),
    (1, Cloud::govern_network),
    (3, Cloud::govern_floating_ip),
];

impl Cloud {
    /// Makes, changes or removes one thing of a plugin's.
    pub fn change_plugin(&mut self) {
        if self.below(10) == 0 {
            let kinds = KINDS
                .iter()
                .skip_while(|&&kind| kind != QosPolicy::KIND)
                .chain([&deuteron_topology::Appliance::KIND]);
            let records: Vec<_> = kinds.flat_map(|&kind| self.model.refs(kind)).collect();
            if let Some(&record) = records.choose(&mut self.rng) {
                self.model.remove(record);
            }
        } else {
            let &(count, make) = MAKERS.choose(&mut self.rng).unwrap();
            let number = self.below(count);
            make(self, number);
        }
    }

    pub(super) fn make_every_plugin_record(&mut self) {
        for (row, &(count, make)) in MAKERS.iter().enumerate() {
            for number in 0..count {
                assert!(make(self, number).is_some(), "maker {row} has no place for its record {number}");
            }
        }
    }

    /// In an orderly cloud, records take the choices in turn, so that each is there.
    pub(super) fn pick<T: Clone>(&mut self, turn: u8, choices: &[T]) -> Option<T> {
        let index = usize::from(turn).checked_rem(choices.len())?;
        if self.is_orderly { Some(choices[index].clone()) } else { choices.choose(&mut self.rng).cloned() }
    }

    pub(super) fn put<T: Record>(&mut self, record: T) -> Option<()> {
        self.model.put(record).ok()
    }

    /// A slot that only the port of this number takes.
    pub(super) fn bind(port: &mut Port, number: u8, node: Id<Node>) {
        port.binding.node_binding = Some(NodeBinding { node, slot: 100 + u16::from(number) });
    }

    pub(super) fn number_of(network: Id<Network>) -> u8 {
        (0..NETWORKS).find(|&number| id(number) == network).unwrap()
    }

    pub(super) fn router_on(&self, network: Id<Network>) -> Option<Id<Router>> {
        self.model.referrers::<Port>(Router::interfaces_on(network)).find_map(Port::interface_of)
    }

    pub(super) fn put_floating_ip(
        &mut self,
        number: u8,
        target: Option<FloatingTarget>,
        attached: Attached,
    ) -> Option<()> {
        let own = self.port(floating_port(number), EXTERNAL);
        let (own_port, device_id) = (own.id, id::<FloatingIp>(number).to_string());
        self.put(Port { device_owner: FloatingIp::PORT_OWNER.into(), device_id, ..own })?;
        let (network, address) = (id(EXTERNAL), [10, 0, EXTERNAL, 10 + floating_port(number)].into());
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(FloatingIp { id, meta, key, network, own_port, address, target, attached })
    }

    fn attach<T: Record>(&mut self, mut port: Port, number: u8, count: u8) -> Option<()> {
        port.attached.set(self.maybe::<T>(number, count));
        self.put(port)
    }

    fn maybe<T: Record>(&mut self, turn: u8, count: u8) -> Option<Id<T>> {
        self.pick(turn, &Vec::from_iter((0..count).map(id))).filter(|_| self.mostly())
    }

    fn any_guest(&mut self, turn: u8) -> Option<Port> {
        let numbers = [0, 7, FIRST_SUBPORT].into_iter().chain(1..7);
        let guests: Vec<Port> = numbers.filter_map(|number| self.model.get(id(number)).cloned()).collect();
        self.pick(turn, &guests)
    }

    fn subport(&mut self, number: u8) -> Option<()> {
        let trunk = number % TRUNKS;
        let mut parent = self.model.get::<Port>(id(1 + trunk))?.clone();
        let network = self.pick(number, &[2, 3, 1])?;
        let mut port = self.port(FIRST_SUBPORT + number, network);
        if number < TRUNKS {
            (port.security.enabled, port.security.groups) = (true, [id(self.below(GROUPS))].into());
        }
        if self.mostly() {
            let vlan = 10 * (1 + u16::from(number)) + u16::from(self.below(2));
            (port.parent_port, port.device_owner) =
                (Some(ParentPort { port: parent.id, vlan }), "trunk:subport".into());
            parent.node().into_iter().for_each(|node| Self::bind(&mut port, FIRST_SUBPORT + number, node));
        }
        let admin_state_up = self.mostly();
        self.put(Trunk { id: id(trunk), meta: Meta::default(), port: parent.id, admin_state_up })?;
        parent.attached.set(Some(id::<Trunk>(trunk)));
        self.put(parent)?;
        self.put(port)
    }

    fn qos_policy(&mut self, number: u8) -> Option<()> {
        let shared = self.mostly();
        self.put(QosPolicy { id: id(number), meta: Meta::default(), shared, is_default: false })
    }

    fn qos_rule<T: RuleType>(&mut self, number: u8, terms: T) -> Option<()> {
        self.put(QosRule { id: id(number), meta: Meta::default(), policy: id(number % QOS_POLICIES), terms })
    }

    fn rate_limits(&mut self, number: u8) -> Option<()> {
        let direction = if number < QOS_POLICIES { Direction::Egress } else { Direction::Ingress };
        let (rate, burst) = (1000 * u32::from(1 + self.below(3)), 100 * u32::from(self.below(2)));
        // The second policy limits packets one way alone.
        if number != QOS_POLICIES + 1 && self.mostly() {
            self.qos_rule(number, PacketRateLimit { max_kpps: rate, max_burst_kpps: burst, direction })?;
        }
        self.qos_rule(number, BandwidthLimit { max_kbps: rate, max_burst_kbps: burst, direction })
    }

    fn marking_and_minimums(&mut self, number: u8) -> Option<()> {
        let (dscp_mark, min_kbps) = (self.pick(number, &[26, 8, 0])?, 100 * u32::from(1 + self.below(3)));
        self.qos_rule(number, DscpMarking { dscp_mark })?;
        self.qos_rule(number, MinimumPacketRate { min_kpps: 1, direction: RuleDirection::Any })?;
        self.qos_rule(number, MinimumBandwidth { min_kbps, direction: Direction::Egress })
    }

    fn govern_guest(&mut self, number: u8) -> Option<()> {
        let port = self.any_guest(number)?;
        self.attach::<QosPolicy>(port, number, QOS_POLICIES)
    }

    fn govern_network(&mut self, number: u8) -> Option<()> {
        let network = self.pick(number, &[3, 2, 1, EXTERNAL])?;
        let mut network = self.model.get::<Network>(id(network))?.clone();
        network.attached.set(self.maybe::<QosPolicy>(number, QOS_POLICIES));
        self.put(network)
    }

    fn govern_floating_ip(&mut self, number: u8) -> Option<()> {
        let mut all: Vec<_> = self.model.all::<FloatingIp>().cloned().collect();
        all.sort_by_key(|floating| floating.address);
        let mut floating = self.pick(2 * number, &all)?;
        floating.attached.set(self.maybe::<QosPolicy>(number, QOS_POLICIES));
        self.put(floating)
    }

    fn firewall_rule(&mut self, number: u8) -> Option<()> {
        use {FirewallAction::*, IpProtocol::*};
        let family = self.pick(number, &Family::BOTH)?;
        let protocol = self.pick(number, &[Some(Tcp), Some(Udp), Some(Tcp), Some(Icmp), None, None])?;
        let [source, destination] = [(); 2].map(|()| match self.below(3) {
            0 => None,
            1 => Some(Addresses::One(self.any_address(family))),
            _ => Some(Addresses::Prefix(self.prefix(family))),
        });
        let [source_port, destination_port] = [(); 2].map(|()| {
            let range = PortRange { first: 1 + u16::from(self.below(4)), last: 4 + u16::from(self.below(6)) };
            (matches!(protocol, Some(Tcp | Udp)) && self.below(2) == 0).then_some(range)
        });
        let (enabled, action) = (self.mostly(), self.pick(number, &[Reject, Deny, Allow])?);
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(FirewallRule {
            id,
            meta,
            key,
            shared: false,
            enabled,
            action,
            family,
            protocol,
            source,
            destination,
            source_port,
            destination_port,
        })
    }

    fn firewall_policy(&mut self, number: u8) -> Option<()> {
        let mut rules: Vec<_> = (0..FIREWALL_RULES).filter(|_| self.mostly()).map(id).collect();
        rules.shuffle(&mut self.rng);
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(FirewallPolicy { id, meta, key, shared: false, audited: false, rules })
    }

    fn firewall(&mut self, number: u8) -> Option<()> {
        let [ingress, egress] = [number, number + 1].map(|turn| self.maybe(turn, FIREWALL_POLICIES));
        let (id, meta, key, admin_state_up) = (id(number), Meta::default(), key(number), self.mostly());
        self.put(FirewallGroup { id, meta, key, admin_state_up, shared: false, ingress, egress })
    }

    fn guard_guest(&mut self, number: u8) -> Option<()> {
        let port = self.any_guest(number)?;
        self.attach::<FirewallGroup>(port, number, FIREWALLS)
    }

    fn guard_interface(&mut self, number: u8) -> Option<()> {
        let mut all: Vec<_> =
            self.model.all::<Port>().filter(|it| it.interface_of().is_some()).cloned().collect();
        all.sort_by_key(|port| port.key.0);
        let port = self.pick(2 * number, &all)?;
        self.attach::<FirewallGroup>(port, number + 1, FIREWALLS)
    }

    fn log(&mut self, number: u8) -> Option<()> {
        let (logged, group) = match number % 2 {
            0 => (LoggedResource::SecurityGroup, id::<SecurityGroup>(self.pick(number, &[0, 1, 2])?).uuid()),
            _ => (
                LoggedResource::FirewallGroup,
                id::<FirewallGroup>(self.pick(number / 2, &[0, 1, 2])?).uuid(),
            ),
        };
        let (group, port) = (Some(group), self.any_guest(number / 4).map(|port| port.id));
        let (group, port) =
            self.pick(number / 2, &[(group, None), (None, port), (None, None), (group, port)])?;
        let event = self.pick(number / 2, &[LogEvent::All, LogEvent::Accept, LogEvent::Drop])?;
        let (id, meta, key, enabled) = (id(number), Meta::default(), key(number), self.mostly());
        self.put(Log { id, meta, key, enabled, logged, group, port, event })
    }

    fn forwarding(&mut self, number: u8) -> Option<()> {
        let (floating, guest) = (FLOATING_IPS + number % 2, FORWARDED[usize::from(number % 2)]);
        let network = self.model.get::<Port>(id(guest))?.network;
        let mut attached =
            self.model.get::<FloatingIp>(id(floating)).map(|it| it.attached.clone()).unwrap_or_default();
        attached.set(Some(self.router_on(network)?));
        self.put_floating_ip(floating, None, attached)?;
        let first = 1000 + 100 * u16::from(number);
        let (one, range) = (PortRange::one, |first| PortRange { first, last: first + 4 });
        let shapes = [
            (one(first), one(first + 50)),
            (range(first), range(first)),
            (range(first), range(first + 50)),
            (range(first), one(first)),
        ];
        let (external, internal) = self.pick(number, &shapes)?;
        let protocol = self.pick(number / 2, &[IpProtocol::Tcp, IpProtocol::Udp])?;
        let (floating, port, address) =
            (id(floating), id(guest), [10, 0, Self::number_of(network), 10 + guest].into());
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(PortForwarding { id, meta, key, floating, protocol, external, port, address, internal })
    }

    /// Its port gets an interface at the next rewiring.
    pub(super) fn put_appliance(&mut self, appliance: Appliance, mut port: Port) -> Option<()> {
        port.attached.set(Some(appliance.id()));
        self.put(port)?;
        self.put(appliance)
    }
}

//! Random firewalls.

use deuteron_topology::features::firewall::{
    Addresses, FirewallAction, FirewallGroup, FirewallPolicy, FirewallRule,
};
use rand::seq::SliceRandom;

use super::super::*;

const FIREWALLS: u8 = 3;
const FIREWALL_POLICIES: u8 = 2;
const FIREWALL_RULES: u8 = 6;

pub struct Firewalls;

impl Feature for Firewalls {
    fn makers(&self) -> &[(u8, Maker)] {
        &[
            (FIREWALL_RULES, Cloud::firewall_rule),
            (FIREWALL_POLICIES, Cloud::firewall_policy),
            (FIREWALLS, Cloud::firewall),
            (4, Cloud::firewall_of_guest),
            (2, Cloud::firewall_of_interface),
        ]
    }

    fn enlarge(&self, model: &mut Model, record: &Stored, rng: &mut StdRng) -> Option<()> {
        let mut policy = record.downcast::<FirewallPolicy>()?.clone();
        let like = model.all::<FirewallRule>().next()?.clone();
        for _ in 0..8 {
            let (id, key) =
                (Id::new(uuid::Uuid::from_u128(rng.random())), Key(rng.random_range(999..999_999)));
            let range = PortRange {
                first: rng.random_range(0..100) * 2 + 1,
                last: rng.random_range(30_000..32_000) * 2,
            };
            let (protocol, ports) = (Some(IpProtocol::Tcp), [Some(range), Some(PortRange::one(53))]);
            let [source_port, destination_port] = ports;
            let rule = FirewallRule { id, key, protocol, source_port, destination_port, ..like.clone() };
            model.put(FirewallRule { enabled: true, ..rule }).ok()?;
            policy.rules.push(id);
        }
        model.put(policy).ok()
    }
}

impl Cloud {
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

    fn firewall_of_guest(&mut self, number: u8) -> Option<()> {
        let port = self.any_guest(number)?;
        self.attach::<FirewallGroup>(port, number, FIREWALLS)
    }

    fn firewall_of_interface(&mut self, number: u8) -> Option<()> {
        let mut all: Vec<_> =
            self.model.all::<Port>().filter(|it| it.interface_of().is_some()).cloned().collect();
        all.sort_by_key(|port| port.key.0);
        let port = self.pick(2 * number, &all)?;
        self.attach::<FirewallGroup>(port, number + 1, FIREWALLS)
    }
}

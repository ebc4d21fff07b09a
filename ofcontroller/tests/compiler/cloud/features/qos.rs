//! Random QoS policies.

use deuteron_topology::features::qos::*;

use super::super::*;

const QOS_POLICIES: u8 = 2;

pub struct Qos;

impl Feature for Qos {
    fn makers(&self) -> &[(u8, Maker)] {
        &[
            (QOS_POLICIES, Cloud::qos_policy),
            (2 * QOS_POLICIES, Cloud::rate_limits),
            (QOS_POLICIES, Cloud::marking_and_minimums),
            (3, Cloud::qos_of_guest),
            (1, Cloud::qos_of_network),
            (3, Cloud::qos_of_floating_ip),
        ]
    }
}

impl Cloud {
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

    fn qos_of_guest(&mut self, number: u8) -> Option<()> {
        let port = self.any_guest(number)?;
        self.attach::<QosPolicy>(port, number, QOS_POLICIES)
    }

    fn qos_of_network(&mut self, number: u8) -> Option<()> {
        let network = self.pick(number, &[3, 2, 1, EXTERNAL])?;
        let mut network = self.model.get::<Network>(id(network))?.clone();
        network.attached.set(self.maybe::<QosPolicy>(number, QOS_POLICIES));
        self.put(network)
    }

    fn qos_of_floating_ip(&mut self, number: u8) -> Option<()> {
        let mut all: Vec<_> = self.model.all::<FloatingIp>().cloned().collect();
        all.sort_by_key(|floating| floating.address);
        let mut floating = self.pick(2 * number, &all)?;
        floating.attached.set(self.maybe::<QosPolicy>(number, QOS_POLICIES));
        self.put(floating)
    }
}

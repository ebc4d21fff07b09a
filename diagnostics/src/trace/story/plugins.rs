//! The steps that the service plugins take.

use std::net::SocketAddr;

use deuteron_openflow::{Field, Subfield};
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::firewall::FirewallRule;
use deuteron_topology::features::load_balancer::{Listener, Member};
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::features::qos::{
    BandwidthLimit, DscpMarking, MinimumBandwidth, PacketRateLimit, QosPolicy, QosRule, RuleType,
};
use deuteron_topology::{Direction, FloatingIp, Id, Port, Record, RecordRef};

use super::{Story, words};
use crate::trace::StepKind;
use crate::trace::scene::Scene;
use crate::trace::walk::{Event, Headers, Packet};
use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::register::{
    ALLOWED, GOVERNED, INBOUND, METERED_IN, METERED_OUT, RULE, SLOT, SUBJECT,
};

impl Story<'_> {
    pub(super) fn plugin_lookup(&mut self, event: &Event) -> Option<()> {
        match event.table()? {
            Table::FirewallLog if event.packet.has(ALLOWED) => self.firewall(event),
            Table::Steer => self.disguise(&event.packet),
            Table::Guard | Table::Output | Table::Switch | Table::GatewayIn | Table::Address => {
                self.qos(event)
            }
            _ => None,
        }
    }

    fn firewall(&mut self, Event { node, packet, .. }: &Event) -> Option<()> {
        let (scene, way) = (self.scene, if packet.has(INBOUND) { "in" } else { "out" });
        let group: &FirewallGroup = scene.tagged(packet.bits(SUBJECT))?;
        let rule: &FirewallRule = scene.tagged(packet.bits(RULE))?;
        let reason = if packet.is_tracked_reply() {
            ", as the reply to a connection that it allows".into()
        } else {
            words::by_firewall_rule(scene, rule)
        };
        let port = scene.in_slot(*node, packet.bits(SLOT))?;
        let text = format!("{} lets it {way}{reason}", scene.name(group.id));
        self.say(StepKind::Firewall, text, &[group.id.into(), rule.id.into(), port.id.into()]);
        Some(())
    }

    /// Tells of a translation, if it is a balancer's or a forwarding's.
    pub(super) fn steering(&mut self, packet: &Packet, before: Headers, is_reply: bool) -> Option<()> {
        let (scene, after, mark) = (self.scene, packet.headers()?, packet.get(Field::CtMark));
        let change = if is_reply {
            let source = |it: Headers| SocketAddr::new(it.source, it.ports().0);
            format!("changes the source back from {} to {}", source(before), source(after))
        } else {
            let destination = |it: Headers| SocketAddr::new(it.destination, it.ports().1);
            format!("changes the destination from {} to {}", destination(before), destination(after))
        };
        if let Some(&PortForwarding { id, floating, port, .. }) = scene.tagged(mark) {
            let text = format!("a port forwarding of {} {change}", scene.name(floating));
            self.say(StepKind::Nat, text, &[id.into(), floating.into(), port.into()]);
            return Some(());
        }
        let listener: &Listener = scene.tagged(mark)?;
        let member: &Member = scene.model.get(Id::new(uuid::Uuid::from_u128(packet.get(Field::CtLabel))))?;
        let (balancer, chosen) = (scene.name(listener.balancer), scene.name(member.id));
        let text = match is_reply {
            true => format!("{balancer} {change}"),
            false => format!("{} of {balancer} picks {chosen}, and {change}", scene.name(listener.id)),
        };
        self.say(StepKind::Balance, text, &[listener.balancer.into(), listener.id.into(), member.id.into()]);
        let is_rival = |other: &Member| {
            other.id != member.id
                && other.is_in_service()
                && other.weight > 0
                && other.backup == member.backup
        };
        if scene.model.referrers(member.pool).any(is_rival) {
            self.caveat(format!(
                "Of the members that {balancer} spreads connections over, only the first, {chosen}, was followed."
            ));
        }
        Some(())
    }

    fn disguise(&mut self, packet: &Packet) -> Option<()> {
        let (scene, headers) = (self.scene, packet.headers().filter(|it| it.source == it.destination)?);
        let balancer = scene.model.get(scene.tagged::<Listener>(packet.get(Field::CtMark))?.balancer)?;
        let (name, old, new) = (scene.name(balancer.id), headers.source, balancer.address);
        let text = format!("the member is the sender, so {name} changes the source from {old} to {new}");
        self.say(StepKind::Balance, text, &[balancer.id.into()]);
        Some(())
    }

    /// A flow of QoS is one that waits for the flag of its limits.
    fn qos(&mut self, event: &Event) -> Option<()> {
        let (scene, flow) = (self.scene, event.flow()?);
        let awaits =
            |flag: Subfield| flow.matches.entry(flag.field).is_some_and(|it| it.mask & flag.mask() != 0);
        let is_ingress = match [GOVERNED, METERED_IN, METERED_OUT].map(awaits) {
            [true, ..] => event.table() == Some(Table::Output),
            [_, is_in, is_out] => (is_in || is_out).then_some(is_in)?,
        };
        let host = Cookie(flow.cookie).record(&scene.model)?;
        let policy = scene.qos_policy(host)?;
        let direction = if is_ingress { Direction::Ingress } else { Direction::Egress };
        let measures = match scene.sees(policy) {
            true => scene.measures(policy, direction, host.kind == Port::KIND).join(", and "),
            false => "applies to it".into(),
        };
        let text = format!("{} of {} {measures}", scene.name(policy), scene.name(host));
        self.say(StepKind::Qos, text, &[policy.into(), host]);
        Some(())
    }

    /// Tells of a packet that an appliance takes, if the port is one's.
    pub(super) fn hand_over(&mut self, port: &Port, headers: Headers) -> Option<()> {
        let (scene, name) = (self.scene, self.scene.name(port.id));
        let appliance = scene.appliance_of(port)?;
        let connection = appliance
            .router(&scene.model)
            .and_then(|router| scene.site_connection(router.id, headers.source, headers.destination));
        let records = [port.id.into(), scene.employer(appliance)].into_iter();
        let records: Vec<_> = records.chain(connection.map(|it| it.id.into())).collect();
        let onward =
            connection.map(|it| format!(", to encrypt for {}", scene.name(it.id))).unwrap_or_default();
        self.say(StepKind::Deliver, format!("{name} receives {headers}{onward}"), &records);
        if !self.is_reply || connection.is_some() {
            self.caveat(format!(
                "The trace ends at {name}, and does not follow what that does with the packet."
            ));
        }
        if let Some((connection, state)) =
            connection.filter(|it| scene.sees(it.id)).and_then(|it| Some((it, scene.outage(it)?)))
        {
            self.caveat(format!("No packet passes {} now, as it is {state}.", scene.name(connection.id)));
        }
        if let Some(problem) = appliance.problem.as_ref().filter(|_| scene.sight.is_operator()) {
            self.caveat(format!("The agent cannot run {name} as wanted: {problem}."));
        }
        Some(())
    }
}

impl Scene {
    /// That of a port or a floating IP.
    fn qos_policy(&self, host: RecordRef) -> Option<Id<QosPolicy>> {
        if let Some(port) = host.id::<Port>().and_then(|port| self.model.get(port)) {
            return QosPolicy::of_port(port, self.model.get(port.network)?);
        }
        let floating = self.model.get(host.id::<FloatingIp>()?)?;
        floating.attached.get().or_else(|| self.model.get(floating.network)?.attached.get())
    }

    fn terms<T: RuleType>(&self, policy: Id<QosPolicy>, direction: Direction) -> Option<&T> {
        self.model
            .referrers::<QosRule<T>>(policy)
            .map(|rule| &rule.terms)
            .find(|it| it.way() == direction.into())
    }

    fn measures(&self, policy: Id<QosPolicy>, direction: Direction, has_queue: bool) -> Vec<String> {
        let bits = self.terms::<BandwidthLimit>(policy, direction).filter(|it| it.max_kbps > 0);
        let packets = self.terms::<PacketRateLimit>(policy, direction).filter(|it| it.max_kpps > 0);
        let minimum = self.terms::<MinimumBandwidth>(policy, direction).filter(|_| has_queue);
        let measures = [
            bits.map(|it| format!("limits it to {} kbit/s", it.max_kbps)),
            packets.map(|it| format!("limits it to {},000 packets a second", it.max_kpps)),
            self.terms::<DscpMarking>(policy, direction)
                .map(|it| format!("marks it with DSCP {}", it.dscp_mark)),
            minimum.map(|it| format!("queues it for a minimum of {} kbit/s", it.min_kbps)),
        ];
        measures.into_iter().flatten().collect()
    }
}

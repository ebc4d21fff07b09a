//! Packets that a firewall refuses.

use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::firewall::{FirewallAction, FirewallPolicy, FirewallRule};
use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::{Direction, Port, Router};

use crate::trace::scene::Scene;
use crate::trace::story::words;
use crate::trace::walk::{Event, Headers, Transport};
use crate::trace::{Cause, Loss};
use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::register::{ALLOWED, INGRESS_RULES, RULE, SCREENED, SLOT, SUBJECT};

/// One group's refusal of one connection.
struct Refusal<'a> {
    scene: &'a Scene,
    group: &'a FirewallGroup,
    rule: Option<&'a FirewallRule>,
    direction: Direction,
    /// Of the packet that opened the connection.
    headers: Headers,
}

impl Scene {
    /// `path` ends with the drop.
    pub(super) fn firewalled(&self, path: &[&Event]) -> Option<Loss> {
        let [.., cause, last] = path else { return None };
        if !last.packet.has(SCREENED) || last.packet.has(ALLOWED) {
            let dropper = Cookie(cause.flow()?.cookie).record(&self.model)?;
            let Some(balancer) = dropper.id::<LoadBalancer>() else {
                return self.bypassing(self.model.get(dropper.id()?)?);
            };
            let network = self.model.get(balancer)?.network;
            return self.model.referrers(Router::interfaces_on(network)).find_map(|it| self.bypassing(it));
        }
        // Groups that are asked after the one that refused overwrite its tag.
        let Event { node, packet, .. } =
            path.iter().rfind(|event| event.table() == Some(Table::FirewallLog))?;
        let port = self.in_slot(*node, packet.bits(SLOT)).filter(|port| self.knows(port))?;
        let refusal = Refusal {
            scene: self,
            group: self.tagged(packet.bits(SUBJECT))?,
            rule: self.tagged(packet.bits(RULE)),
            direction: if packet.has(INGRESS_RULES) { Direction::Ingress } else { Direction::Egress },
            headers: packet
                .headers()
                .map(|now| if packet.is_tracked_reply() { now.reversed() } else { now })?,
        };
        Some(refusal.loss(port))
    }

    /// A group on a router's interface judges at guests' ports, and this packet would pass none.
    fn bypassing(&self, interface: &Port) -> Option<Loss> {
        let group = interface.attached.get::<FirewallGroup>()?;
        let text = format!(
            "{} guards {} on {}, which therefore routes only for the guests' ports there",
            self.name(group),
            self.name(self.party(interface)),
            self.name(interface.network)
        );
        let advice =
            "To route for other routers or for hosts on the wire, move the group to the guests' ports.";
        Some(self.loss(Cause::Firewall, group, text).advise(advice))
    }
}

impl Refusal<'_> {
    fn pick<T>(&self, ingress: T, egress: T) -> T {
        if self.direction == Direction::Ingress { ingress } else { egress }
    }

    fn loss(&self, port: &Port) -> Loss {
        let Self { scene, group, rule, direction, headers } = *self;
        let (name, traffic, at) = (scene.name(group.id), words::traffic(headers), scene.name(port.id));
        let what = self.pick(
            format!("{traffic} from {} to {at}", headers.source),
            format!("{traffic} from {at} to {}", headers.destination),
        );
        let verb =
            if rule.is_some_and(|it| it.action == FirewallAction::Reject) { "rejects" } else { "denies" };
        let policy = group.policy(direction).and_then(|policy| scene.model.get(policy));
        let why = match (rule, policy) {
            _ if !scene.sees(group.id) => String::new(),
            _ if !group.admin_state_up => ", as the group is down".into(),
            (Some(rule), _) => words::by_firewall_rule(scene, rule),
            (None, Some(policy)) => format!(", as no rule of {} matches", scene.name(policy.id)),
            (None, None) => format!(", as no {} policy is set", self.pick("ingress", "egress")),
        };
        let mut loss = scene.loss(Cause::Firewall, group.id, format!("{name} {verb} {what}{why}"));
        let parts = [rule.map(|it| it.id.into()), policy.map(|it| it.id.into())].into_iter().flatten();
        let records = parts.filter(|_| scene.sees(group.id)).chain([port.id.into()]);
        loss.records.extend(records.filter_map(|record| scene.mention(record)));
        self.remedy(loss, policy)
    }

    fn remedy(&self, loss: Loss, policy: Option<&FirewallPolicy>) -> Loss {
        let Self { scene, group, .. } = *self;
        if !scene.owns(group) {
            return loss.advise("Only the group's owner can allow it.");
        }
        if !group.admin_state_up {
            return loss.advise("Enable the group.").run(scene.setting("firewall group", "--enable", group));
        }
        let project = scene.on_behalf(&policy.map_or(&group.meta, |policy| &policy.meta).project_id);
        let (rule, options) = self.new_rule();
        let create = format!("openstack firewall group rule create{project} --action allow {options} {rule}");
        match policy {
            Some(policy) if !scene.owns(policy) => {
                loss.advise("Only the policy's owner can allow it. Give the group another policy.")
            }
            Some(policy) => {
                let place =
                    self.rule.map(|it| format!(" --insert-before {}", scene.word(it))).unwrap_or_default();
                loss.advise(format!(
                    "To allow it, add a rule{}.",
                    self.rule.map_or("", |_| " ahead of that one")
                ))
                .run(create)
                .run(format!("openstack firewall group policy add rule{place} {} {rule}", scene.word(policy)))
            }
            None => {
                let way = self.pick("ingress", "egress");
                let policy = format!("{way}-{:.8}", group.id.to_string());
                loss.advise("To allow it, give the group a policy with a rule.")
                    .run(create)
                    .run(format!(
                        "openstack firewall group policy create{project} --firewall-rule {rule} {policy}"
                    ))
                    .run(scene.setting("firewall group", &format!("--{way}-firewall-policy {policy}"), group))
            }
        }
    }

    /// The name and the options of the narrowest rule that allows the connection.
    fn new_rule(&self) -> (String, String) {
        let Headers { source, destination, transport } = self.headers;
        let (label, protocol) = match transport {
            Transport::Tcp { to, .. } => (format!("tcp-{to}"), format!("tcp --destination-port {to}")),
            Transport::Udp { to, .. } => (format!("udp-{to}"), format!("udp --destination-port {to}")),
            Transport::Icmp { .. } => ("icmp".into(), "icmp".into()),
            Transport::Other { .. } => ("any".into(), "any".into()),
        };
        let family = self.headers.family().pick("", "--ip-version 6 ");
        let ends = format!("--source-ip-address {source} --destination-ip-address {destination}");
        (format!("allow-{label}-{source}-to-{destination}"), format!("{family}--protocol {protocol} {ends}"))
    }
}

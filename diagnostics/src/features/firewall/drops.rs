//! Packets that a firewall refuses.

use deuteron_ofcontroller::features::firewall::layout::{AT_FIREWALL, FirewallTable};
use deuteron_ofcontroller::pipeline::register::{ALLOWED, INGRESS_RULES, RULE, SLOT, SUBJECT};
use deuteron_topology::features::firewall::{FirewallAction, FirewallGroup, FirewallPolicy, FirewallRule};
use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::{Direction, Port, Router};

use super::by_rule;
use crate::trace::{
    Cause, Command, Context, DropReport, Dropped, Event, ExtraProperty, Headers, Transport, describe,
};

const DENIED: Cause = Cause::feature("firewall");

/// One group's denial of one connection.
struct Denial<'a> {
    context: &'a Context,
    group: &'a FirewallGroup,
    rule: Option<&'a FirewallRule>,
    direction: Direction,
    /// Of the packet that opened the connection.
    headers: Headers,
}

pub fn diagnose(context: &Context, dropped: &Dropped) -> Option<DropReport> {
    let Dropped { packet, path, .. } = dropped;
    if !packet.has(AT_FIREWALL) || packet.has(ALLOWED) {
        let dropper = dropped.requested_by?;
        let Some(balancer) = dropper.id::<LoadBalancer>() else {
            return bypassing(context, context.model.get(dropper.id()?)?);
        };
        let network = context.model.get(balancer)?.network;
        return context.model.referrers(Router::interfaces_on(network)).find_map(|it| bypassing(context, it));
    }
    // Groups that are asked after the one that refused overwrite its tag.
    let Event { node, packet, .. } = path.iter().rfind(|event| event.is_in(FirewallTable::FirewallLog))?;
    let port = context.port_in_slot(*node, packet.bits(SLOT)).filter(|port| context.can_inspect(port))?;
    let denial = Denial {
        context,
        group: context.tagged(packet.bits(SUBJECT))?,
        rule: context.tagged(packet.bits(RULE)),
        direction: if packet.has(INGRESS_RULES) { Direction::Ingress } else { Direction::Egress },
        headers: packet.headers().map(|now| if packet.is_tracked_reply() { now.reversed() } else { now })?,
    };
    Some(denial.report(port))
}

/// A group on a router's interface filters at guests' ports, and this packet would pass none.
fn bypassing(context: &Context, interface: &Port) -> Option<DropReport> {
    let group = interface.attached.get::<FirewallGroup>()?;
    let text = format!(
        "{} guards {} on {}, which therefore routes only for the guests' ports there",
        context.name(group),
        context.name(context.owner_of(interface)),
        context.name(interface.network)
    );
    let advice = "To route for other routers or for hosts on the provider network, move the group to the guests' ports.";
    Some(context.drop_report(DENIED, group, text).advise(advice))
}

impl Denial<'_> {
    fn pick<T>(&self, ingress: T, egress: T) -> T {
        if self.direction == Direction::Ingress { ingress } else { egress }
    }

    fn report(&self, port: &Port) -> DropReport {
        let Self { context, group, rule, direction, headers } = *self;
        let (name, traffic, at) = (context.name(group.id), describe::traffic(headers), context.name(port.id));
        let what = self.pick(
            format!("{traffic} from {} to {at}", headers.source),
            format!("{traffic} from {at} to {}", headers.destination),
        );
        let verb =
            if rule.is_some_and(|it| it.action == FirewallAction::Reject) { "rejects" } else { "denies" };
        let policy = group.policy(direction).and_then(|policy| context.model.get(policy));
        let why = match (rule, policy) {
            _ if !context.can_read(group.id) => String::new(),
            _ if !group.admin_state_up => ", as the group is down".into(),
            (Some(rule), _) => by_rule(context, rule),
            (None, Some(policy)) => format!(", as no rule of {} matches", context.name(policy.id)),
            (None, None) => format!(", as no {} policy is set", self.pick("ingress", "egress")),
        };
        let mut report = context.drop_report(DENIED, group.id, format!("{name} {verb} {what}{why}"));
        let parts = [rule.map(|it| it.id.into()), policy.map(|it| it.id.into())].into_iter().flatten();
        let records = parts.filter(|_| context.can_read(group.id)).chain([port.id.into()]);
        report.records.extend(records.filter_map(|record| context.link_to(record)));
        self.remedy(report, policy)
    }

    fn remedy(&self, report: DropReport, policy: Option<&FirewallPolicy>) -> DropReport {
        let Self { context, group, .. } = *self;
        if !context.owns(group) {
            return report.advise("Ask the group's owner to allow it.");
        }
        if !group.admin_state_up {
            return report.advise("Enable the group.").run(context.enable_command("firewall group", group));
        }
        let project = &policy.map_or(&group.meta, |policy| &policy.meta).project_id;
        let (stem, options) = self.new_rule();
        let rule = context.new_name::<FirewallRule>(&stem);
        // A shared policy takes only shared rules, and a shared group only shared policies.
        let (share, attributes): (_, &[_]) = match policy.map_or(group.shared, |policy| policy.shared) {
            true => ("--share ", &["name", "shared"]),
            false => ("", &["name"]),
        };
        let create = context.create_command::<FirewallRule>(
            ("firewall group rule", ExtraProperty::Lacking),
            project,
            (&format!("{share}--action allow {options} {rule}"), attributes),
        );
        match policy {
            Some(policy) if !context.owns(policy) => {
                report.advise("Ask the policy's owner to allow it, or give the group another policy.")
            }
            Some(policy) => {
                // With no place named, the rule goes first.
                let before = self.rule.filter(|it| context.can_read(it.id));
                let place = before
                    .map(|it| format!(" --insert-before {}", context.shell_arg(it)))
                    .unwrap_or_default();
                let words =
                    format!("firewall group policy add rule{place} {} {rule}", context.shell_arg(policy));
                report
                    .advise(format!(
                        "To allow it, add a rule{}.",
                        self.rule.map_or("", |_| " ahead of that one")
                    ))
                    .run(create)
                    .run(Command::action(policy.id, "insert_rule", words))
            }
            None => {
                let way = self.pick("ingress", "egress");
                let policy =
                    context.new_name::<FirewallPolicy>(&format!("{way}-{:.8}", group.id.to_string()));
                let option = format!("--{way}-firewall-policy {policy}");
                let slot = self.pick(&["ingress_firewall_policy_id"], &["egress_firewall_policy_id"]);
                report
                    .advise("To allow it, give the group a policy with a rule.")
                    .run(create)
                    .run(context.create_command::<FirewallPolicy>(
                        ("firewall group policy", ExtraProperty::Lacking),
                        project,
                        (&format!("{share}--firewall-rule {rule} {policy}"), attributes),
                    ))
                    .run(context.set_command("firewall group", (&option, slot), group))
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

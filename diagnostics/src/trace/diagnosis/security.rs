//! Packets that port security or security groups refuse.

use std::net::IpAddr;

use deuteron_openflow::Field;
use deuteron_topology::{Direction, Port, SecurityGroup, SecurityRule};
use ipnet::IpNet;

use crate::trace::context::{Context, ExtraProperty};
use crate::trace::describe;
use crate::trace::packet::{Headers, Packet, Transport};
use crate::trace::{Cause, DropReport};

const MAX_RULES_LISTED: usize = 4;
/// The ports that clients pick from, on Linux and elsewhere.
const CLIENT_PORTS: &str = "32768:65535";
const RULE: &[&str] =
    &["direction", "ethertype", "protocol", "port_range_min", "port_range_max", "remote_ip_prefix"];
/// The client sends the port's other pairs again, with their MACs.
const PAIRS: &[&str] =
    &["allowed_address_pairs", "allowed_address_pairs:ip_address", "allowed_address_pairs:mac_address"];

impl Context {
    pub(super) fn no_rule(&self, port: &Port, packet: &Packet, is_ingress: bool) -> Option<DropReport> {
        let groups: Vec<_> = port.security.groups.iter().filter_map(|&group| self.model.get(group)).collect();
        // A stateful group filters a reply as the packet that it answers.
        let is_tracked_reply = groups.iter().any(|group| group.stateful) && packet.is_tracked_reply();
        let headers = packet.headers().map(|now| if is_tracked_reply { now.reversed() } else { now })?;
        let (cause, direction, way, far) = match is_ingress {
            true => (Cause::NoIngressRule, Direction::Ingress, "in", format!("from {}", headers.source)),
            false => (Cause::NoEgressRule, Direction::Egress, "out", format!("to {}", headers.destination)),
        };
        let (name, traffic) = (self.name(port.id), describe::traffic(headers));
        let text = match groups[..] {
            [] => format!("{name} has no security group, so nothing lets {way} {traffic} {far}"),
            [group] => {
                format!("{} of {name} has no rule that lets {way} {traffic} {far}", self.name(group.id))
            }
            _ => format!("none of the {} security groups of {name} lets {way} {traffic} {far}", groups.len()),
        };
        let mut report = self.drop_report(cause, port.id, text);
        report.records.extend(groups.iter().filter_map(|group| self.link_to(group.id.into())));

        let is_stateless = groups.first().is_some_and(|group| !group.stateful);
        let is_reply = is_stateless
            && (!headers.is_opening() || headers.ports().1 >= 49152 && headers.ports().0 < 49152);
        let note = if is_reply { "A stateless group needs rules for replies too. " } else { "" };
        let report = report.advise(format!(
            "{note}{}To allow it, add a rule.",
            self.similar_rules(&groups, direction, headers)
        ));
        let (options, project) = (rule_options(headers, is_ingress, is_reply), &port.meta.project_id);
        let add_rule = |group: &str| {
            let (noun, words) = (("security group rule", ExtraProperty::Taken), format!("{options} {group}"));
            self.create_command::<SecurityRule>(noun, project, (&words, RULE))
        };
        // The default group is the last choice, as every new port of the project joins it.
        let own = groups.iter().filter(|group| group.meta.project_id == *project && self.can_read(group.id));
        Some(match own.min_by_key(|group| group.is_default()) {
            Some(group) => report.run(add_rule(&self.shell_arg(*group))),
            None if self.appliance_of(port).is_some() => report,
            None => {
                let group = self.new_name::<SecurityGroup>(&format!("port-{:.8}", port.id.to_string()));
                // A port's groups must be of one kind, whatever the project's default is.
                let kind =
                    groups.first().map_or("", |it| if it.stateful { "--stateful " } else { "--stateless " });
                let (noun, words) = (("security group", ExtraProperty::Taken), format!("{kind}{group}"));
                let joining = format!("--security-group {group}");
                report
                    .run(self.create_command::<SecurityGroup>(noun, project, (&words, &["name", "stateful"])))
                    .run(add_rule(&group))
                    .run(self.set_command("port", (&joining, &["security_groups"]), port))
            }
        })
    }

    /// Lists the rules that come closest to allowing the packet.
    fn similar_rules(&self, groups: &[&SecurityGroup], direction: Direction, headers: Headers) -> String {
        let rules = groups
            .iter()
            .flat_map(|group| self.model.referrers::<SecurityRule>(SecurityRule::of_group(group.id)));
        let mut rules: Vec<_> = rules
            .filter(|it| (it.direction, it.family) == (direction, headers.family()) && self.can_read(it.id))
            .collect();
        rules.sort_by_key(|rule| {
            let is_other =
                rule.protocol.as_ref().is_some_and(|it| ![0, headers.protocol()].contains(&it.number));
            (is_other, rule.port_range_min.map(|port| port.abs_diff(headers.ports().1)))
        });
        let mut listed: Vec<_> =
            rules.iter().take(MAX_RULES_LISTED).map(|rule| describe::rule(self, rule)).collect();
        listed
            .extend((rules.len() > listed.len()).then(|| format!("and {} more", rules.len() - listed.len())));
        let way = if direction == Direction::Ingress { "in" } else { "out" };
        if listed.is_empty() {
            String::new()
        } else {
            format!("The rules let {way} only: {}. ", listed.join("; "))
        }
    }

    pub(super) fn spoofed(&self, port: Option<&Port>, packet: &Packet) -> DropReport {
        let mac = packet.mac(Field::EthSrc);
        let source = packet
            .headers()
            .map_or(IpAddr::from((packet.get(Field::ArpSpa) as u32).to_be_bytes()), |it| it.source);
        let Some(port) = port else {
            return DropReport::new(
                Cause::ForgedSource,
                format!("port security refuses the source MAC {mac}"),
            );
        };
        let other_mac = if mac == port.mac { String::new() } else { format!(",mac-address={mac}") };
        let text = format!(
            "port security refuses the source {source}, which is not an address of {}",
            self.name(port.id)
        );
        let report = self.drop_report(Cause::ForgedSource, port.id, text);
        if self.appliance_of(port).is_some() {
            return report.advise("Send from the port's own address.");
        }
        let option = format!("--allowed-address ip-address={source}{other_mac}");
        report.advise("Give the port an allowed address pair.").run(self.set_command(
            "port",
            (&option, PAIRS),
            port,
        ))
    }

    /// `port` is `None` for a host outside.
    pub(super) fn rogue_dhcp(&self, port: Option<&Port>) -> DropReport {
        let Some(port) = port else {
            return DropReport::new(
                Cause::ForgedService,
                "a router takes no DHCP answer from outside".into(),
            )
            .advise("Put the DHCP server on the guests' own network.");
        };
        // Port security cannot be turned off under groups or pairs.
        let options: (_, &[_]) = match port.security.address_pairs.is_empty() {
            true => {
                ("--no-security-group --disable-port-security", &["security_groups", "port_security_enabled"])
            }
            false => (
                "--no-security-group --no-allowed-address --disable-port-security",
                &["security_groups", "allowed_address_pairs", "port_security_enabled"],
            ),
        };
        self.drop_report(
            Cause::ForgedService,
            port.id,
            format!("port security does not let {} answer DHCP", self.name(port.id)),
        )
        .advise("A DHCP server needs a port with security off.")
        .run(self.appliance_of(port).is_none().then(|| self.set_command("port", options, port)))
    }
}

fn rule_options(headers: Headers, is_ingress: bool, is_reply: bool) -> String {
    let ports = |to: u16| if is_reply { CLIENT_PORTS.into() } else { to.to_string() };
    let protocol = match headers.transport {
        Transport::Tcp { to, .. } => format!("tcp --dst-port {}", ports(to)),
        Transport::Udp { to, .. } => format!("udp --dst-port {}", ports(to)),
        Transport::Icmp { kind, .. } => {
            format!("{} --icmp-type {kind}", headers.family().pick("icmp", "ipv6-icmp"))
        }
        Transport::Other { protocol } => protocol.to_string(),
    };
    let (direction, far) =
        if is_ingress { ("ingress", headers.source) } else { ("egress", headers.destination) };
    let family = headers.family().pick("", " --ethertype IPv6");
    format!("--{direction}{family} --protocol {protocol} --remote-ip {}", IpNet::from(far))
}

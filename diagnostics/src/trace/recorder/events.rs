//! Which events become a step, and what each step says.

use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::matching::destination;
use deuteron_ofcontroller::pipeline::register::{ALLOWED, INBOUND, MARKED_REDIRECT, NETWORK, ROUTER, SLOT};
use deuteron_openflow::{Action, Field, Flow};
use deuteron_topology::{
    Family, FloatingIp, Id, Network, Node, Port, RESERVED_TUNNEL_IDS, RecordRef, Router, SecurityRule,
};

use super::{Doubt, Recorder, describe};
use crate::trace::StepKind;
use crate::trace::interpreter::{Disposition, Event, EventKind, Interpreter, Translation};
use crate::trace::packet::{Headers, Packet};

/// What earlier lookups have found, for a step that a later lookup adds.
#[derive(Default)]
struct Pending<'a> {
    rule: Option<&'a SecurityRule>,
    route: Option<&'a Flow>,
    /// A gateway routes again what a node has routed to it.
    is_routed: bool,
    /// The last port that was said to have no rules. A packet may pass a port's filter more than once.
    open: Option<Id<Port>>,
}

impl<'a> Recorder<'a> {
    /// With `has_arrived`, the path ends at the receiver.
    pub fn add_path(&mut self, interpreter: &Interpreter, path: &[&Event<'a>], has_arrived: bool) {
        let mut pending = Pending::default();
        for event in path {
            self.add_lookup(event);
            self.note_doubts(event);
            let (context, packet) = (self.context, &event.packet);
            match event.kind {
                EventKind::Lookup { .. } => {
                    context.features.iter().for_each(|feature| feature.describe_lookup(self, event));
                    self.lookup(event, &mut pending);
                    for copy in interpreter.copies_from(event) {
                        context.features.iter().for_each(|feature| feature.describe_copy(self, &copy));
                    }
                }
                EventKind::Translated { before, is_reply } => {
                    let nat = Translation { packet, before, is_reply };
                    (context.features.iter().find_map(|feature| feature.describe_nat(self, &nat)))
                        .or_else(|| self.translation(packet, before, is_reply));
                }
                EventKind::Tunnelled { kind, to } => {
                    let (id, kind) = (packet.get(Field::TunId) as u32, kind.name().to_uppercase());
                    let tunnel =
                        if RESERVED_TUNNEL_IDS.contains(&id) { kind } else { format!("{kind} {id}") };
                    let text =
                        format!("{tunnel} carries it from {} to {}", context.host(event.node), to.host());
                    self.add_step(StepKind::Tunnel, text, &[to.id.into()]);
                }
                EventKind::FromProviderNetwork(network) => {
                    let text = format!(
                        "{} takes it from {}",
                        context.host(event.node),
                        self.provider_network(network, event.node)
                    );
                    self.add_step(StepKind::ProviderNetwork, text, &[network.id.into()]);
                }
                EventKind::NeighbourLookup(port) => self.neighbour_lookup(packet, port),
                EventKind::End(ref disposition) if has_arrived => {
                    _ = self.arrival(event, disposition, &mut pending)
                }
                EventKind::End(_) | EventKind::Copied => {}
            }
        }
    }

    fn lookup(&mut self, event: &Event<'a>, pending: &mut Pending<'a>) -> Option<()> {
        let (context, packet) = (self.context, &event.packet);
        let port = || context.port_in_slot(event.node, packet.bits(SLOT));
        match event.table()? {
            Table::Acl => {
                pending.rule = None;
                let open = port().filter(|port| !port.security.enabled)?;
                self.open_port(open, pending);
            }
            Table::Rules | Table::RemoteRules => {
                let rule = context.record_of(event)?.id()?;
                pending.rule = pending.rule.or(context.model.get(rule));
            }
            Table::AclVerdict if packet.has(ALLOWED) => {
                self.allowed_by_rule(port()?, packet, pending.rule.take()?)
            }
            Table::RouterIn | Table::Dnat => {
                pending.is_routed = false;
                self.router = context.by_key(packet.bits(ROUTER));
            }
            Table::Route => pending.route = event.flow(),
            Table::PostRouting if !std::mem::replace(&mut pending.is_routed, true) => {
                self.route(packet, pending.route?)?
            }
            Table::GatewayDetour if context.access.is_operator() => self.add_caveat(format!(
                "Packets for {} pass the gateway only until a server has told the sender's node its MAC.",
                packet.lookup_address()
            )),
            Table::Gateway => {
                event.flow()?;
                self.gateway(context.by_key(packet.bits(ROUTER))?, event.node, packet);
            }
            _ => {}
        }
        Some(())
    }

    fn open_port(&mut self, port: &Port, pending: &mut Pending) {
        if pending.open.replace(port.id) == Some(port.id) {
            return;
        }
        let text = format!("{} has port security off, so no rule applies", self.context.name(port.id));
        self.add_step(StepKind::Security, text, &[port.id.into()]);
    }

    fn allowed_by_rule(&mut self, port: &Port, packet: &Packet, rule: &SecurityRule) {
        let (context, way) = (self.context, if packet.has(INBOUND) { "in" } else { "out" });
        let is_stateful = context.model.get(rule.group).is_some_and(|group| group.stateful);
        let reason = if is_stateful && packet.is_tracked_reply() {
            ", as the reply to a connection that it allows".into()
        } else if context.can_read(rule.id) {
            format!(" by its rule: {}", describe::rule(context, rule))
        } else {
            String::new()
        };
        let text = format!("{} lets it {way}{reason}", context.name(rule.group));
        self.add_step(StepKind::Security, text, &[rule.group.into(), rule.id.into(), port.id.into()]);
    }

    fn route(&mut self, packet: &Packet, route: &Flow) -> Option<()> {
        let context = self.context;
        let (router, network) = (
            context.by_key::<Router>(packet.bits(ROUTER))?,
            context.by_key::<Network>(packet.bits(NETWORK))?,
        );
        let (to, hop) = (packet.headers()?.destination, packet.lookup_address());
        let length = route.matches.entry(destination(Family::from(to))).map_or(0, |it| it.mask.count_ones());
        let by = match ipnet::IpNet::new(to, length as u8).ok()?.trunc() {
            _ if context.internal_network(network.id).is_some() => String::new(),
            _ if length == 0 && context.is_advertised_to(router, hop) => {
                format!(", by its default route via {hop}, which advertises itself there")
            }
            _ if length == 0 => format!(", by its default route via {hop}"),
            prefix if hop != to => format!(", by its route for {prefix} via {hop}"),
            _ => String::new(),
        };
        let text = format!("{} routes it to {}{by}", context.name(router.id), context.name(network.id));
        self.add_step(StepKind::Route, text, &[router.id.into(), network.id.into()]);
        for action in &route.actions {
            if let Action::Multipath(choice) = action {
                let (name, count) = (context.name(router.id), choice.links);
                self.add_caveat(format!(
                    "Of the {count} next hops that {name} spreads connections over, only {hop} was followed."
                ));
            }
        }
        Some(())
    }

    fn gateway(&mut self, router: &Router, node: Id<Node>, packet: &Packet) {
        let context = self.context;
        let ahead = router.gateway_nodes().iter().take_while(|node_binding| node_binding.node != node);
        let ahead: Vec<_> = ahead.map(|node_binding| context.host(node_binding.node)).collect();
        let state = if ahead.is_empty() {
            String::new()
        } else {
            format!(", since BFD finds {} not ready", ahead.join(" and "))
        };
        let way = if packet.has(MARKED_REDIRECT) { "in" } else { "out" };
        let text = format!(
            "{} takes it {way} as the gateway of {}{state}",
            context.host(node),
            context.name(router.id)
        );
        self.add_step(StepKind::Gateway, text, &[router.id.into()]);
    }

    fn translation(&mut self, packet: &Packet, before: Headers, is_reply: bool) -> Option<()> {
        let (context, after) = (self.context, packet.headers()?);
        let (end, old, new) = match before.source != after.source {
            true => ("source", before.source, after.source),
            false => ("destination", before.destination, after.destination),
        };
        let router = context.by_key::<Router>(packet.bits(ROUTER))?;
        let floating = context
            .model
            .referrers::<FloatingIp>(router.id)
            .find(|it| [old, new].contains(&it.address.into()));
        let who = match floating {
            Some(floating) => context.name(floating.id),
            None if is_reply => format!("{} undoes its SNAT, and", context.name(router.id)),
            None => format!("SNAT on {}", context.name(router.id)),
        };
        let records: Vec<RecordRef> =
            floating.map(|it| it.id.into()).into_iter().chain([router.id.into()]).collect();
        self.add_step(StepKind::Nat, format!("{who} changes the {end} from {old} to {new}"), &records);
        Some(())
    }

    fn neighbour_lookup(&mut self, packet: &Packet, port: Option<&Port>) {
        let hop = packet.lookup_address();
        let Some(port) = port else {
            let network = self.context.by_key::<Network>(packet.bits(NETWORK));
            let is_upstream = network.is_some_and(|it| self.context.is_upstream_gateway(it.id, hop));
            if !is_upstream && packet.headers().is_some_and(|it| it.destination != hop) {
                self.add_doubt(Doubt::unresolved(format!(
                    "nothing is known to have {hop}, which is the route's next hop"
                )));
            }
            self.add_caveat(format!(
                "The router has not heard from {hop} yet, and is taken to get an answer when it asks."
            ));
            return self.add_step(
                StepKind::Resolve,
                format!("the router asks the provider network for {hop}"),
                &[],
            );
        };
        let text = format!("the router asks for {hop}, and finds it at {}", self.context.name(port.id));
        self.add_step(StepKind::Resolve, text, &[port.id.into()]);
    }

    fn provider_network(&self, network: &Network, node: Id<Node>) -> String {
        let segment = self.context.model.get(node).and_then(|node| network.segment_on(&node.facts));
        let physnet = segment.and_then(|segment| segment.physnet()).unwrap_or("the wire");
        segment
            .and_then(|segment| segment.id())
            .map_or(physnet.into(), |id| format!("VLAN {id} of {physnet}"))
    }

    fn leave_cloud(&mut self, network: &Network, headers: Headers) {
        let (context, name, to) = (self.context, self.context.name(network.id), headers.destination);
        self.add_step(
            StepKind::Deliver,
            format!("{headers} leaves the cloud on {name}"),
            &[network.id.into()],
        );
        if self.is_reply {
            self.verdict.reply_end =
                self.plan.sender.is_none().then(|| format!("leaves the cloud on {name}"));
            return;
        }
        let is_unheard = context.subnet_with(network.id, to).is_some()
            && !context.is_upstream_gateway(network.id, to)
            && context.learned_mac(network.id, to).is_none();
        self.is_receiver_unknown = is_unheard;
        let doubt = if is_unheard {
            self.add_caveat(format!("No port has {to}. Only a host on the physical network could answer."));
            Doubt::unresolved(format!(
                "nothing on {name} is known to have {to}, though the packet would get there"
            ))
        } else {
            if self.plan.addressee.is_none() {
                self.add_caveat(format!(
                    "{to} is outside the cloud, so the trace cannot tell whether it answers."
                ));
            }
            Doubt::handed_over(format!("the packet leaves the cloud on {name}"))
        };
        self.end_request(&[network.id.into()], Some(doubt));
    }

    /// Says the same of another project's port, whatever its state, as of an address that nobody has.
    fn leave_project(&mut self, network: &Network, headers: Headers) {
        let (name, to) = (self.context.name(network.id), headers.destination);
        self.add_step(
            StepKind::Leave,
            format!("{headers} leaves your project on {name}"),
            &[network.id.into()],
        );
        self.add_caveat(format!(
            "The trace cannot tell whether anything beyond your project has {to}, or lets the packet in."
        ));
        if self.is_reply {
            let text = format!(
                "the packet arrives, and its reply gets as far as {name}, where it leaves your project"
            );
            return self.add_doubt(Doubt::unresolved(text));
        }
        self.is_receiver_unknown = true;
        let text = format!("the packet gets as far as {name}, where it leaves your project");
        self.end_request(&[network.id.into()], Some(Doubt::unresolved(text)));
    }

    fn arrival(
        &mut self,
        event: &Event<'a>,
        disposition: &Disposition<'a>,
        pending: &mut Pending,
    ) -> Option<()> {
        let (context, headers) = (self.context, event.packet.headers()?);
        let to = headers.destination;
        match *disposition {
            Disposition::Guest(id) => {
                let (port, name) = (context.model.get(id)?, context.name(id));
                if self.deliver_to_appliance(port, headers).is_some() {
                    return Some(());
                }
                if !port.security.enabled {
                    self.open_port(port, pending);
                }
                let text = format!(
                    "{name} receives {headers} on {}{}",
                    context.name(port.network),
                    describe::tag(context, port)
                );
                self.add_step(StepKind::Deliver, text, &[id.into(), port.network.into()]);
                let is_own = port.addresses().any(|own| own == to) || to == port.mac.link_local();
                let doubt = (!is_own).then(|| {
                    Doubt::handed_over(format!(
                        "the packet reaches {name}, whose guest may not answer for {to}"
                    ))
                });
                self.end_request(&[id.into(), port.network.into()], doubt);
                if !is_own && to != self.plan.headers.source {
                    if self.is_reply {
                        self.add_doubt(Doubt::handed_over(format!(
                            "the packet arrives, and its reply reaches {name}, whose guest may not pass it on to {to}"
                        )));
                    }
                    self.add_caveat(format!(
                        "The guest on {name} is taken to answer for {to}, which is not its fixed address."
                    ));
                }
            }
            Disposition::ProviderNetwork(network) => {
                let text = format!(
                    "{} puts it on {}",
                    context.host(event.node),
                    self.provider_network(network, event.node)
                );
                self.add_step(StepKind::ProviderNetwork, text, &[network.id.into()]);
                self.node = None;
                self.leave_cloud(network, headers);
            }
            Disposition::OtherProject => {
                self.leave_project(context.by_key(event.packet.bits(NETWORK))?, headers);
            }
            Disposition::Service => self.add_step(
                StepKind::Deliver,
                "the node's own metadata and DNS service receives it".into(),
                &[],
            ),
            _ => {
                self.add_step(StepKind::Deliver, "the DHCP server receives it".into(), &[]);
                for option in &context.model.get(self.plan.sender?)?.extra_dhcp_opts {
                    if let Err(error) = option.size() {
                        self.add_caveat(format!(
                            "The DHCP option {:?} is not served: {error}.",
                            option.opt_name
                        ));
                    }
                }
            }
        }
        Some(())
    }
}

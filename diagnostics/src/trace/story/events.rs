//! Which events are worth a step, and what each step says.

use deuteron_openflow::{Action, Field, Flow};
use deuteron_topology::{
    Family, FloatingIp, Id, Network, Node, Port, RESERVED_TUNNEL_IDS, RecordRef, Router, SecurityRule,
};

use super::{Story, words};
use crate::trace::StepKind;
use crate::trace::walk::{Event, Fate, Headers, Packet, What};
use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::matching::destination;
use deuteron_ofcontroller::pipeline::register::{ALLOWED, INBOUND, MARKED_ERRAND, NETWORK, ROUTER, SLOT};

/// What earlier lookups have settled, and a later one completes.
#[derive(Default)]
struct Pending<'a> {
    rule: Option<&'a SecurityRule>,
    route: Option<&'a Flow>,
    /// A gateway routes again what a node has routed to it.
    is_routed: bool,
    /// The last port that was said to have no rules. A packet may pass a port's filter more than once.
    open: Option<Id<Port>>,
}

impl<'a> Story<'a> {
    /// With `has_arrived`, the path ends at the receiver.
    pub fn tell(&mut self, path: &[&Event<'a>], has_arrived: bool) {
        let mut pending = Pending::default();
        for event in path {
            self.look(event);
            let (scene, packet) = (self.scene, &event.packet);
            match event.what {
                What::Lookup { .. } => {
                    self.plugin_lookup(event);
                    self.lookup(event, &mut pending);
                }
                What::Translated { before, is_reply } => {
                    self.steering(packet, before, is_reply)
                        .or_else(|| self.translation(packet, before, is_reply));
                }
                What::Tunnelled { kind, to } => {
                    let (id, kind) = (packet.get(Field::TunId) as u32, kind.name().to_uppercase());
                    let tunnel =
                        if RESERVED_TUNNEL_IDS.contains(&id) { kind } else { format!("{kind} {id}") };
                    let text =
                        format!("{tunnel} carries it from {} to {}", scene.host(event.node), to.host());
                    self.say(StepKind::Tunnel, text, &[to.id.into()]);
                }
                What::Heard(network) => {
                    let text = format!(
                        "{} takes it from {}",
                        scene.host(event.node),
                        self.wire(network, event.node)
                    );
                    self.say(StepKind::Wire, text, &[network.id.into()]);
                }
                What::Sought(port) => self.search(packet, port),
                What::End(ref fate) if has_arrived => _ = self.arrival(event, fate, &mut pending),
                What::End(_) => {}
            }
        }
    }

    fn lookup(&mut self, event: &Event<'a>, pending: &mut Pending<'a>) -> Option<()> {
        let (scene, packet) = (self.scene, &event.packet);
        let port = || scene.in_slot(event.node, packet.bits(SLOT));
        match event.table()? {
            Table::Filter => {
                pending.rule = None;
                let open = port().filter(|port| !port.security.enabled)?;
                self.open_port(open, pending);
            }
            Table::Rules | Table::RemoteRules => {
                let rule = Cookie(event.flow()?.cookie).record(&scene.model)?.id()?;
                pending.rule = pending.rule.or(scene.model.get(rule));
            }
            Table::Verdict if packet.has(ALLOWED) => self.admission(port()?, packet, pending.rule.take()?),
            Table::RouterIn | Table::Steer => {
                pending.is_routed = false;
                self.router = scene.keyed(packet.bits(ROUTER));
            }
            Table::Route => pending.route = event.flow(),
            Table::Exit if !std::mem::replace(&mut pending.is_routed, true) => {
                self.route(packet, pending.route?)?
            }
            Table::Detour if scene.sight.is_operator() => self.caveat(format!(
                "Packets for {} pass the gateway only until a server has told the sender's node its MAC.",
                packet.studied()
            )),
            Table::Gateway => {
                event.flow()?;
                self.gateway(scene.keyed(packet.bits(ROUTER))?, event.node, packet);
            }
            _ => {}
        }
        Some(())
    }

    fn open_port(&mut self, port: &Port, pending: &mut Pending) {
        if pending.open.replace(port.id) == Some(port.id) {
            return;
        }
        let text = format!("{} has port security off, so no rule applies", self.scene.name(port.id));
        self.say(StepKind::Security, text, &[port.id.into()]);
    }

    fn admission(&mut self, port: &Port, packet: &Packet, rule: &SecurityRule) {
        let (scene, way) = (self.scene, if packet.has(INBOUND) { "in" } else { "out" });
        let is_stateful = scene.model.get(rule.group).is_some_and(|group| group.stateful);
        let reason = if is_stateful && packet.is_tracked_reply() {
            ", as the reply to a connection that it allows".into()
        } else if scene.sees(rule.id) {
            format!(" by its rule: {}", words::rule(scene, rule))
        } else {
            String::new()
        };
        let text = format!("{} lets it {way}{reason}", scene.name(rule.group));
        self.say(StepKind::Security, text, &[rule.group.into(), rule.id.into(), port.id.into()]);
    }

    fn route(&mut self, packet: &Packet, route: &Flow) -> Option<()> {
        let scene = self.scene;
        let (router, network) =
            (scene.keyed::<Router>(packet.bits(ROUTER))?, scene.keyed::<Network>(packet.bits(NETWORK))?);
        let (to, hop) = (packet.headers()?.destination, packet.studied());
        let length = route.matches.entry(destination(Family::from(to))).map_or(0, |it| it.mask.count_ones());
        let is_for_vpn = scene.appliance_port(router.id).is_some_and(|port| port.network == network.id);
        let by = match ipnet::IpNet::new(to, length as u8).ok()?.trunc() {
            _ if is_for_vpn => String::new(),
            _ if length == 0 && scene.is_advertised_to(router, hop) => {
                format!(", by its default route via {hop}, which advertises itself there")
            }
            _ if length == 0 => format!(", by its default route via {hop}"),
            prefix if hop != to => format!(", by its route for {prefix} via {hop}"),
            _ => String::new(),
        };
        let text = format!("{} routes it to {}{by}", scene.name(router.id), scene.name(network.id));
        self.say(StepKind::Route, text, &[router.id.into(), network.id.into()]);
        for action in &route.actions {
            if let Action::Multipath(choice) = action {
                let (name, count) = (scene.name(router.id), choice.links);
                self.caveat(format!(
                    "Of the {count} next hops that {name} spreads connections over, only {hop} was followed."
                ));
            }
        }
        Some(())
    }

    fn gateway(&mut self, router: &Router, node: Id<Node>, packet: &Packet) {
        let scene = self.scene;
        let ahead = router.gateway_nodes().iter().take_while(|node_binding| node_binding.node != node);
        let dead: Vec<_> = ahead.map(|node_binding| scene.host(node_binding.node)).collect();
        let standing = if dead.is_empty() {
            String::new()
        } else {
            format!(", since BFD finds {} dead", dead.join(" and "))
        };
        let way = if packet.has(MARKED_ERRAND) { "in" } else { "out" };
        let text = format!(
            "{} takes it {way} as the gateway of {}{standing}",
            scene.host(node),
            scene.name(router.id)
        );
        self.say(StepKind::Gateway, text, &[router.id.into()]);
    }

    fn translation(&mut self, packet: &Packet, before: Headers, is_reply: bool) -> Option<()> {
        let (scene, after) = (self.scene, packet.headers()?);
        let (end, old, new) = match before.source != after.source {
            true => ("source", before.source, after.source),
            false => ("destination", before.destination, after.destination),
        };
        let router = scene.keyed::<Router>(packet.bits(ROUTER))?;
        let floating =
            scene.model.referrers::<FloatingIp>(router.id).find(|it| [old, new].contains(&it.address.into()));
        let who = match floating {
            Some(floating) => scene.name(floating.id),
            None if is_reply => format!("{} undoes its SNAT, and", scene.name(router.id)),
            None => format!("SNAT on {}", scene.name(router.id)),
        };
        let records: Vec<RecordRef> =
            floating.map(|it| it.id.into()).into_iter().chain([router.id.into()]).collect();
        self.say(StepKind::Nat, format!("{who} changes the {end} from {old} to {new}"), &records);
        Some(())
    }

    fn search(&mut self, packet: &Packet, port: Option<&Port>) {
        let hop = packet.studied();
        let Some(port) = port else {
            self.caveat(format!(
                "The router has not heard from {hop} yet, and is taken to get an answer when it asks."
            ));
            return self.say(StepKind::Resolve, format!("the router asks the wire for {hop}"), &[]);
        };
        let text = format!("the router asks for {hop}, and finds it at {}", self.scene.name(port.id));
        self.say(StepKind::Resolve, text, &[port.id.into()]);
    }

    fn wire(&self, network: &Network, node: Id<Node>) -> String {
        let segment = self.scene.model.get(node).and_then(|node| network.segment_on(&node.facts));
        let physnet = segment.and_then(|segment| segment.physnet()).unwrap_or("the wire");
        segment
            .and_then(|segment| segment.id())
            .map_or(physnet.into(), |id| format!("VLAN {id} of {physnet}"))
    }

    fn arrival(&mut self, event: &Event<'a>, fate: &Fate<'a>, pending: &mut Pending) -> Option<()> {
        let (scene, headers) = (self.scene, event.packet.headers()?);
        let to = headers.destination;
        match *fate {
            Fate::Guest(id) => {
                let (port, name) = (scene.model.get(id)?, scene.name(id));
                if self.hand_over(port, headers).is_some() {
                    return Some(());
                }
                if !port.security.enabled {
                    self.open_port(port, pending);
                }
                let text = format!(
                    "{name} receives {headers} on {}{}",
                    scene.name(port.network),
                    words::tag(scene, port)
                );
                self.say(StepKind::Deliver, text, &[id.into(), port.network.into()]);
                let is_own = port.addresses().any(|own| own == to) || to == port.mac.link_local();
                if !is_own && to != self.plan.headers.source {
                    self.caveat(format!(
                        "The guest on {name} is taken to answer for {to}, which is not its fixed address."
                    ));
                }
            }
            Fate::Wire(network) => {
                let text =
                    format!("{} puts it on {}", scene.host(event.node), self.wire(network, event.node));
                self.say(StepKind::Wire, text, &[network.id.into()]);
                self.node = None;
                self.say(
                    StepKind::Deliver,
                    format!("{headers} leaves the cloud on {}", scene.name(network.id)),
                    &[network.id.into()],
                );
                if !self.is_reply && self.plan.addressee.is_none() {
                    self.caveat(format!("{to} is outside the cloud, and is taken to answer."));
                }
            }
            Fate::Stranger => {
                let network = scene.keyed::<Network>(event.packet.bits(NETWORK))?.id;
                self.say(
                    StepKind::Deliver,
                    format!("{headers} leaves your project on {}", scene.name(network)),
                    &[network.into()],
                );
                self.caveat(format!(
                    "The way to {to} leads out of your project, and was followed only that far."
                ));
            }
            Fate::Service => {
                self.say(StepKind::Deliver, "the node's own metadata and DNS service receives it".into(), &[])
            }
            _ => {
                self.say(StepKind::Deliver, "the DHCP server receives it".into(), &[]);
                for option in &scene.model.get(self.plan.sender?)?.extra_dhcp_opts {
                    if let Err(error) = option.size() {
                        self.caveat(format!("The DHCP option {:?} is not served: {error}.", option.opt_name));
                    }
                }
            }
        }
        Some(())
    }
}

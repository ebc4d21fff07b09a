//! Guests' interfaces: whether each port has one, where it should, and whether that works.

use std::collections::BTreeMap;

use deuteron_protocol::health::LinkState;
use deuteron_protocol::{Attachment, ThrottleKind};
use deuteron_topology::{Appliance, Id, Node, Port};

use super::survey::Survey;
use super::{Check, CloudState, Finding, listed, quoted};

/// Neutron's agent gives each trunk a bridge with a name that starts so.
const NEUTRONS_BRIDGE: &str = "tbr-";

const CARRIES_NOTHING: &str = "It carries nothing, and can be removed.";

/// An interface that has a port's id.
#[derive(Clone, Copy)]
struct Plug<'a> {
    node: &'a Node,
    name: &'a str,
    bridge: &'a str,
    state: LinkState,
    /// Only one that flows can lead to has it.
    ofport: Option<u32>,
}

impl Plug<'_> {
    fn place(&self) -> String {
        format!("{} on {}", self.name, self.node.host())
    }

    fn is_on_br_int(&self) -> bool {
        self.bridge == self.node.facts.integration_bridge
    }

    /// Any other bridge may be another system's, with ids of its own.
    fn is_ours(&self) -> bool {
        self.is_on_br_int() || self.bridge.starts_with(NEUTRONS_BRIDGE)
    }

    /// Whether something behind it takes frames.
    fn has_guest(&self) -> bool {
        !self.state.carries_nothing() && self.state != LinkState::Unread
    }

    fn remove(&self, finding: Finding) -> Finding {
        finding.run_on(
            self.node.host(),
            format!("ovs-vsctl del-port {} {}", quoted(self.bridge), quoted(self.name)),
        )
    }
}

pub fn check(Survey { cloud, .. }: &Survey) -> Vec<Finding> {
    let (mut plugs, mut found) = (plugs(cloud), Vec::new());
    for port in cloud.model.all::<Port>() {
        let plugs = plugs.remove(&port.id).unwrap_or_default();
        // A subport has no interface but its parent's. Agents plug appliances, and remove what is left of them.
        if port.parent_port.is_some() || port.attached.get::<Appliance>().is_some() {
            continue;
        }
        let findings = match port.node().and_then(|node| cloud.model.get(node)) {
            Some(home) => of_bound(cloud, port, home, plugs),
            None if port.binding.host.is_empty() && is_binding_confirmed(cloud, port.id) => stale(
                &plugs,
                || format!("{}, which is bound to no node", cloud.label(port.id)),
                "If its guest still needs it, bind the port to that node again. Otherwise remove it.",
            ),
            None => continue,
        };
        found.extend(findings.into_iter().map(|finding| finding.about(port.id)));
    }
    for (port, plugs) in plugs.into_iter().filter(|&(port, _)| is_binding_confirmed(cloud, port)) {
        found.extend(stale(&plugs, || format!("port {port}, which is gone"), CARRIES_NOTHING));
    }
    found.extend(cloud.model.all().filter_map(|node| unlisted(cloud, node)));
    found
}

fn plugs(cloud: &CloudState) -> BTreeMap<Id<Port>, Vec<Plug<'_>>> {
    let mut plugs = BTreeMap::<_, Vec<Plug>>::new();
    for node in cloud.model.all::<Node>() {
        let Some(report) = cloud.current_report(node.id) else { continue };
        for bridge in &report.bridges {
            for it in &bridge.ports {
                if let Attachment::Guest(port) = it.attachment {
                    let (name, bridge, ofport) = (&it.name, &bridge.name, Some(it.ofport));
                    plugs.entry(port).or_default().push(Plug {
                        node,
                        name,
                        bridge,
                        state: LinkState::Up,
                        ofport,
                    });
                }
            }
        }
        for it in cloud.health(node.id).into_iter().flat_map(|health| &health.interfaces) {
            let known = plugs.entry(it.port).or_default();
            match known.iter_mut().find(|plug| plug.node.id == node.id && plug.name == it.name) {
                Some(plug) => plug.state = it.state,
                None => known.push(Plug {
                    node,
                    name: &it.name,
                    bridge: &it.bridge,
                    state: it.state,
                    ofport: None,
                }),
            }
        }
    }
    plugs
}

/// Agents go on reporting to a server that is behind the others, which would take each new guest for a leftover.
fn is_binding_confirmed(cloud: &CloudState, port: Id<Port>) -> bool {
    cloud.is_confirmed(port, |it| (&it.binding, &it.inactive_bindings))
}

fn stale(plugs: &[Plug], whose: impl Fn() -> String, remedy: &str) -> Vec<Finding> {
    let finding = |plug: &Plug| {
        let problem = format!("The interface {} remains for {}.", plug.place(), whose());
        plug.remove(Check::StaleInterface.warning(problem, remedy)).on(plug.node.host())
    };
    plugs.iter().filter(|plug| plug.is_ours()).map(finding).collect()
}

fn of_bound(cloud: &CloudState, port: &Port, home: &Node, mut plugs: Vec<Plug>) -> Vec<Finding> {
    if cloud.current_report(home.id).is_none() {
        return Vec::new();
    }
    let (name, host) = (|| cloud.label(port.id), home.host());
    // A migration's other end may have an interface too.
    plugs.retain(|it| it.node.id == home.id || port.bindings().all(|binding| binding.host != it.node.host()));
    // The flows lead to the highest number. Without any, a live interface is more likely the guest's than a dead one.
    plugs
        .sort_by_key(|it| (it.node.id == home.id, it.ofport, !it.state.carries_nothing(), it.is_on_br_int()));
    let own = plugs.pop_if(|it| it.node.id == home.id);
    // A trunk's bridge and its patch port have the id both.
    plugs.retain(Plug::is_on_br_int);
    let (others, mut dead): (Vec<_>, Vec<_>) = plugs.into_iter().partition(|it| it.ofport.is_some());
    // A live one is only waiting for its number.
    dead.retain(|it| it.state.carries_nothing());
    let fault = own.and_then(|own| {
        if own.is_on_br_int() { broken(cloud, port, own) } else { Some(stranded(&name(), own)) }
    });
    if !is_binding_confirmed(cloud, port.id) {
        return Vec::from_iter(fault.map(|finding| finding.on(host)));
    }
    let fault = fault.or_else(|| too_small(cloud, port, own?));
    let guest = others.iter().rfind(|it| it.has_guest());
    let found = match (own, guest) {
        // Mending the interface that the guest has left would not help.
        (Some(own), Some(&guest)) if fault.is_some() && !own.has_guest() => {
            [Some(left_behind(cloud, port, own, guest)), None]
        }
        (Some(own), _) => [(!others.is_empty()).then(|| plugged_twice(cloud, port, own, &others)), fault],
        (None, _) => [unplugged(cloud, port, home, &others), None],
    };
    let mut found = Vec::from_iter(found.into_iter().flatten().map(|finding| finding.on(host)));
    found.extend(stale(&dead, || format!("{}, whose guest is not behind it", name()), CARRIES_NOTHING));
    found
}

fn rebind(port: &Port, node: &Node) -> String {
    format!("openstack port set --host={} {}", quoted(node.host()), port.id)
}

/// The flows lead to `own`, which has no guest, while another interface has.
fn left_behind(cloud: &CloudState, port: &Port, own: Plug, guest: Plug) -> Finding {
    let (name, there) = (cloud.label(port.id), guest.node.host());
    let problem = format!(
        "The {name} is plugged as {} and {}. Its traffic goes to the first, but only the second takes frames.",
        own.place(),
        guest.place()
    );
    let finding = if guest.node.id == own.node.id {
        let remedy = format!("If its guest is behind {}, remove the other.", guest.name);
        own.remove(Check::PluggedTwice.error(problem, remedy))
    } else {
        Check::PluggedTwice
            .error(problem, format!("If its guest runs on {there}, run:"))
            .run(rebind(port, guest.node))
    };
    finding.losing_traffic(true)
}

fn plugged_twice(cloud: &CloudState, port: &Port, own: Plug, others: &[Plug]) -> Finding {
    let places = listed([&own].into_iter().chain(others).map(Plug::place));
    let problem = format!(
        "The {} is plugged as {places}. Its traffic goes only to {}.",
        cloud.label(port.id),
        own.place()
    );
    let elsewhere = others.iter().rfind(|it| it.node.id != own.node.id && it.has_guest());
    let mut remedy = elsewhere.map_or(String::new(), |it| {
        format!("If its guest runs on {}, bind it there with `{}`. ", it.node.host(), rebind(port, it.node))
    });
    remedy += &format!("Only if its guest is behind {}, remove the others.", own.place());
    let finding = Check::PluggedTwice.error(problem, remedy);
    // An interface that is not measured passes for a live one.
    let is_measured = cloud.health(own.node.id).is_some_and(|health| health.unlisted_interfaces == 0);
    let finding = others.iter().filter(|_| is_measured).fold(finding, |finding, plug| plug.remove(finding));
    finding.losing_traffic(!is_measured || others.iter().any(|it| it.node.id == own.node.id))
}

fn unplugged(cloud: &CloudState, port: &Port, home: &Node, others: &[Plug]) -> Option<Finding> {
    let (name, host) = (cloud.label(port.id), home.host());
    let Some(likeliest) = others.iter().max_by_key(|it| it.has_guest()) else {
        let finding = Check::Unplugged.warning(
            format!("The {name} is bound to {host}, but no interface there has its id."),
            "That is normal while its guest is off. Otherwise restart the guest, so that Nova plugs it again.",
        );
        return cloud.health(home.id).is_none_or(|health| health.unlisted_interfaces == 0).then_some(finding);
    };
    let problem =
        format!("The {name} is bound to {host}, but plugged as {}.", listed(others.iter().map(Plug::place)));
    let finding =
        Check::Unplugged.error(problem, format!("If its guest runs on {}, run:", likeliest.node.host()));
    Some(finding.run(rebind(port, likeliest.node)).losing_traffic(true))
}

fn stranded(port: &str, plug: Plug) -> Finding {
    let (bridge, br_int) = (plug.bridge, &plug.node.facts.integration_bridge);
    let problem =
        format!("The interface {} of {port} is on {bridge}, which does not lead to {br_int}.", plug.place());
    // This keeps the rows that os-vif wrote.
    let (name, from, to) = (quoted(plug.name), quoted(bridge), quoted(br_int));
    let command = format!(
        "ovs-vsctl -- --id=@p get Port {name} -- remove Bridge {from} ports @p -- add Bridge {to} ports @p"
    );
    let finding = Check::StrandedInterface.error(problem, format!("Move it to {br_int}."));
    finding.run_on(plug.node.host(), command).losing_traffic(true)
}

fn broken(cloud: &CloudState, port: &Port, plug: Plug) -> Option<Finding> {
    let says = |what: &str| format!("The interface {} of {} {what}.", plug.place(), cloud.label(port.id));
    let check = Check::BrokenInterface;
    let mut throttles = cloud.report(plug.node.id)?.throttles.iter();
    let finding = match plug.state {
        LinkState::Up => return None,
        LinkState::Down if throttles.any(|it| it.port == port.id && it.metered == ThrottleKind::Suspended) => return None,
        LinkState::Down => check
            .error(says("is set down"), "Set it up.")
            .run_on(plug.node.host(), format!("ip link set dev {} up", quoted(plug.name))),
        LinkState::Missing => check.warning(
            says("has no device that the switch can open"),
            "That is normal while its guest is off. Otherwise restart the guest, so that Nova makes it again.",
        ),
        LinkState::NoCarrier => {
            check.warning(says("has no carrier"), "Its guest is off, or has set its own end down. Check the guest.")
        }
        LinkState::Unread => check.warning(
            says("is not read by its guest, so frames for it are dropped"),
            "Its guest is paused or hangs, or has set its own end down. Check the guest.",
        ),
        LinkState::Dropping => check.warning(
            says("has dropped frames within the last minute, as its guest read them too slowly"),
            "Check the guest's load, and give it more processors or queues.",
        ),
        LinkState::Errors => {
            check.warning(says("has had damaged frames within the last minute"), "Check the guest's MTU and driver.")
        }
        LinkState::Unknown => {
            return Some(Check::NotKnown.warning(says("has a fault that this server does not know"), "Upgrade the server."));
        }
    };
    Some(finding.losing_traffic(true))
}

fn too_small(cloud: &CloudState, port: &Port, plug: Plug) -> Option<Finding> {
    let &(mtu, _) = cloud.health(plug.node.id)?.mtus.iter().find(|&&(_, id)| id == port.id)?;
    let wanted = cloud.model.get(port.network).map(|network| network.mtu).filter(|&wanted| mtu < wanted)?;
    let problem = format!(
        "The interface {} of {} has an MTU of {mtu}, and its network has {wanted}, so large packets are lost.",
        plug.place(),
        cloud.label(port.id)
    );
    let command = format!("ip link set dev {} mtu {wanted}", quoted(plug.name));
    Some(
        Check::InterfaceMtu
            .error(problem, "Raise it.")
            .run_on(plug.node.host(), command)
            .losing_traffic(true),
    )
}

fn unlisted(cloud: &CloudState, node: &Node) -> Option<Finding> {
    let (count, host) = (cloud.health(node.id)?.unlisted_interfaces, node.host());
    (count > 0).then(|| {
        let problem = format!("{count} more interfaces on {host} may be faulty, and it is not known which.");
        Check::NotKnown.warning(problem, "Mend those that are named, and ask again.").on(host)
    })
}

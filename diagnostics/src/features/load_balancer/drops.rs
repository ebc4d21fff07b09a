//! Why a load balancer does not serve a packet.

use deuteron_ofcontroller::features::load_balancer::layout::BalancerDrop;
use deuteron_ofcontroller::pipeline::Drop;
use deuteron_ofcontroller::pipeline::register::{NETWORK, RULE};
use deuteron_openflow::Field;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member};
use deuteron_topology::{Id, Network, Port};
use ipnet::IpNet;

use super::balancer_of;
use crate::trace::{Cause, Context, DropReport, Dropped, Headers, Transport, describe};

/// The load balancer does not serve that port, or that client.
const NO_LISTENER: Cause = Cause::feature("no_listener");
/// The listener has no member that can take the connection.
const NO_MEMBER: Cause = Cause::feature("no_member");

pub fn diagnose(context: &Context, &Dropped { reason, packet, .. }: &Dropped) -> Option<DropReport> {
    let addressed = || {
        let network = context.by_key::<Network>(packet.bits(NETWORK))?;
        balancer_of(&context.model, context.port_with_mac(network.id, packet.mac(Field::EthDst))?)
    };
    if reason == BalancerDrop::NoMember as u8 {
        return no_member(context, context.tagged(packet.bits(RULE))?);
    }
    match Drop::from_number(reason)? {
        Drop::NoListener => {
            let balancer = addressed()?;
            no_listener(context, balancer, packet.headers()?).or_else(|| Some(unserved(context, balancer)))
        }
        Drop::NoRoute => {
            let balancer = addressed()?;
            let (name, member) = (context.name(balancer.id), packet.headers()?.destination);
            let text = format!("no router joins {name} to its member at {member}");
            Some(
                context
                    .drop_report(Cause::NoRouter, balancer.id, text)
                    .advise("Put both subnets on one router."),
            )
        }
        _ => None,
    }
}

/// The flows hand HAProxy all that they do not balance, whether or not it listens for that.
pub fn refused_by_haproxy(context: &Context, port: &Port, headers: Headers) -> Option<DropReport> {
    let balancer: &LoadBalancer = context.model.get(Id::new(context.appliance_of(port)?.owner))?;
    match headers.transport {
        _ if headers.destination != balancer.address => None,
        Transport::Icmp { .. } => None,
        Transport::Tcp { .. } => no_listener(context, balancer, headers),
        _ => no_listener(context, balancer, headers).or_else(|| Some(unserved(context, balancer))),
    }
}

/// Why nobody answers a host on the provider network that asks for a balancer's address.
pub fn unresolved(context: &Context, port: &Port) -> Option<DropReport> {
    let balancer = balancer_of(&context.model, port)?;
    context
        .appliance_port(balancer.id)
        .map_or_else(|| Some(unserved(context, balancer)), |port| context.port_fault(port))
}

/// `None` if a listener takes the packet.
fn no_listener(context: &Context, balancer: &LoadBalancer, headers: Headers) -> Option<DropReport> {
    let name = context.name(balancer.id);
    if !balancer.admin_state_up {
        let report = context.drop_report(NO_LISTENER, balancer.id, format!("{name} is disabled"));
        return Some(report.advise("Enable it.").run(context.set_command(
            "loadbalancer",
            "--enable",
            balancer,
        )));
    }
    let Some(listener) = listener_for(context, balancer, headers) else {
        let text = format!("{name} has no listener for {}", describe::traffic(headers));
        let report = context.drop_report(NO_LISTENER, balancer.id, text);
        let Some((protocol, port)) = headers.service() else {
            return Some(report.advise("It serves only TCP and UDP. Trace a listener's port."));
        };
        let options = format!("--protocol {protocol} --protocol-port {port}");
        let create =
            format!("openstack loadbalancer listener create {options} {}", context.shell_arg(balancer));
        return Some(
            report
                .advise("Add a listener, and give it a pool.")
                .run(context.can_read(balancer.id).then_some(create)),
        );
    };
    let lost = |why: &str| about_listener(context, NO_LISTENER, listener, why);
    let set = |options: &str| context.set_command("loadbalancer listener", options, listener);
    if !listener.admin_state_up {
        return Some(lost("is disabled").advise("Enable it.").run(set("--enable")));
    }
    let (allowed, source) = (listener.allowed_cidrs.as_ref()?, headers.source);
    (!allowed.iter().any(|prefix| prefix.contains(&source))).then(|| {
        let wider = allowed.iter().copied().chain([IpNet::from(source)]);
        let options: Vec<_> = wider.map(|prefix| format!("--allowed-cidr {prefix}")).collect();
        lost(&format!("takes no connection from {source}"))
            .advise("Add the address to its allowed_cidrs.")
            .run(set(&options.join(" ")))
    })
}

fn unserved(context: &Context, balancer: &LoadBalancer) -> DropReport {
    let text = format!("{} does not serve a client that reaches it this way", context.name(balancer.id));
    context.drop_report(NO_LISTENER, balancer.id, text).advise(
        "Send from a guest on its network or behind one of its routers, or through a floating IP on it.",
    )
}

fn about_listener(context: &Context, cause: Cause, listener: &Listener, what: &str) -> DropReport {
    let text = format!("{} of {} {what}", context.name(listener.id), context.name(listener.balancer));
    let mut report = context.drop_report(cause, listener.id, text);
    report.records.extend(context.link_to(listener.balancer.into()));
    report
}

fn no_member(context: &Context, listener: &Listener) -> Option<DropReport> {
    let Some(pool) = listener.default_pool else {
        let report = about_listener(context, NO_MEMBER, listener, "has no pool");
        return Some(
            report
                .advise("Give it one with `openstack loadbalancer pool create --listener`, and add members."),
        );
    };
    let (pool, name) = (context.model.get(pool)?, context.name(pool));
    let lost = |why: String| {
        let mut report =
            about_listener(context, NO_MEMBER, listener, &format!("has no member to take it: {why}"));
        report.records.extend(context.link_to(pool.id.into()));
        report
    };
    if !pool.admin_state_up {
        let enable = context.set_command("loadbalancer pool", "--enable", pool);
        return Some(lost(format!("{name} is disabled")).advise("Enable the pool.").run(enable));
    }
    let mut counts = [("disabled", 0), ("unhealthy", 0), ("of weight 0", 0)];
    for member in context.model.referrers::<Member>(pool.id) {
        counts[if !member.admin_state_up {
            0
        } else if !member.is_in_service() {
            1
        } else {
            2
        }]
        .1 += 1;
    }
    let counts = counts.iter().filter(|(_, count)| *count > 0);
    let counts: Vec<_> = counts.map(|(state, count)| format!("{count} {state}")).collect();
    if counts.is_empty() {
        let advice = "Add one with `openstack loadbalancer member create`.";
        return Some(lost(format!("{name} is empty")).advise(advice));
    }
    let list = context
        .can_read(pool.id)
        .then(|| format!("openstack loadbalancer member list {}", context.shell_arg(pool)));
    let advice = "A member must be enabled, pass its health check, and have a weight above 0.";
    Some(lost(format!("{name} has only {}", counts.join(" and "))).advise(advice).run(list))
}

fn listener_for<'s>(context: &'s Context, balancer: &LoadBalancer, headers: Headers) -> Option<&'s Listener> {
    context.model.referrers::<Listener>(balancer.id).find(|listener| {
        let protocol = listener.protocol.transport().number(headers.family());
        (protocol, listener.port) == (headers.protocol(), headers.ports().1)
    })
}

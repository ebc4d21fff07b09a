//! Why a load balancer does not serve a packet.

use deuteron_ofcontroller::features::load_balancer::layout::BalancerDrop;
use deuteron_ofcontroller::pipeline::Drop;
use deuteron_ofcontroller::pipeline::register::{NETWORK, RULE};
use deuteron_openflow::Field;
use deuteron_topology::features::load_balancer::{
    BalancedProtocol, L7Policy, Listener, LoadBalancer, Member, Pool,
};
use deuteron_topology::{Id, Network, Port};
use ipnet::IpNet;

use super::balancer_of;
use crate::trace::{Cause, Command, Context, DropReport, Dropped, Headers, Transport, describe};

/// The load balancer does not serve that port, or that client.
const NO_LISTENER: Cause = Cause::feature("no_listener");
/// The listener has no member that can take the connection.
const NO_MEMBER: Cause = Cause::feature("no_member");
const LISTENER: &str = "loadbalancer listener";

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
        Transport::Tcp { .. } => no_listener(context, balancer, headers).or_else(|| {
            no_member(
                context,
                listener_for(context, balancer, headers).filter(|it| refuses_all(context, it))?,
            )
        }),
        _ => no_listener(context, balancer, headers).or_else(|| Some(unserved(context, balancer))),
    }
}

/// Whether HAProxy can only answer 503, or close the connection.
fn refuses_all(context: &Context, listener: &Listener) -> bool {
    let model = &context.model;
    let pool = listener.default_pool.and_then(|pool| model.get(pool)).filter(|pool| pool.admin_state_up);
    let serves =
        |pool: &Pool| model.referrers::<Member>(pool.id).any(|it| it.is_in_service() && it.weight > 0);
    !pool.is_some_and(serves) && !model.referrers::<L7Policy>(listener.id).any(|it| it.admin_state_up)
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
        return Some(report.advise("Enable it.").run(context.enable_command("loadbalancer", balancer)));
    }
    let Some(listener) = listener_for(context, balancer, headers) else {
        let text = format!("{name} has no listener for {}", describe::traffic(headers));
        let report = context.drop_report(NO_LISTENER, balancer.id, text);
        let Some((protocol, port)) = headers.service() else {
            return Some(report.advise("It serves only TCP and UDP. Trace a listener's port."));
        };
        let is_udp = matches!(headers.transport, Transport::Udp { .. });
        let pool = only_pool(
            context,
            balancer.id,
            if is_udp { BalancedProtocol::Udp } else { BalancedProtocol::Tcp },
        );
        let create = pool.map(|pool| {
            let (pool, name) = (context.shell_arg(pool), context.shell_arg(balancer));
            let words = format!(
                "{LISTENER} create --protocol {protocol} --protocol-port {port} --default-pool {pool} {name}"
            );
            Command::create::<Listener>(
                &balancer.meta.project_id,
                &["protocol", "protocol_port", "default_pool_id"],
                words,
            )
        });
        return Some(report.advise("Add a listener, and give it a pool.").run(create));
    };
    let lost = |why: &str| about_listener(context, NO_LISTENER, listener, why);
    if !listener.admin_state_up {
        return Some(
            lost("is disabled").advise("Enable it.").run(context.enable_command(LISTENER, listener)),
        );
    }
    let (allowed, source) = (listener.allowed_cidrs.as_ref()?, headers.source);
    (!allowed.iter().any(|prefix| prefix.contains(&source))).then(|| {
        let wider = allowed.iter().copied().chain([IpNet::from(source)]);
        let options: Vec<_> = wider.map(|prefix| format!("--allowed-cidr {prefix}")).collect();
        lost(&format!("takes no connection from {source}"))
            .advise("Add the address to its allowed_cidrs.")
            .run(context.set_command(LISTENER, (&options.join(" "), &["allowed_cidrs"]), listener))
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
        let command = only_pool(context, listener.balancer, listener.protocol).map(|pool| {
            let option = format!("--default-pool {}", context.shell_arg(pool));
            context.set_command(LISTENER, (&option, &["default_pool_id"]), listener)
        });
        return Some(report.advise("Give it a pool that has members.").run(command));
    };
    let (pool, name) = (context.model.get(pool)?, context.name(pool));
    let lost = |why: String| {
        let mut report =
            about_listener(context, NO_MEMBER, listener, &format!("has no member to take it: {why}"));
        report.records.extend(context.link_to(pool.id.into()));
        report
    };
    if !pool.admin_state_up {
        let enable = context.enable_command("loadbalancer pool", pool);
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
        let advice = "Add a member to the pool.";
        return Some(lost(format!("{name} is empty")).advise(advice));
    }
    let advice = "A member must be enabled, pass its health check, and have a weight above 0.";
    Some(lost(format!("{name} has only {}", counts.join(" and "))).advise(advice).run(revival(context, pool)))
}

/// The pool that a listener of this protocol must be meant for, because the balancer has no other.
fn only_pool(context: &Context, balancer: Id<LoadBalancer>, protocol: BalancedProtocol) -> Option<&Pool> {
    let mut pools = context.model.referrers::<Pool>(balancer).filter(|pool| pool.protocol == protocol);
    pools.next().filter(|_| pools.next().is_none())
}

/// Brings back the member that needs the fewest changes. No command makes one healthy.
fn revival(context: &Context, pool: &Pool) -> Option<Command> {
    let members = context.model.referrers::<Member>(pool.id).filter(|it| it.is_healthy != Some(false));
    let member = members.min_by_key(|it| u8::from(!it.admin_state_up) + u8::from(it.weight == 0))?;
    let (options, attributes): (_, &[_]) = match (member.admin_state_up, member.weight) {
        (true, _) => ("--weight 1", &["weight"]),
        (false, 0) => ("--enable --weight 1", &["admin_state_up", "weight"]),
        (false, _) => ("--enable", &["admin_state_up"]),
    };
    let options = format!("{options} {}", context.shell_arg(pool));
    Some(context.set_command("loadbalancer member", (&options, attributes), member))
}

fn listener_for<'s>(context: &'s Context, balancer: &LoadBalancer, headers: Headers) -> Option<&'s Listener> {
    context.model.referrers::<Listener>(balancer.id).find(|listener| {
        let protocol = listener.protocol.transport().number(headers.family());
        (protocol, listener.port) == (headers.protocol(), headers.ports().1)
    })
}

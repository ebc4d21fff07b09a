//! A load balancer's appliance: when it needs one, and what that is told.

use deuteron_topology::appliance::{ApplianceNetwork, AppliancePlan, ApplianceRoute, Program, Work};
use deuteron_topology::balancer::{
    BalancedProtocol, HealthMonitor, L7Policy, Listener, LoadBalancer, Member, Proxy,
};
use deuteron_topology::{Appliance, Id, Link, Meta, Model, RecordRef, Subnet};
use ipnet::IpNet;

use super::Part;
use super::monitor::is_monitored;
use crate::plugins::appliances::{self, Job};
use crate::resource::{Result, Transaction};

pub(in crate::plugins) const JOB: Job = Job {
    port_owner: "network:load_balancer",
    plan,
    is_news: |model, appliance, id, works| {
        model.get::<Member>(Id::new(id)).is_some_and(|member| {
            member.balancer.uuid() == appliance.owner
                && member.is_healthy != Some(works)
                && is_monitored(model, member.pool)
        })
    },
    store: |tx, id, works| tx.change::<Member>(Id::new(id), |member| member.is_healthy = Some(works)),
};

/// Those whose address is in the record, if that is a subnet.
pub(in crate::plugins) fn balancers_on(model: &Model, record: RecordRef) -> impl Iterator<Item = Link> {
    let subnet = record.id::<Subnet>().into_iter();
    subnet.flat_map(|subnet| model.referrers::<LoadBalancer>(subnet)).map(|balancer| balancer.id.into())
}

/// Flows balance only for guests and gateways. HAProxy takes the TCP of all others on an open network.
fn is_in_haproxy(model: &Model, balancer: &LoadBalancer, listener: &Listener) -> bool {
    let is_open =
        || model.get(balancer.network).is_some_and(|network| network.has_wire() || network.external);
    listener.is_proxied() || listener.protocol != BalancedProtocol::Udp && is_open()
}

pub(super) fn provide(tx: &mut Transaction, id: Id<LoadBalancer>) -> Result<()> {
    let model = tx.model();
    let needing = model.get(id).filter(|balancer| {
        model.referrers::<HealthMonitor>(id).next().is_some()
            || model.referrers(id).any(|listener| is_in_haproxy(model, balancer, listener))
    });
    let existing = model.referrers::<Appliance>(id).next().cloned();
    match (needing.cloned(), existing) {
        (Some(it), None) => appliances::create(
            tx,
            (id.uuid(), Program::Haproxy),
            (it.network, &[it.subnet]),
            &[it.address.into()],
        ),
        (None, Some(appliance)) => appliances::delete(tx, &appliance),
        _ => Ok(()),
    }
}

fn enabled<R: Part>(model: &Model, balancer: &LoadBalancer) -> Vec<R> {
    let parts = model.referrers::<R>(balancer.id).filter(|part| balancer.admin_state_up && part.is_enabled());
    let nameless = |mut part: R| {
        part.meta_mut().into_iter().for_each(|meta| *meta = Meta::default());
        part
    };
    parts.cloned().map(nameless).collect()
}

fn plan(model: &Model, appliance: &Appliance) -> Option<AppliancePlan> {
    let balancer: &LoadBalancer = model.get(Id::new(appliance.owner))?;
    let (port, subnet) = (model.get(appliance.port)?, model.get(balancer.subnet)?);
    let own = port.fixed_ips.iter().find(|ip| ip.subnet_id == subnet.id)?.ip_address;
    let route = |destination, nexthop| ApplianceRoute { destination, nexthop, mtu: None };
    let stated = subnet.host_routes.iter().filter(|route| subnet.cidr.contains(&route.nexthop));
    let mut routes: Vec<_> = stated.map(|it| route(it.destination.trunc(), it.nexthop)).collect();
    routes.extend(
        subnet.gateway_ip.and_then(|gateway| Some(route(IpNet::new(gateway, 0).ok()?.trunc(), gateway))),
    );
    routes.sort_by_key(|route| route.destination);
    routes.dedup_by_key(|route| route.destination);
    let network = ApplianceNetwork {
        port: port.id,
        mac: port.mac,
        mtu: model.get(port.network)?.mtu,
        addresses: vec![IpNet::new(own, subnet.cidr.prefix_len()).ok()?, balancer.address.into()],
        routes,
        forwards: false,
    };
    let mut proxy = Proxy {
        address: balancer.address,
        listeners: enabled(model, balancer),
        pools: enabled(model, balancer),
        members: enabled(model, balancer),
        monitors: enabled(model, balancer),
        policies: enabled(model, balancer),
        rules: enabled(model, balancer),
    };
    proxy.listeners.retain(|listener| is_in_haproxy(model, balancer, listener));
    proxy.members.iter_mut().for_each(|member| member.is_healthy = None);
    proxy.policies.sort_by_key(|policy: &L7Policy| policy.position);
    Some(AppliancePlan { network, work: Work::Proxy(proxy) })
}

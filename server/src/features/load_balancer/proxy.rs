//! A load balancer's appliance: when it needs one, and what that is told.

use std::collections::BTreeSet;

use deuteron_protocol::FeatureConfigs;
use deuteron_protocol::appliance::{ApplianceNetwork, AppliancePlan, ApplianceRoute};
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::features::load_balancer::HAPROXY;
use deuteron_topology::features::load_balancer::{
    BalancedProtocol, HealthMonitor, L7Policy, Listener, LoadBalancer, Member,
};
use deuteron_topology::{Appliance, Id, InstanceRole, Meta, Model, Network, Record};
use ipnet::IpNet;
use jiff::SignedDuration;
use uuid::Uuid;

use super::component::Component;
use super::component::is_monitored;
use super::invalid;
use crate::plugins::appliances::{self, Job};
use crate::resource::{Registry, Result, Transaction};

pub(super) const PORT_OWNER: &str = "network:load_balancer";
/// One of HAProxy's servers takes up to 250 kB, at the highest weight on a hash ring.
const MAX_SERVERS: usize = 2000;

pub(super) const JOB: Job = Job {
    program: HAPROXY,
    port_owner: PORT_OWNER,
    plan,
    health_differs: |model, appliance, id, works| {
        model.get::<Member>(Id::new(id)).is_some_and(|member| {
            member.balancer.uuid() == appliance.owner
                && member.is_healthy != Some(works)
                && is_monitored(model, member.pool)
        })
    },
    store_health: |tx, id, works| tx.change::<Member>(Id::new(id), |member| member.is_healthy = Some(works)),
    recovery_time,
    can_prepare: |_, _| true,
    on_report: super::traffic::record,
};

/// The check that is under way may still fail, and then enough others must pass.
fn recovery_time(model: &Model, member: Uuid) -> Option<SignedDuration> {
    let monitor = model.referrers::<HealthMonitor>(model.get::<Member>(Id::new(member))?.pool).next()?;
    let round = i64::from(monitor.delay) + i64::from(monitor.timeout);
    Some(SignedDuration::from_secs(round * (1 + i64::from(monitor.max_retries))))
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .after_import(|tx| {
            let all: Vec<_> = tx.model().all::<LoadBalancer>().map(|balancer| balancer.id).collect();
            all.into_iter().try_for_each(|id| ensure_appliance(tx, id))
        })
        .extend::<Network>()
        .updated(|tx, old, new| {
            if has_external_clients(old) == has_external_clients(new) || tx.is_importing() {
                return Ok(());
            }
            tx.referrers::<LoadBalancer>(new.id).into_iter().try_for_each(|id| ensure_appliance(tx, id))
        });
}

fn has_external_clients(network: &Network) -> bool {
    network.is_provider() || network.external
}

/// The flows balance only traffic from guests and gateways. On a provider or external network, HAProxy
/// handles TCP from other hosts.
fn is_in_haproxy(model: &Model, balancer: &LoadBalancer, listener: &Listener) -> bool {
    listener.is_proxied()
        || listener.protocol != BalancedProtocol::Udp
            && model.get(balancer.network).is_some_and(has_external_clients)
}

/// HAProxy holds a pool's members once for each mode and pair of timeouts among its listeners.
pub(super) fn check_size(model: &Model, balancer: &LoadBalancer) -> Result<()> {
    let mut backends = BTreeSet::new();
    for it in model.referrers(balancer.id).filter(|it| is_in_haproxy(model, balancer, it)) {
        let terms = (it.is_proxied(), it.proxying.timeout_member_connect, it.proxying.timeout_member_data);
        let by_policy = model.referrers::<L7Policy>(it.id).filter_map(|policy| policy.redirect_pool);
        backends.extend(by_policy.chain(it.default_pool).map(|pool| (pool, terms)));
    }
    let servers: usize =
        backends.iter().map(|&(pool, _)| model.referrer_refs(Member::KIND, pool.into()).count()).sum();
    if servers > MAX_SERVERS {
        return invalid(format_args!(
            "A load balancer's HAProxy holds at most {MAX_SERVERS} members, and a pool's count once for each \
             pair of member timeouts among its listeners. Give those the same timeouts."
        ));
    }
    Ok(())
}

pub(super) fn ensure_appliance(tx: &mut Transaction, id: Id<LoadBalancer>) -> Result<()> {
    let model = tx.model();
    let needing = model.get(id).filter(|balancer| {
        model.referrers::<HealthMonitor>(id).next().is_some()
            || model.referrers(id).any(|listener| is_in_haproxy(model, balancer, listener))
    });
    let existing = model.referrers::<Appliance>(id).next().cloned();
    match (needing.cloned(), existing) {
        (Some(it), None) => {
            appliances::create(tx, (id.uuid(), &JOB), (it.network, &[it.subnet]), &[it.address.into()])
        }
        (None, Some(appliance)) => appliances::delete(tx, &appliance),
        _ => Ok(()),
    }
}

fn enabled<R: Component>(model: &Model, balancer: &LoadBalancer) -> Vec<R> {
    let components = model
        .referrers::<R>(balancer.id)
        .filter(|component| balancer.admin_state_up && component.is_enabled());
    let nameless = |mut component: R| {
        component.meta_mut().into_iter().for_each(|meta| *meta = Meta::default());
        component
    };
    components.cloned().map(nameless).collect()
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
        uses_low_ports: false,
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
    proxy.policies.sort_by_key(|policy: &L7Policy| policy.position);
    Some(AppliancePlan { network, config: FeatureConfigs::of(&proxy), role: InstanceRole::Active })
}

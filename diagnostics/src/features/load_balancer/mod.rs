//! Load balancers: the member that a connection goes to, why none takes it, and members' health.

mod checks;
mod drops;
mod export;
mod health;
mod members;
mod steps;

use std::net::IpAddr;

use deuteron_ofcontroller::features::load_balancer::counted;
use deuteron_ofcontroller::features::load_balancer::layout::BalancerTable;
use deuteron_ofcontroller::pipeline::{Table, register};
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::{Id, Kind, Model, Port, Record, RecordRef, Scope, Stored};

use crate::Feature;
use crate::counters::CountingFlows;
use crate::doctor::{CloudState, Finding};
use crate::explain::RegisterValue;
use crate::export::GraphBuilder;
use crate::health::Estate;
use crate::trace::{Context, DropReport, Dropped, Event, Headers, Recorder, Translation};

pub struct LoadBalancers;

impl Feature for LoadBalancers {
    fn explain_register(&self, value: &RegisterValue) -> Option<String> {
        Some(format!("DNAT_SET={}", value.record_with_id::<Pool>(register::DNAT_SET)?))
    }

    fn endpoint_kinds(&self) -> &[Kind] {
        &[LoadBalancer::KIND]
    }

    fn endpoint_port(&self, record: &Stored) -> Option<Id<Port>> {
        record.downcast::<LoadBalancer>().map(|balancer| balancer.port)
    }

    fn virtual_port_owner(&self, model: &Model, port: &Port) -> Option<RecordRef> {
        balancer_of(model, port).map(|balancer| balancer.id.into())
    }

    fn redirects_to(&self, Context { model, .. }: &Context, port: &Port, address: IpAddr) -> bool {
        let behind_floating_ip = port.floating_ip(model).and_then(|it| model.get(it.target?.port));
        let Some(balancer) = balancer_of(model, behind_floating_ip.unwrap_or(port)) else { return false };
        model.referrers::<Member>(balancer.id).any(|member| member.address == address)
    }

    fn describe_lookup(&self, recorder: &mut Recorder, event: &Event) {
        if event.table() == Some(Table::Dnat) {
            steps::describe_hairpin(recorder, &event.packet);
        }
    }

    fn describe_nat(&self, recorder: &mut Recorder, nat: &Translation) -> Option<()> {
        steps::describe_member(recorder, nat)
    }

    fn diagnose_drop(&self, context: &Context, dropped: &Dropped) -> Option<DropReport> {
        drops::diagnose(context, dropped)
    }

    fn diagnose_delivery(&self, context: &Context, port: &Port, headers: Headers) -> Option<DropReport> {
        drops::refused_by_haproxy(context, port, headers)
    }

    fn diagnose_unresolved(&self, context: &Context, port: &Port) -> Option<DropReport> {
        drops::unresolved(context, port)
    }

    /// HAProxy counts for the listeners that it serves.
    fn counting_flows(&self, record: &Stored) -> Option<CountingFlows> {
        let listener = record.downcast::<Listener>().filter(|listener| !listener.is_proxied())?;
        Some(CountingFlows {
            scope: Scope::of(listener.balancer),
            table: BalancerTable::ListenerStatistics.into(),
            read: counted,
        })
    }

    fn check(&self, cloud: &CloudState) -> Vec<Finding> {
        let of_pool = |pool| checks::disabled(cloud, pool).into_iter().chain(checks::unhealthy(cloud, pool));
        cloud.model.all().flat_map(of_pool).collect()
    }

    fn affected(&self, estate: &Estate) -> Vec<Finding> {
        health::affected(estate)
    }

    fn export(&self, builder: &mut GraphBuilder) {
        export::draw(builder);
    }
}

/// The load balancer whose virtual IP the port holds.
fn balancer_of<'m>(model: &'m Model, port: &Port) -> Option<&'m LoadBalancer> {
    model.get(port.attached.get()?)
}

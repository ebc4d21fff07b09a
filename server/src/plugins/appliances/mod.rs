//! Appliances: their ports, what their agents are told, and what those
//! report. The controller chooses their nodes, since it knows which are alive.

mod moves;
mod outages;
mod statuses;

use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatuses};
use deuteron_topology::tracked::View;
use deuteron_topology::{
    AddressPair, Appliance, Id, Link, Model, Network, Node, Port, PortSecurity, Program, Record, Subnet,
};
use ipnet::IpNet;
use jiff::SignedDuration;
use uuid::Uuid;

use super::ml2::WantedIp;
use super::ml2::network::NETWORK_ID;
use super::ml2::port::FIXED_IPS;
use crate::ApiError;
use crate::resource::{Input, PROJECT_ID, Registry, Result, Transaction};
pub(crate) use moves::{end_handover, hand_over, relocate, switch_over};
pub(crate) use statuses::store_statuses;

/// A feature's part in the handling of its appliances.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub program: Program,
    pub port_owner: &'static str,
    /// It is for the instance at [`Appliance::port`]. It must be pure, because it runs again whenever a record
    /// that it read has changed.
    pub plan: fn(&Model, &Appliance) -> Option<AppliancePlan>,
    /// Whether this record belongs to the appliance, and its stored health differs from the reported one.
    pub health_differs: fn(&Model, &Appliance, Uuid, bool) -> bool,
    pub store_health: fn(&mut Transaction, Uuid, bool) -> Result<()>,
    /// The longest that the record's check may go on failing once the appliance has its network back. `None` if
    /// an outage of that network does not fail it.
    pub recovery_time: fn(&Model, Uuid) -> Option<SignedDuration>,
    /// Whether a second instance can make the record work before it takes the traffic.
    pub can_prepare: fn(&Model, Uuid) -> bool,
    /// Takes from each report of a node whatever the feature keeps in memory.
    pub on_report: fn(&Registry, Id<Node>, &ApplianceStatuses),
}

fn job_of(jobs: &[Job], program: Program) -> Option<&Job> {
    jobs.iter().find(|job| job.program == program)
}

pub(super) fn register(registry: &mut Registry) {
    let guard = |port: &Port| match port.attached.get::<Appliance>() {
        Some(_) => Err(ApiError::conflict(
            "ServicePortInUse",
            format_args!(
                "Port {} is a {}. It changes and goes with that service.",
                port.id, port.device_owner
            ),
        )),
        None => Ok(()),
    };
    registry
        .extend::<Port>()
        .before_update(move |_, old, _, input| if input.is_from_client() { guard(old) } else { Ok(()) })
        .before_delete(move |_, port| guard(port));
    outages::register(registry);
}

/// Makes the owner's appliance, with an address in each subnet. It may also use those in `further`.
pub(crate) fn create(
    tx: &mut Transaction,
    (owner, job): (Uuid, &Job),
    place: (Id<Network>, &[Id<Subnet>]),
    further: &[IpNet],
) -> Result<()> {
    let port = add_port(tx, job.port_owner, place, further)?;
    tx.put(Appliance::new(tx.free_key::<Appliance>()?, owner, job.program, port))?;
    tx.change(port, |port| port.attached.set(Some(Appliance::id_of(owner))))
}

fn add_port(
    tx: &mut Transaction,
    device_owner: &str,
    (network, subnets): (Id<Network>, &[Id<Subnet>]),
    further: &[IpNet],
) -> Result<Id<Port>> {
    let input = Input::default().with(PROJECT_ID, String::new()).with(NETWORK_ID, network);
    let input = input.with(FIXED_IPS, subnets.iter().copied().map(WantedIp::AnyIn).collect());
    let assign = |port: &mut Port| port.device_owner = device_owner.into();
    let port = tx.as_admin(|tx| tx.create_with(&input, assign))?;
    tx.change(port, |port| {
        let pair = |&prefix| AddressPair { prefix, is_bare: false, mac: port.mac };
        let address_pairs = further.iter().map(pair).collect();
        port.security = PortSecurity { enabled: true, address_pairs, ..PortSecurity::default() };
    })?;
    Ok(port)
}

pub(crate) fn delete(tx: &mut Transaction, appliance: &Appliance) -> Result<()> {
    tx.remove(appliance.id());
    appliance.ports().try_for_each(|port| delete_port(tx, port))
}

fn delete_port(tx: &mut Transaction, port: Id<Port>) -> Result<()> {
    tx.change(port, |port| port.attached.set::<Appliance>(None))?;
    tx.delete(port)
}

/// The node and the plan of each instance that has a node.
pub(crate) fn plans(jobs: &[Job], model: &Model, appliance: &Appliance) -> Vec<(Id<Node>, AppliancePlan)> {
    let instance = |(port, role)| {
        let port: &Port = model.get(port)?;
        let node = port.node()?;
        let mut plan = (job_of(jobs, appliance.program)?.plan)(model, appliance)?;
        (plan.role, plan.network.port, plan.network.mac) = (role, port.id, port.mac);
        plan.network.uses_low_ports = appliance.uses_low_ports_at(port.id);
        Some((node, plan))
    };
    appliance.instances().filter_map(instance).collect()
}

/// The project that an appliance's port works for. The port itself has none.
pub(crate) fn project_of<'m>(view: &View<'m>, port: &Port) -> Option<&'m str> {
    let owner = view.get(port.attached.get::<Appliance>()?)?.owner_record();
    Some(&view.stored(owner)?.any_meta()?.project_id)
}

/// Whether it is on a node whose agent runs it.
pub(crate) fn works(model: &Model, owner: impl Into<Link>) -> bool {
    model.referrers::<Appliance>(owner.into()).any(|it| it.problem.is_none() && it.node(model).is_some())
}

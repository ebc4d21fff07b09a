//! Appliances: their ports, what their agents are told, and what those
//! report. The controller chooses their nodes, since it knows which are alive.

use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus, ApplianceStatuses};
use deuteron_topology::Program;
use deuteron_topology::{AddressPair, Appliance, Id, Link, Model, Network, Node, Port, PortSecurity, Subnet};
use ipnet::IpNet;
use uuid::Uuid;

use super::ml2::WantedIp;
use super::ml2::network::NETWORK_ID;
use super::ml2::port::FIXED_IPS;
use crate::ApiError;
use crate::access::Caller;
use crate::cloud::Cloud;
use crate::resource::{Input, PROJECT_ID, Registry, Result, Transaction};

const MAX_PROBLEM_BYTES: usize = 300;

/// A feature's part in the handling of its appliances.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub program: Program,
    pub port_owner: &'static str,
    /// It must be pure. It runs again whenever a record that it read has changed.
    pub plan: fn(&Model, &Appliance) -> Option<AppliancePlan>,
    /// Whether this record belongs to the appliance, and its stored health differs from the reported one.
    pub health_differs: fn(&Model, &Appliance, Uuid, bool) -> bool,
    pub store_health: fn(&mut Transaction, Uuid, bool) -> Result<()>,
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
}

/// Makes the owner's appliance, with an address in each subnet. It may also use those in `further`.
pub(crate) fn create(
    tx: &mut Transaction,
    (owner, &Job { program, port_owner, .. }): (Uuid, &Job),
    (network, subnets): (Id<Network>, &[Id<Subnet>]),
    further: &[IpNet],
) -> Result<()> {
    let input = Input::default().with(PROJECT_ID, String::new()).with(NETWORK_ID, network);
    let input = input.with(FIXED_IPS, subnets.iter().copied().map(WantedIp::AnyIn).collect());
    let assign = |port: &mut Port| port.device_owner = port_owner.into();
    let port = tx.as_admin(|tx| tx.create_with(&input, assign))?;
    tx.put(Appliance { key: tx.free_key::<Appliance>()?, owner, program, port, problem: None })?;
    tx.change(port, |port| {
        let pair = |&prefix| AddressPair { prefix, is_bare: false, mac: port.mac };
        let address_pairs = further.iter().map(pair).collect();
        port.security = PortSecurity { enabled: true, address_pairs, ..PortSecurity::default() };
        port.attached.set(Some(Appliance::id_of(owner)));
    })
}

pub(crate) fn delete(tx: &mut Transaction, appliance: &Appliance) -> Result<()> {
    tx.change(appliance.port, |port| port.attached.set::<Appliance>(None))?;
    tx.remove(Appliance::id_of(appliance.owner));
    tx.delete(appliance.port)
}

/// Binds it to the first of the nodes.
pub(crate) fn relocate(tx: &mut Transaction, id: Id<Appliance>, nodes: &[Id<Node>]) -> Result<()> {
    let (Some(appliance), Some(&node)) = (tx.model().get(id).cloned(), nodes.first()) else { return Ok(()) };
    let host = tx.get(node)?.host().to_owned();
    tracing::info!(owner = %appliance.owner, host, "placing {}", appliance.program.name);
    tx.change(appliance.port, |port| port.binding.host = host)?;
    tx.put(Appliance { problem: None, ..appliance })
}

pub(crate) fn plan(jobs: &[Job], model: &Model, appliance: &Appliance) -> Option<AppliancePlan> {
    (job_of(jobs, appliance.program)?.plan)(model, appliance)
}

/// Stores what is new in an agent's report. The agent repeats it, so a write that fails is not lost.
pub(crate) async fn store_statuses(cloud: &Cloud, node: Id<Node>, mut statuses: ApplianceStatuses) {
    let jobs = cloud.registry.hooks::<Job>();
    jobs.iter().for_each(|job| (job.on_report)(&cloud.registry, node, &statuses));
    let model = cloud.store.snapshot();
    statuses.retain(|&id, status| retain_changes(jobs, &model, node, id, status).is_some());
    if statuses.is_empty() {
        return;
    }
    let write = move |tx: &mut Transaction| {
        for (id, mut status) in statuses {
            let Some(appliance) = retain_changes(tx.hooks(), tx.model(), node, id, &mut status).cloned()
            else {
                continue;
            };
            let Some(&Job { store_health, .. }) = job_of(tx.hooks(), appliance.program) else { continue };
            status.health.into_iter().try_for_each(|(id, works)| store_health(tx, id, works))?;
            tx.put(Appliance { problem: status.problem, ..appliance })?;
        }
        Ok(())
    };
    if let Err(error) = cloud.write(Caller::system(), write).await {
        tracing::warn!("cannot store the state of a node's appliances yet: {error}");
    }
}

/// Leaves in `status` only what differs from the stored state, and returns the appliance if anything does.
/// A node can report only on its own appliances.
fn retain_changes<'m>(
    jobs: &[Job],
    model: &'m Model,
    node: Id<Node>,
    id: Id<Appliance>,
    status: &mut ApplianceStatus,
) -> Option<&'m Appliance> {
    let appliance = model.get(id).filter(|appliance| appliance.node(model) == Some(node))?;
    if let Some(problem) = &mut status.problem {
        *problem = problem[..problem.floor_char_boundary(MAX_PROBLEM_BYTES)].replace(char::is_control, " ");
    }
    let job = job_of(jobs, appliance.program)?;
    status.health.retain(|&id, &mut works| (job.health_differs)(model, appliance, id, works));
    (status.problem != appliance.problem || !status.health.is_empty()).then_some(appliance)
}

/// Whether it is on a node whose agent runs it.
pub(crate) fn works(model: &Model, owner: impl Into<Link>) -> bool {
    model.referrers::<Appliance>(owner.into()).any(|it| it.problem.is_none() && it.node(model).is_some())
}

//! Appliances: their ports, what their agents are told, and what those
//! report. The controller chooses their nodes, since it knows which are alive.

use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus, ApplianceStatuses};
use deuteron_topology::Program;
use deuteron_topology::{
    AddressPair, Appliance, Change, Id, Link, Model, Network, Node, Port, PortRole, PortSecurity, RecordRef,
    Subnet,
};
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
    pub plan: fn(&Model, &Appliance) -> Option<AppliancePlan>,
    /// The owners whose plans read the record, although it does not link to them.
    pub touched_by: fn(&Model, RecordRef) -> Vec<Link>,
    /// Whether the stored health of this member or connection of the appliance is another.
    pub is_news: fn(&Model, &Appliance, Uuid, bool) -> bool,
    pub store: fn(&mut Transaction, Uuid, bool) -> Result<()>,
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

/// The appliances whose plan for a node may have changed. All that a plan is made of is the owner,
/// links to it, or is known to its job.
pub(crate) fn touched_by(jobs: &[Job], model: &Model, change: Change) -> Vec<(Id<Node>, Id<Appliance>)> {
    let (mut touched, mut owners) = (Vec::new(), vec![Link::from(change.record)]);
    for record in change.before.into_iter().chain(change.after) {
        let port = record.downcast::<Port>();
        touched.extend(port.and_then(|port| port.node().zip(port.attached.get())));
        if port.is_none_or(|port| port.role() != PortRole::Guest) {
            owners.extend(record.any_links());
        }
    }
    owners.extend(jobs.iter().flat_map(|job| (job.touched_by)(model, change.record)));
    let appliances = owners.into_iter().flat_map(|owner| model.referrers::<Appliance>(owner));
    touched.extend(appliances.filter_map(|it| Some((it.node(model)?, Appliance::id_of(it.owner)))));
    touched
}

/// Stores what is new in an agent's report. The agent repeats it, so a write that fails is not lost.
pub(crate) async fn hear(cloud: &Cloud, node: Id<Node>, mut statuses: ApplianceStatuses) {
    let jobs = cloud.registry.hooks::<Job>();
    jobs.iter().for_each(|job| (job.on_report)(&cloud.registry, node, &statuses));
    let model = cloud.store.snapshot();
    statuses.retain(|&id, status| keep_news(jobs, &model, node, id, status).is_some());
    if statuses.is_empty() {
        return;
    }
    let write = move |tx: &mut Transaction| {
        for (id, mut status) in statuses {
            let Some(appliance) = keep_news(tx.hooks(), tx.model(), node, id, &mut status).cloned() else {
                continue;
            };
            let Some(&Job { store, .. }) = job_of(tx.hooks(), appliance.program) else { continue };
            status.health.into_iter().try_for_each(|(id, works)| store(tx, id, works))?;
            tx.put(Appliance { problem: status.problem, ..appliance })?;
        }
        Ok(())
    };
    if let Err(error) = cloud.write(Caller::system(), write).await {
        tracing::warn!("cannot store the state of a node's appliances yet: {error}");
    }
}

/// Leaves only the news in `status`, and gives the appliance if there is any. A node speaks only for its own.
fn keep_news<'m>(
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
    status.health.retain(|&id, &mut works| (job.is_news)(model, appliance, id, works));
    (status.problem != appliance.problem || !status.health.is_empty()).then_some(appliance)
}

/// Whether it is on a node whose agent runs it.
pub(crate) fn works(model: &Model, owner: impl Into<Link>) -> bool {
    model.referrers::<Appliance>(owner.into()).any(|it| it.problem.is_none() && it.node(model).is_some())
}

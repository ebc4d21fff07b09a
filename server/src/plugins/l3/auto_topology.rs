//! A network and a router for a project that asks for "any network", as Nova does.

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Kind, KindInfo, Link, Model, Network, Record, Router, Subnet, SubnetPool};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::gateway::GATEWAY_INFO;
use super::router::interfaces;
use super::{bad_request, interface};
use crate::ApiError;
use crate::plugins::ml2::default_pool;
use crate::plugins::ml2::network::NETWORK_ID;
use crate::plugins::ml2::subnet::{IP_VERSION, SUBNETPOOL_ID};
use crate::resource::{
    Attribute, Field, Input, NAME, PROJECT_ID, Registry, Reply, Request, Result, Scalar, Step, Transaction,
    parse,
};

const IS_DEFAULT: Field<bool> = Field::new("is_default", parse::boolean);
const PATH: &str = "auto-allocated-topology/*";

/// Lasts as long as its network. The project may have deleted the router.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct AutoTopology {
    id: Id<AutoTopology>,
    network: Id<Network>,
    router: Id<Router>,
}

impl AutoTopology {
    fn id_of(project: &str) -> Id<Self> {
        Id::derived("auto topology", project)
    }
}

impl Record for AutoTopology {
    const KIND: Kind = &KindInfo::of::<Self>(131, "auto_topology");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn links(&self) -> Vec<Link> {
        vec![self.network.into()]
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "auto-allocated-topology",
            "Auto Allocated Topology Services",
            "A project can ask for a routed network in one request.",
        )
        .route(Method::GET, PATH, get)
        .route(Method::DELETE, PATH, delete)
        .extend::<Network>()
        .attributes([Attribute::<Network>::stored(IS_DEFAULT, |network, it| network.is_default = it)
            .shown(|network, _| network.is_default.into())
            .shown_only_for(|network| network.external)
            .admin_writable()
            .searchable(Scalar::Bool)])
        .before_create(|tx, network, _| check_default(tx.model(), network))
        .before_update(|tx, _, network, _| check_default(tx.model(), network))
        .deleted(|tx, network| {
            let topology = tx.model().referrers::<AutoTopology>(network.id).next().map(|it| it.id);
            topology.into_iter().for_each(|id| tx.remove(id));
            Ok(())
        });
}

fn default_network(model: &Model) -> Option<Id<Network>> {
    model.referrers::<Network>(Network::default_external()).next().map(|network| network.id)
}

/// Only an external network has the attribute. As in Neutron, any other stays no default.
fn check_default(model: &Model, network: &mut Network) -> Result<()> {
    network.is_default &= network.external;
    match default_network(model).filter(|&other| network.is_default && other != network.id) {
        Some(other) => {
            let message = format_args!("Network {other} is already the default external network.");
            Err(ApiError::conflict("DefaultExternalNetworkExists", message))
        }
        None => Ok(()),
    }
}

/// Clients write `None` for their own project.
fn project(request: &Request, named: &str, rule: &str) -> Result<String> {
    let project = if named == "None" { request.caller.project_id() } else { named };
    request.caller.require_project(project)?;
    request.enforce(rule, project)?;
    parse::text(&project.into())
}

fn answer(id: impl Serialize, project: &str) -> Json {
    json!({"auto_allocated_topology": {"id": id, "project_id": project, "tenant_id": project}})
}

fn get(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    let project = project(request, named[0], "get_auto_allocated_topology")?;
    let fields = request.fields();
    if model.get(AutoTopology::id_of(&project)).is_none() {
        request.enforce("create_network", &project)?;
    }
    if fields.contains(&"dry-run") {
        return Sources::find(model, &project).and_then(|_| Step::ok(&answer("dry-run=pass", &project)));
    }
    if !fields.is_empty() {
        return Err(bad_request("The only field here is dry-run."));
    }
    if let Some(topology) = model.get(AutoTopology::id_of(&project)) {
        return Step::ok(&answer(topology.network, &project));
    }
    Step::write(move |tx| {
        let network = match tx.model().get(AutoTopology::id_of(&project)) {
            Some(topology) => topology.network,
            None => build(tx, &project)?,
        };
        Ok(Reply::json(StatusCode::OK, &answer(network, &project)))
    })
}

/// The default external network and subnet pools, which an admin must have created.
struct Sources {
    outside: Id<Network>,
    /// With their IP versions.
    pools: Vec<(u8, Id<SubnetPool>)>,
}

impl Sources {
    fn find(model: &Model, project: &str) -> Result<Self> {
        // Clients show these reasons, and some look for their words.
        let lacking =
            |reason| ApiError::conflict("AutoAllocationFailure", format_args!("Deployment error: {reason}."));
        let outside = default_network(model).ok_or_else(|| lacking("No default router:external network"))?;
        let pool = |version: u8| {
            let pool = default_pool(model, version == 6)?;
            (pool.shared || pool.meta.project_id == project).then_some((version, pool.id))
        };
        let pools: Vec<_> = [4, 6].into_iter().filter_map(pool).collect();
        if pools.is_empty() {
            return Err(lacking("No default subnetpools defined"));
        }
        Ok(Self { outside, pools })
    }
}

fn build(tx: &mut Transaction, project: &str) -> Result<Id<Network>> {
    let Sources { outside, pools } = Sources::find(tx.model(), project)?;
    let named = |name: &str| {
        Input::default().with(PROJECT_ID, project.into()).with(NAME, format!("auto_allocated_{name}"))
    };
    let network = tx.create(&named("network"))?;
    let gateway = (GATEWAY_INFO.parse)(&json!({"network_id": outside}))?;
    let router = tx.create(&named("router").with(GATEWAY_INFO, gateway))?;
    for (version, pool) in pools {
        let input = named(&format!("subnet_v{version}")).with(NETWORK_ID, network);
        let subnet = tx.create::<Subnet>(&input.with(IP_VERSION, version).with(SUBNETPOOL_ID, Some(pool)))?;
        interface::add_subnet(tx, router, subnet)?;
    }
    tx.put(AutoTopology { id: AutoTopology::id_of(project), network, router })?;
    Ok(network)
}

fn delete(request: &Request, named: &[&str], _: &Model) -> Result<Step> {
    let id = AutoTopology::id_of(&project(request, named[0], "delete_auto_allocated_topology")?);
    Step::write(move |tx| {
        if let Some(&AutoTopology { network, router, .. }) = tx.model().get(id) {
            tx.caller().require_owner(tx.get(network)?, "delete it")?;
            let ports = interfaces(tx.model(), router).filter(|port| port.network == network);
            let ports: Vec<_> = ports.map(|port| port.id).collect();
            ports.into_iter().try_for_each(|port| interface::delete(tx, port))?;
            if tx.model().get(router).is_some() {
                tx.delete(router)?;
            }
            tx.delete(network)?;
        }
        Ok(Reply::empty(StatusCode::NO_CONTENT))
    })
}

//! How many records of each kind a project may have.

mod api;
mod flows;

use std::collections::BTreeMap;
use std::sync::Arc;

use deuteron_topology::{
    FloatingIp, Id, Kind, KindInfo, Link, Model, Network, Port, Record, Router, SecurityGroup, SecurityRule,
    Subnet, SubnetPool,
};
use serde::{Deserialize, Serialize};

use super::ml2::port::DEVICE_OWNER;
use crate::plugins::rbac;
use crate::resource::{Input, Registry, Result, Transaction};
use crate::{ApiError, Config, QuotaConfig};

pub(crate) const CORE_DEFAULTS: &[(&str, i32)] = &[
    ("floatingip", 50),
    (flows::FLOWS, 150_000),
    ("network", 100),
    ("port", 500),
    ("rbac_policy", 10),
    ("router", 10),
    (ROUTES, 30),
    ("security_group", 10),
    ("security_group_rule", 100),
    ("subnet", 100),
    ("subnetpool", UNLIMITED),
];

pub(crate) const UNLIMITED: i32 = -1;
/// The one quota that holds for each router, not for the whole project.
const ROUTES: &str = "router_route";

/// The limits that an admin has set for one project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ProjectQuota {
    project_id: String,
    limits: BTreeMap<String, i32>,
}

impl ProjectQuota {
    fn id_of(project: &str) -> Id<Self> {
        Id::derived("quota", project)
    }
}

impl Record for ProjectQuota {
    const KIND: Kind = &KindInfo::of::<Self>(130, "quota");

    fn id(&self) -> Id<Self> {
        Self::id_of(&self.project_id)
    }
}

#[derive(Clone)]
pub(crate) struct Limits(Arc<QuotaConfig>);

impl Limits {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.0.keys().copied()
    }

    /// `None` takes a limit back to its default.
    pub fn set(tx: &mut Transaction, project: &str, changes: Vec<(&str, Option<i32>)>) -> Result<()> {
        let id = ProjectQuota::id_of(project);
        let mut limits = tx.model().get(id).map(|old| old.limits.clone()).unwrap_or_default();
        for (name, limit) in changes {
            limits.remove(name);
            limits.extend(limit.map(|limit| (name.to_owned(), limit)));
        }
        tx.remove(id);
        if limits.is_empty() { Ok(()) } else { tx.put(ProjectQuota { project_id: project.into(), limits }) }
    }

    /// The projects that override any of these quotas.
    pub fn projects<'m>(model: &'m Model, names: &[&str]) -> impl Iterator<Item = &'m str> {
        let quotas = model.all::<ProjectQuota>();
        quotas.filter(|it| names.iter().any(|&name| it.limits.contains_key(name))).map(|it| &*it.project_id)
    }

    pub fn of(&self, model: &Model, project: &str, name: &str) -> i32 {
        let own = model.get(ProjectQuota::id_of(project)).and_then(|quota| quota.limits.get(name));
        own.or(self.0.0.get(name)).copied().unwrap_or(UNLIMITED)
    }

    /// With no limit, the count is not read, so that a long write does not conflict with changes to it.
    fn allow_another(&self, model: &Model, project: &str, name: &str, kind: Kind) -> Result<()> {
        if self.of(model, project, name) < 0 {
            return Ok(());
        }
        self.allow(model, project, name, model.owned_by(kind, project) + 1)
    }

    fn allow(&self, model: &Model, project: &str, name: &str, wanted: usize) -> Result<()> {
        let limit = self.of(model, project, name);
        if fits(wanted, limit) {
            return Ok(());
        }
        // Clients look for the first sentence.
        let message = format_args!(
            "Quota exceeded for resources: ['{name}']. The limit is {limit}, and an admin can raise it."
        );
        Err(ApiError::conflict("OverQuota", message))
    }
}

fn fits(count: usize, limit: i32) -> bool {
    usize::try_from(limit).ok().is_none_or(|limit| count <= limit)
}

/// The name of each quota on a kind of record.
type Counted = BTreeMap<&'static str, Kind>;

/// The quotas that plugins have asked for so far.
pub(crate) struct Quotas {
    limits: Limits,
    counted: Counted,
}

impl Quotas {
    /// Limits how many records of type `R` a project may have. `name` must have a declared default.
    pub fn count<R: Record>(&mut self, registry: &mut Registry, name: &'static str) {
        self.count_unless::<R>(registry, name, |_, _, _| false);
    }

    /// An exempt record counts like any other, but is never refused.
    pub fn count_unless<R: Record>(
        &mut self,
        registry: &mut Registry,
        name: &'static str,
        is_exempt: fn(&R, &Model, &Input) -> bool,
    ) {
        assert!(
            self.limits.names().any(|known| known == name),
            "no default is declared for the quota {name}"
        );
        self.counted.insert(name, R::KIND);
        let limits = self.limits.clone();
        registry
            .extend::<R>()
            .room_by(move |model, project| limits.allow_another(model, project, name, R::KIND).is_ok());
        let limits = self.limits.clone();
        registry.extend::<R>().before_create(move |tx, record, input| {
            let model = tx.model();
            let Some(meta) = record.meta().filter(|meta| {
                // What has no project is the server's own.
                !meta.project_id.is_empty() && !tx.is_importing() && !is_exempt(record, model, input)
            }) else {
                return Ok(());
            };
            limits.allow_another(model, &meta.project_id, name, R::KIND)
        });
    }

    /// The server replaces a DHCP port that is put to another use, and no quota stops that.
    fn count_replaced_dhcp_ports(&self, registry: &mut Registry) {
        let limits = self.limits.clone();
        registry.extend::<Port>().before_update(move |tx, old, new, _| {
            if !old.serves_dhcp() || new.serves_dhcp() {
                return Ok(());
            }
            let (model, project) = (tx.model(), &new.meta.project_id);
            limits.allow_another(model, project, "port", Port::KIND)
        });
    }

    /// Pools have no quota by default, and every server holds them all in memory.
    fn bound_pools(&self, registry: &mut Registry) {
        let limits = self.limits.clone();
        registry.extend::<SubnetPool>().before_create(move |tx, pool, _| {
            let project = &pool.meta.project_id;
            let has_quota = limits.of(tx.model(), project, "subnetpool") != UNLIMITED;
            if has_quota || tx.is_importing() {
                Ok(())
            } else {
                tx.check_project_limit::<SubnetPool>(project)
            }
        });
    }

    fn count_routes(&self, registry: &mut Registry) {
        let (on_create, on_update) = (self.limits.clone(), self.limits.clone());
        registry
            .extend::<Router>()
            .created(move |tx, new| {
                let count = if tx.is_importing() { 0 } else { new.routes.len() };
                on_create.allow(tx.model(), &new.meta.project_id, ROUTES, count)
            })
            .updated(move |tx, old, new| match new.routes.len() {
                count if count <= old.routes.len() => Ok(()),
                count => on_update.allow(tx.model(), &new.meta.project_id, ROUTES, count),
            });
    }

    pub fn of_core(registry: &mut Registry, config: &Config, mut defaults: QuotaConfig) -> Self {
        registry.store::<ProjectQuota>();
        defaults.0.extend(&config.quotas.0);
        let limits = Limits(Arc::new(defaults));
        let mut quotas = Self { limits, counted: Counted::new() };
        quotas.count::<Network>(registry, "network");
        quotas.count_unless::<rbac::RbacEntry>(registry, "rbac_policy", |grant, _, _| grant.is_to_everyone());
        quotas.count::<Subnet>(registry, "subnet");
        quotas.count::<SubnetPool>(registry, "subnetpool");
        quotas.bound_pools(registry);
        // A port whose owner the client did not give was made for a router, a floating IP or DHCP.
        quotas.count_unless::<Port>(registry, "port", |port, _, input| {
            port.role().is_distributed() && !input.has(DEVICE_OWNER)
        });
        quotas.count_replaced_dhcp_ports(registry);
        quotas.count_unless::<SecurityGroup>(registry, "security_group", |group, _, _| group.is_default());
        quotas.count_unless::<SecurityRule>(registry, "security_group_rule", |rule, model, _| {
            rule.is_built_in && model.get(rule.group).is_some_and(SecurityGroup::is_default)
        });
        if config.l3.enabled {
            quotas.count::<Router>(registry, "router");
            quotas.count::<FloatingIp>(registry, "floatingip");
            quotas.count_routes(registry);
        }
        quotas
    }

    pub fn serve(self, registry: &mut Registry) {
        flows::register(registry, self.limits.clone());
        api::register(registry, self.limits, self.counted);
    }

    pub fn limits(&self) -> Limits {
        self.limits.clone()
    }
}

fn used(counted: &Counted, model: &Model, project: &str, name: &str) -> usize {
    if name == flows::FLOWS {
        return flows::used(model, project);
    }
    if name == ROUTES {
        let routers = model.referrers::<Router>(Link::project(project));
        return routers.map(|router| router.routes.len()).max().unwrap_or(0);
    }
    counted.get(name).map_or(0, |kind| model.owned_by(kind, project))
}

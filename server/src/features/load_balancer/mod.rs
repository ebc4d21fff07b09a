//! Load balancers, by Octavia's v2 API.

mod balancer;
mod catalogue;
mod l7;
mod listener;
mod member;
mod monitor;
mod pattern;
mod pool;
mod proxy;
mod reach;
mod status;
pub(crate) mod traffic;

use deuteron_topology::features::load_balancer::{
    HealthMonitor, L7Policy, L7Rule, Listener, LoadBalancer, Member, Pool,
};
use deuteron_topology::{Id, Link, Meta, Model, Record};
use serde_json::{Value as Json, json};

use crate::ApiError;
use crate::plugins::{Quotas, Service};
use crate::resource::{
    Attribute, Field, Names, Object, Registry, Resource, Result, Scalar, Transaction, Value, parse,
};
pub(crate) use proxy::JOB;

pub(crate) const SERVICE: Service = Service {
    name: "lbaasv2",
    class: "neutron_lbaas.services.loadbalancer.plugin.LoadBalancerPluginv2",
    needs_router: false,
    register,
};

const NO_TLS: &str = "this provider does not terminate or speak TLS";

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry.describe(include_str!("openapi.yaml"));
    balancer::register(registry, quotas);
    pool::register(registry, quotas);
    listener::register(registry, quotas);
    member::register(registry, quotas);
    monitor::register(registry, quotas);
    l7::register(registry, quotas);
    status::register(registry);
    reach::register(registry);
    proxy::register(registry);
    catalogue::register(registry, quotas.limits());
}

/// A load balancer, or anything in one.
trait Part: Record {
    fn balancer(&self) -> Id<LoadBalancer>;
    fn is_enabled(&self) -> bool;
    fn set_enabled(&mut self, is_enabled: bool);
}

macro_rules! parts {
    ($($record:ty: $balancer:ident),+) => {$(
        impl Part for $record {
            fn balancer(&self) -> Id<LoadBalancer> {
                self.$balancer
            }

            fn is_enabled(&self) -> bool {
                self.admin_state_up
            }

            fn set_enabled(&mut self, is_enabled: bool) {
                self.admin_state_up = is_enabled;
            }
        }
    )+};
}

parts!(LoadBalancer: id, Listener: balancer, Pool: balancer, Member: balancer);
parts!(HealthMonitor: balancer, L7Policy: balancer, L7Rule: balancer);

/// With the attributes that all of Octavia's resources have. `own` adds the rest, and the callbacks that
/// come before the quota, which is named as the kind.
fn declare<R: Part + status::Operating>(
    (registry, quotas): (&mut Registry, &mut Quotas),
    [path, singular, plural]: [&'static str; 3],
    own: impl FnOnce(&mut Resource<R>) -> &mut Resource<R>,
) {
    // Some of Octavia's clients cannot read a time with a zone.
    let time = |name, time: fn(&Meta) -> jiff::Timestamp| {
        Attribute::derived(name, move |part: &R, _| {
            part.meta().map(|it| time(it).strftime("%FT%T").to_string()).into()
        })
    };
    let common = [
        Attribute::stored(Field::new("admin_state_up", parse::boolean), R::set_enabled)
            .shown(|part, _| part.is_enabled().into())
            .searchable(Scalar::Bool),
        Attribute::derived("provisioning_status", |_, _| "ACTIVE".into()).searchable(Scalar::Text),
        Attribute::derived("operating_status", |part: &R, model| Value::name(&part.status(model)))
            .searchable(Scalar::Text),
        time("created_at", |meta| meta.created_at).searchable(Scalar::Text),
        time("updated_at", |meta| meta.updated_at).searchable(Scalar::Text),
    ];
    let resource = registry.declare::<R>(Names { path, singular, plural, not_found: "NotFound" });
    own(resource.ruled_as(R::KIND.name).with_project().with_tag_list().attributes(common))
        .created(|tx, part| settle(tx, part.balancer()))
        .updated(|tx, _, part| settle(tx, part.balancer()))
        .written(|tx, id, _| admit(tx, tx.get(id)?.balancer()))
        .deleted(|tx, part| settle(tx, part.balancer()));
    quotas.count::<R>(registry, R::KIND.name);
}

/// Options on one part may rule out those of another, so any change has the whole balancer checked.
fn settle(tx: &mut Transaction, balancer: Id<LoadBalancer>) -> Result<()> {
    tx.defer(balancer, |tx, balancer| {
        tx.model().referrers(balancer).try_for_each(|it| listener::check(tx, it))?;
        tx.model().referrers(balancer).try_for_each(|it| l7::check_pool(tx, it))?;
        if tx.is_importing() { Ok(()) } else { proxy::provide(tx, balancer) }
    })
}

/// Other records can put a balancer at odds with these, so they hold up no deletion and no report of health.
fn admit(tx: &mut Transaction, balancer: Id<LoadBalancer>) -> Result<()> {
    tx.defer(balancer, |tx, balancer| {
        let (model, balancer) = (tx.model(), tx.get(balancer)?);
        reach::check_firewalls(model, balancer).and_then(|()| proxy::check_size(model, balancer))
    })
}

/// A part belongs to its parent's project, whoever makes it.
fn adopt<P: Part>(tx: &Transaction, parent: Id<P>, meta: &mut Meta) -> Result<Id<LoadBalancer>> {
    let parent = tx.find(parent)?;
    tx.caller().require_control(parent, "add to it")?;
    meta.project_id = parent.meta().map(|meta| meta.project_id.clone()).unwrap_or_default();
    Ok(parent.balancer())
}

fn invalid<T>(message: impl std::fmt::Display) -> Result<T> {
    Err(ApiError::bad_request("BadRequest", message))
}

/// As Octavia lists related records.
fn id_list<R>(ids: impl IntoIterator<Item = Id<R>>) -> Value<'static> {
    Value::list(ids.into_iter().map(|id| json!({"id": id})))
}

fn referrer_list<R: Record>(model: &Model, target: impl Into<Link>) -> Value<'static> {
    id_list(model.referrers::<R>(target.into()).map(R::id))
}

/// Parts that come inside the request that creates their parent.
const fn inner(name: &'static str) -> Field<Vec<Object>> {
    Field::new(name, |json| {
        let object =
            |json: &Json| json.as_object().cloned().ok_or_else(|| ApiError::malformed("expected an object."));
        if json.is_object() { Ok(vec![object(json)?]) } else { parse::list(json, object) }
    })
}

fn create_inside<R: Record, P>(
    tx: &mut Transaction,
    sent: &Object,
    key: &str,
    parent: Id<P>,
) -> Result<Id<R>> {
    let mut sent = sent.clone();
    sent.insert(key.into(), json!(parent));
    tx.create_as_sent(&sent.into())
}

/// For an import: Octavia shows a list of one parent, and takes that parent's id. Children come by themselves.
fn untangle(shown: &mut Object, parent: Option<(&str, &str)>, children: &[&str]) {
    if let Some((list, key)) = parent {
        let id = shown.remove(list).and_then(|mut list| Some(list.get_mut(0)?.get_mut("id")?.take()));
        shown.extend(id.map(|id| (key.to_owned(), id)));
    }
    shown.retain(|name, _| !children.contains(&name.as_str()));
}

//! QoS policies, and the ports, networks and floating IPs that have one.

pub(crate) mod placement;
mod requests;
mod rules;

use deuteron_topology::features::qos::{MinimumBandwidth, MinimumPacketRate, QosPolicy, QosRule, RuleType};
use deuteron_topology::{Attached, FloatingIp, Id, Meta, Model, Network, Port, Record};

use crate::ApiError;
use crate::plugins::ml2::SHARED;
use crate::plugins::rbac::{self, Access, ObjectType, Shareable};
use crate::plugins::{Quotas, Service};
use crate::resource::{
    Attribute, Field, Input, Names, Registry, Result, Scalar, Transaction, Value, fields, parse,
};

pub(crate) const SERVICE: Service = Service {
    name: "qos",
    class: "neutron.services.qos.qos_plugin.QoSPlugin",
    needs_router: false,
    register,
};

const MANAGER: &str = "rule:admin_or_manager";
const POLICY_ID: Field<Option<Id<QosPolicy>>> = Field::new("qos_policy_id", parse::optional_id);

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension("qos", "Policies limit and mark the traffic of ports and networks.")
        .extension("qos-default", "A project's new networks get its default QoS policy.")
        .extension("qos-port-network-policy", "A port shows its network's QoS policy.")
        .extension("qos-fip", "A floating IP can have a QoS policy.")
        .extension("qos-fip-network-policy", "A floating IP with no QoS policy has its network's.")
        .describe(include_str!("openapi.yaml"))
        .optional_prefix("qos")
        .declare(Names {
            path: "qos/policies",
            singular: "policy",
            plural: "policies",
            not_found: "QosPolicyNotFound",
        })
        .created_from(|_, meta| Ok(QosPolicy { id: Id::random(), meta, shared: false, is_default: false }))
        .with_name()
        .with_standard_attributes()
        .shared_with(rbac::is_shared, rbac::offers)
        .ignoring_unknown_markers()
        .attributes(fields! { QosPolicy: "is_default" => is_default: Bool = parse::boolean; })
        .attributes([
            Attribute::<QosPolicy>::stored(SHARED, |policy, shared| policy.shared = shared)
                .shown_to(rbac::show_shared)
                .set_by_admins()
                .searchable(Scalar::Bool),
            Attribute::derived("rules", |policy: &QosPolicy, model| {
                Value::json(&rules::listed(model, policy.id))
            }),
        ])
        .imported_as(|policy| drop(policy.remove("rules")))
        .created(|tx, policy| keep_one_default(tx.model(), policy))
        .before_update(|tx, old, new, input| check_unsharing(tx.model(), old, new, input))
        .updated(|tx, _, policy| keep_one_default(tx.model(), policy));
    for verb in ["create", "update", "delete"] {
        registry.rule(format!("{verb}_policy"), MANAGER).rule(format!("{verb}_policy:tags"), MANAGER);
    }
    quotas.count::<QosPolicy>(registry, "qos_policy");
    rbac::share::<QosPolicy>(registry);
    rules::register(registry);
    govern::<Network>(registry);
    govern::<Port>(registry);
    govern::<FloatingIp>(registry);
    if registry.has_placement {
        requests::register(registry);
    }
    show_inherited(registry, |port: &Port| port.network);
    show_inherited(registry, |ip: &FloatingIp| ip.network);
    registry.extend::<Network>().before_create(|tx, network, input| {
        if !input.has(POLICY_ID) && !tx.is_importing() {
            let default = tx.referrers::<QosPolicy>(QosPolicy::default_of(&network.meta.project_id)).pop();
            network.attached.set(default);
        }
        network.attached.get().map_or(Ok(()), |policy| check_fit(tx, policy, network))
    });
}

/// What can have a policy.
trait Governed: Record {
    fn attached(&self) -> &Attached;
    fn attached_mut(&mut self) -> &mut Attached;
    /// Whether its traffic leaves a node by a physical network, where a share can be kept for it.
    fn has_uplink(&self, model: &Model) -> bool;
}

macro_rules! governed {
    ($($record:ty: $has_uplink:expr;)+) => {$(
        impl Governed for $record {
            fn attached(&self) -> &Attached {
                &self.attached
            }

            fn attached_mut(&mut self) -> &mut Attached {
                &mut self.attached
            }

            fn has_uplink(&self, model: &Model) -> bool {
                let has_uplink: fn(&Self, &Model) -> bool = $has_uplink;
                has_uplink(self, model)
            }
        }
    )+};
}

governed! {
    Network: |network, _| network.is_provider();
    Port: |port, model| model.get(port.network).is_some_and(Network::is_provider);
    FloatingIp: |_, _| false;
}

fn govern<R: Governed>(registry: &mut Registry) {
    let shown = Attribute::<R>::input(POLICY_ID).shown(|it, _| it.attached().get::<QosPolicy>().into());
    registry
        .extend::<R>()
        .attributes([shown.reference::<QosPolicy>()])
        .before_create(|tx, record, input| choose(tx, record, input))
        .before_update(|tx, _, record, input| choose(tx, record, input));
    registry
        .extend::<QosPolicy>()
        .before_delete(|tx, policy| tx.require_no::<R>(policy.id, "QosPolicyInUse"));
    check_users::<R, MinimumBandwidth>(registry);
    check_users::<R, MinimumPacketRate>(registry);
}

fn check_users<R: Governed, T: RuleType>(registry: &mut Registry) {
    registry.extend::<QosRule<T>>().created(|tx, rule| {
        tx.model().referrers::<R>(rule.policy).try_for_each(|user| check_fit(tx, rule.policy, user))
    });
}

fn show_inherited<R: Record>(registry: &mut Registry, network: fn(&R) -> Id<Network>) {
    let inherited = Attribute::derived("qos_network_policy_id", move |record, model| {
        model.get(network(record)).and_then(|network| network.attached.get::<QosPolicy>()).into()
    });
    registry.extend::<R>().attributes([inherited.searchable(Scalar::Id)]);
}

fn choose<R: Governed>(tx: &Transaction, record: &mut R, input: &Input) -> Result<()> {
    let old = record.attached().get::<QosPolicy>();
    let Some(&new) = input.get(POLICY_ID).filter(|&&new| new != old) else { return Ok(()) };
    if old.is_some_and(|old| tx.find(old).is_err()) {
        return Err(ApiError::forbidden(
            "An admin has set this QoS policy, and only an admin can take it off.",
        ));
    }
    if let Some(new) = new {
        tx.find(new)?;
        check_fit(tx, new, record)?;
    }
    record.attached_mut().set(new);
    Ok(())
}

/// A shared policy's users may be other projects' records, whose ids the caller must not learn.
fn mention<R: Record>(tx: &Transaction, id: Id<R>) -> String {
    let kind = R::KIND.name;
    if tx.find(id).is_ok() { format!("{kind} {id}") } else { format!("a {kind}") }
}

fn check_fit<R: Governed>(tx: &Transaction, policy: Id<QosPolicy>, user: &R) -> Result<()> {
    let model = tx.model();
    let port = (user as &dyn std::any::Any).downcast_ref::<Port>();
    let reason = if port.is_some_and(|port| port.role().is_distributed()) {
        "the ports of routers, floating IPs and DHCP are on no one node"
    } else if model.referrers::<QosRule<MinimumBandwidth>>(policy).next().is_some() && !user.has_uplink(model)
    {
        "a minimum bandwidth holds only for ports of flat and VLAN networks"
    } else if R::KIND == FloatingIp::KIND
        && model.referrers::<QosRule<MinimumPacketRate>>(policy).next().is_some()
    {
        "a minimum packet rate is reserved only for ports"
    } else {
        return Ok(());
    };
    let user = mention(tx, user.id());
    let message = format_args!("The policy cannot take effect on {user}: {reason}.");
    Err(ApiError::conflict("QosRuleNotSupported", message))
}

fn keep_one_default(model: &Model, policy: &QosPolicy) -> Result<()> {
    if model.referrers::<QosPolicy>(QosPolicy::default_of(&policy.meta.project_id)).count() > 1 {
        let message = "The project has a default QoS policy. Unset that one's is_default first.";
        return Err(ApiError::conflict("QoSPolicyDefaultAlreadyExists", message));
    }
    Ok(())
}

/// As in Neutron, even its own project's use keeps a policy shared.
fn check_unsharing(model: &Model, old: &QosPolicy, new: &QosPolicy, input: &Input) -> Result<()> {
    let is_cut_off = |user: &&Meta| !rbac::is_granted(model, old.id.into(), &user.project_id);
    if input.has(SHARED)
        && old.shared
        && !new.shared
        && old.users(model, Access::Shared).iter().any(is_cut_off)
    {
        return Err(ApiError::conflict("RbacPolicyInUse", "The policy must stay shared while it is in use."));
    }
    Ok(())
}

impl Shareable for QosPolicy {
    const TYPE: ObjectType = ObjectType::QosPolicy;
    const NARROWS_IN_USE: bool = false;

    fn users<'m>(&self, model: &'m Model, _: Access) -> Vec<&'m Meta> {
        let networks = model.referrers::<Network>(self.id).map(|it| &it.meta);
        let ports = model.referrers::<Port>(self.id).map(|it| &it.meta);
        networks.chain(ports).chain(model.referrers::<FloatingIp>(self.id).map(|it| &it.meta)).collect()
    }

    fn flag(&self, access: Access) -> Option<bool> {
        (access == Access::Shared).then_some(self.shared)
    }

    fn set_flag(&mut self, _: Access, is_set: bool) {
        self.shared = is_set;
    }
}

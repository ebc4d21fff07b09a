//! QoS policies.

use deuteron_topology::features::qos::QosPolicy;
use deuteron_topology::{FloatingIp, Id, Meta, Model, Network, Port};

use super::rules;
use crate::ApiError;
use crate::plugins::Quotas;
use crate::plugins::ml2::SHARED;
use crate::plugins::rbac::{self, Access, Shareable};
use crate::resource::{Attribute, Input, Names, Registry, Result, Scalar, Value, fields, parse};

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension("qos", "Quality of Service", "Policies limit and mark the traffic of ports and networks.")
        .extension(
            "qos-default",
            "QoS default policy",
            "A project's new networks get its default QoS policy.",
        )
        .extension(
            "qos-port-network-policy",
            "QoS port network policy ID",
            "A port shows its network's QoS policy.",
        )
        .extension("qos-fip", "Floating IP QoS", "A floating IP can have a QoS policy.")
        .extension(
            "qos-fip-network-policy",
            "QoS floating IP network policy ID",
            "A floating IP with no QoS policy has its network's.",
        )
        .optional_prefix("qos")
        .declare(Names {
            path: "qos/policies",
            singular: "policy",
            plural: "policies",
            not_found: "QosPolicyNotFound",
        })
        .with_defaults(|_, meta| Ok(QosPolicy { id: Id::random(), meta, shared: false, is_default: false }))
        .with_name()
        .with_standard_attributes()
        .shared_with(rbac::is_shared, rbac::shared_links)
        .ignoring_unknown_markers()
        .attributes(fields! { QosPolicy: "is_default" => is_default: Bool = parse::boolean; })
        .attributes([
            Attribute::<QosPolicy>::stored(SHARED, |policy, shared| policy.shared = shared)
                .shown_to(rbac::show_shared)
                .admin_writable()
                .searchable(Scalar::Bool),
            Attribute::derived("rules", |policy: &QosPolicy, model| {
                Value::json(&rules::listed(model, policy.id))
            }),
        ])
        .imported_as(|policy| drop(policy.remove("rules")))
        .created(|tx, policy| keep_one_default(tx.model(), policy))
        .before_update(|tx, old, new, input| check_unsharing(tx.model(), old, new, input))
        .updated(|tx, _, policy| keep_one_default(tx.model(), policy));
    quotas.count::<QosPolicy>(registry, "qos_policy");
    rbac::share::<QosPolicy>(registry);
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
    let loses_access = |user: &&Meta| !rbac::is_granted(model, old.id.into(), &user.project_id);
    if input.has(SHARED)
        && old.shared
        && !new.shared
        && old.users(model, Access::Shared).iter().any(loses_access)
    {
        return Err(ApiError::conflict("RbacPolicyInUse", "The policy must stay shared while it is in use."));
    }
    Ok(())
}

impl Shareable for QosPolicy {
    const CAN_NARROW_IN_USE: bool = false;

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

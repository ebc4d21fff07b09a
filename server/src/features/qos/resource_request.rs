//! A port's `resource_request`, which tells Nova's scheduler its minimum rates. They cannot change once Nova
//! has allocated them.

use std::collections::BTreeMap;

use deuteron_topology::features::qos::{MinimumBandwidth, MinimumPacketRate, QosPolicy, QosRule, RuleType};
use deuteron_topology::{Id, Model, Network, Port, Segment};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::placement::names;
use crate::ApiError;
use crate::resource::{Attribute, Registry, Result, Transaction, Value};

/// What must come from one provider.
#[derive(PartialEq, Serialize)]
struct Group {
    id: Uuid,
    required: Vec<String>,
    resources: BTreeMap<&'static str, u32>,
}

pub(super) fn register(registry: &mut Registry) {
    let request = Attribute::derived("resource_request", |port: &Port, model| {
        let groups = model.get(port.network).map(|network| groups(model, port, network)).unwrap_or_default();
        if groups.is_empty() {
            return Value::Null;
        }
        let ids = Vec::from_iter(groups.iter().map(|group| group.id));
        Value::json(&json!({"request_groups": groups, "same_subtree": ids}))
    });
    registry
        .extension(
            "qos-pps-minimum",
            "QoS minimum packet rate rule",
            "A policy can reserve packets a second on a port's node.",
        )
        .extension(
            "port-resource-request",
            "Port Resource Request",
            "A port shows what its QoS policy needs from Placement.",
        )
        .extension(
            "port-resource-request-groups",
            "Port Resource Request Groups",
            "A port's resource request has a group for each provider.",
        )
        .describe(include_str!("resource_request.yaml"))
        .extend::<Port>()
        .attributes([request.admin_only()])
        .updated(|tx, old, new| {
            if !is_allocated(old) || !is_allocated(new) {
                return Ok(());
            }
            let (model, network) = (tx.model(), tx.get(new.network)?);
            refuse(tx, (groups(model, old, network) != groups(model, new, network)).then_some(new))
        });
    registry.extend::<Network>().updated(|tx, old, new| {
        if old.attached.get::<QosPolicy>() == new.attached.get() {
            return Ok(());
        }
        let model = tx.model();
        let mut ports = model.referrers::<Port>(new.id).filter(|port| is_allocated(port));
        refuse(tx, ports.find(|port| groups(model, port, old) != groups(model, port, new)))
    });
    guard::<MinimumBandwidth>(registry);
    guard::<MinimumPacketRate>(registry);
}

fn groups(model: &Model, port: &Port, network: &Network) -> Vec<Group> {
    let Some(policy) = QosPolicy::of_port(port, network) else { return Vec::new() };
    let vnic = || names::vnic_trait(&port.binding.vnic_type);
    let bandwidth = network.segments().find_map(Segment::physnet).and_then(|physnet| {
        let required = vec![names::physnet_trait(physnet), vnic()];
        group(model, policy, port, required, |it: &MinimumBandwidth| (names::EGRESS_BANDWIDTH, it.min_kbps))
    });
    let packets = group(model, policy, port, vec![vnic()], |it: &MinimumPacketRate| {
        (names::packet_rate(it.direction), it.min_kpps)
    });
    bandwidth.into_iter().chain(packets).collect()
}

fn group<T: RuleType>(
    model: &Model,
    policy: Id<QosPolicy>,
    port: &Port,
    required: Vec<String>,
    amount: fn(&T) -> (&'static str, u32),
) -> Option<Group> {
    let rules = || model.referrers::<QosRule<T>>(policy);
    // Placement takes no request for zero.
    let resources = BTreeMap::from_iter(rules().map(|rule| amount(&rule.terms)).filter(|it| it.1 > 0));
    let name = Vec::from_iter(rules().map(|rule| rule.id.to_string())).join(":");
    (!resources.is_empty()).then(|| Group {
        id: Uuid::new_v5(&port.id.uuid(), name.as_bytes()),
        required,
        resources,
    })
}

/// Nova notes there which provider serves each group.
fn is_allocated(port: &Port) -> bool {
    port.binding.profile.get("allocation").is_some_and(|it| !it.is_null() && *it != json!({}))
}

fn guard<T: RuleType>(registry: &mut Registry) {
    registry
        .extend::<QosRule<T>>()
        .created(|tx, rule| if tx.is_importing() { Ok(()) } else { require_unallocated(tx, rule.policy) })
        .updated(
            |tx, old, new| if old.terms == new.terms { Ok(()) } else { require_unallocated(tx, new.policy) },
        )
        .deleted(|tx, rule| require_unallocated(tx, rule.policy));
}

fn require_unallocated(tx: &Transaction, policy: Id<QosPolicy>) -> Result<()> {
    let model = tx.model();
    let inheriting = model.referrers::<Network>(policy).flat_map(|network| {
        model
            .referrers::<Port>(network.id)
            .filter(move |port| QosPolicy::of_port(port, network) == Some(policy))
    });
    refuse(tx, model.referrers::<Port>(policy).chain(inheriting).find(|port| is_allocated(port)))
}

fn refuse(tx: &Transaction, allocated: Option<&Port>) -> Result<()> {
    let Some(port) = allocated.map(|port| super::attachment::describe_for_caller(tx, port.id)) else {
        return Ok(());
    };
    let message = format_args!(
        "Nova has allocated the minimums of {port} in Placement, so they cannot change. Detach the port first."
    );
    Err(ApiError::conflict("QosPlacementAllocationConflict", message))
}

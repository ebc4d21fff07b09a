//! The rules of a policy, and the list of their types.

use axum::http::Method;
use deuteron_topology::RuleDirection;
use deuteron_topology::features::qos::{
    BandwidthLimit, DscpMarking, MinimumBandwidth, MinimumPacketRate, PacketRateLimit, QosPolicy, QosRule,
    RuleType,
};
use deuteron_topology::{Direction, Id, Model};
use serde_json::{Value as Json, json};

use crate::ApiError;
use crate::plugins::rbac;
use crate::resource::{Names, Registry, Resource, Result, Step, Transaction, fields, parse};

const MAX_KILOBITS: u32 = i32::MAX as u32;
const MAX_RESERVED: u32 = i32::MAX as u32;
/// A meter counts single packets in 32 bits.
const MAX_KILOPACKETS: u32 = 4_000_000;
const DSCP_MARKS: [u8; 22] =
    [0, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 44, 46, 48, 56];

macro_rules! declare {
    ($registry:ident, $terms:ty, $name:literal) => {
        declare::<$terms>(
            $registry,
            Names {
                path: concat!("qos/policies/*/", $name, "s"),
                singular: $name,
                plural: concat!($name, "s"),
                not_found: "QosRuleNotFound",
            },
            concat!("policy_", $name),
        )
    };
}

pub(super) fn register(registry: &mut Registry, has_placement: bool) {
    declare!(registry, BandwidthLimit, "bandwidth_limit_rule").attributes(fields! { QosRule<BandwidthLimit>:
        "max_kbps" => terms.max_kbps: Number = |json| parse::within(json, 0..=MAX_KILOBITS), required;
        "max_burst_kbps" => terms.max_burst_kbps: Number = |json| parse::within(json, 0..=MAX_KILOBITS);
        "direction" => terms.direction: Text = parse::choice;
    });
    declare!(registry, PacketRateLimit, "packet_rate_limit_rule").attributes(fields! { QosRule<PacketRateLimit>:
        "max_kpps" => terms.max_kpps: Number = |json| parse::within(json, 0..=MAX_KILOPACKETS), required;
        "max_burst_kpps" => terms.max_burst_kpps: Number = |json| parse::within(json, 0..=MAX_KILOPACKETS);
        "direction" => terms.direction: Text = parse::choice;
    });
    declare!(registry, DscpMarking, "dscp_marking_rule").attributes(fields! { QosRule<DscpMarking>:
        "dscp_mark" => terms.dscp_mark: Number = parse_mark, required;
    });
    declare!(registry, MinimumBandwidth, "minimum_bandwidth_rule").attributes(
        fields! { QosRule<MinimumBandwidth>:
            "min_kbps" => terms.min_kbps: Number = |json| parse::within(json, 0..=MAX_KILOBITS), required;
            "direction" => terms.direction: Text = parse_egress;
        },
    );
    declare!(registry, MinimumPacketRate, "minimum_packet_rate_rule")
        .attributes(fields! { QosRule<MinimumPacketRate>:
            "min_kpps" => terms.min_kpps: Number = |json| parse::within(json, 0..=MAX_RESERVED), required;
            "direction" => terms.direction: Text = parse::choice;
        })
        .before_create(move |_, _, _| {
            let message = "Only Placement can keep a minimum packet rate, and the server has no [placement].";
            if has_placement { Ok(()) } else { Err(ApiError::conflict("QosRuleNotSupported", message)) }
        });
    registry
        .extension(
            "qos-bw-limit-direction",
            "Direction for QoS bandwidth limit rule",
            "A bandwidth limit holds for ingress or for egress.",
        )
        .extension(
            "qos-pps",
            "QoS Rule Type Packet per Second Extension",
            "A policy can limit packets a second.",
        )
        .extension(
            "qos-rule-type-details",
            "Details of QoS rule types",
            "A type of QoS rule shows the values that it takes.",
        )
        .extension(
            "qos-rule-type-filter",
            "Allow to filter the list of QoS rule types",
            "The list of QoS rule types takes all_rules and all_supported.",
        )
        .route(Method::GET, "qos/rule-types", move |request, _, _| {
            request.enforce("get_rule_type", "")?;
            request.allow_filters(&["all_rules", "all_supported"])?;
            request
                .answer_rows("rule_types", types(has_placement).map(|(name, _)| vec![("type", name.into())]))
        })
        .route(Method::GET, "qos/rule-types/*", move |request, named, _| {
            request.enforce("get_rule_type:drivers", "")?;
            let unknown =
                || ApiError::not_found("QosRuleTypeNotFound", "GET qos/rule-types lists the types.");
            let (name, parameters) = types(has_placement).find(|it| named == [it.0]).ok_or_else(unknown)?;
            let driver = json!({"name": "deuteron", "supported_parameters": parameters});
            Step::ok(&json!({"rule_type": {"type": name, "drivers": [driver]}}))
        });
}

fn declare<'r, T: RuleType>(
    registry: &'r mut Registry,
    names: Names,
    policy_name: &'static str,
) -> &'r mut Resource<QosRule<T>> {
    registry.extend::<QosPolicy>().deleted(|tx, policy| {
        tx.referrers::<QosRule<T>>(policy.id).into_iter().for_each(|rule| tx.remove(rule));
        Ok(())
    });
    registry
        .declare::<QosRule<T>>(names)
        .policy_name(policy_name)
        .with_defaults(|_, meta| Ok(QosRule { id: Id::random(), meta, policy: Id::NIL, terms: T::default() }))
        .below("qos_policy_id", |rule| rule.policy, |rule, policy| rule.policy = policy)
        .with_project()
        .shared_with(
            |rule, model, project| {
                model.get(rule.policy).is_some_and(|it| rbac::is_shared(it, model, project))
            },
            rbac::shared_links,
        )
        .created(check)
        .updated(|tx, _, rule| check(tx, rule))
        .deleted(|tx, rule| tx.touch(rule.policy))
}

fn check<T: RuleType>(tx: &mut Transaction, rule: &QosRule<T>) -> Result<()> {
    let (model, policy) = (tx.model(), rule.policy);
    let way = rule.terms.way();
    for other in model.referrers::<QosRule<T>>(policy).filter(|other| other.id != rule.id) {
        if other.terms.way() == way {
            let message = format_args!("The policy has such a rule for that direction: {}.", other.id);
            return Err(ApiError::conflict("QoSRulesConflict", message));
        }
        if [other.terms.way(), way].contains(&RuleDirection::Any) {
            let message = format_args!("A rule for any direction must be alone, but there is {}.", other.id);
            return Err(ApiError::conflict("QoSRuleParameterConflict", message));
        }
    }
    for minimum in model.referrers::<QosRule<MinimumPacketRate>>(policy).map(|rule| &rule.terms) {
        let mut limits = model.referrers::<QosRule<PacketRateLimit>>(policy).map(|rule| &rule.terms);
        if limits.any(|maximum| {
            maximum.way() == minimum.way() && (1..minimum.min_kpps).contains(&maximum.max_kpps)
        }) {
            let message = "The policy's minimum packet rate would be above its limit.";
            return Err(ApiError::conflict("QoSRuleParameterConflict", message));
        }
    }
    for minimum in model.referrers::<QosRule<MinimumBandwidth>>(policy).map(|rule| &rule.terms) {
        let mut limits = model.referrers::<QosRule<BandwidthLimit>>(policy).map(|rule| &rule.terms);
        if limits.any(|maximum| {
            maximum.direction == minimum.direction && (1..minimum.min_kbps).contains(&maximum.max_kbps)
        }) {
            let message = "The policy's minimum bandwidth would be above its limit.";
            return Err(ApiError::conflict("QoSRuleParameterConflict", message));
        }
    }
    tx.touch(policy)
}

fn parse_mark(json: &Json) -> Result<u8> {
    let mark = Some(parse::within(json, 0..=63)?).filter(|mark| DSCP_MARKS.contains(mark));
    mark.ok_or_else(|| ApiError::invalid(format_args!("expected one of {DSCP_MARKS:?}, but got {json}.")))
}

fn parse_egress(json: &Json) -> Result<Direction> {
    let direction = Some(parse::choice(json)?).filter(|&direction| direction == Direction::Egress);
    direction
        .ok_or_else(|| ApiError::invalid("a node can keep a share only of what it sends, so use egress."))
}

/// As their policy shows them.
pub(super) fn listed(model: &Model, policy: Id<QosPolicy>) -> Vec<Json> {
    fn of<T: RuleType>(model: &Model, policy: Id<QosPolicy>) -> impl Iterator<Item = Json> {
        model.referrers::<QosRule<T>>(policy).map(move |rule| {
            let mut shown = json!(rule.terms);
            (shown["id"], shown["qos_policy_id"]) = (json!(rule.id), json!(policy));
            shown["type"] = T::NAME.trim_end_matches("_rule").into();
            shown
        })
    }
    let limits = of::<BandwidthLimit>(model, policy).chain(of::<PacketRateLimit>(model, policy));
    let minimums = of::<MinimumBandwidth>(model, policy).chain(of::<MinimumPacketRate>(model, policy));
    limits.chain(of::<DscpMarking>(model, policy)).chain(minimums).collect()
}

fn types(has_placement: bool) -> impl Iterator<Item = (&'static str, Vec<Json>)> {
    let parameter = |name, kind, values| json!({"parameter_name": name, "parameter_type": kind, "parameter_values": values});
    let range = |name, start, end| parameter(name, "range", json!({"start": start, "end": end}));
    let directions = |all: &[&str]| parameter("direction", "choices", json!(all));
    let limit = |rate, burst, maximum| {
        vec![range(rate, 0, maximum), range(burst, 0, maximum), directions(&["ingress", "egress"])]
    };
    let reserved = vec![range("min_kpps", 0, MAX_RESERVED), directions(&["any", "ingress", "egress"])];
    [
        ("bandwidth_limit", limit("max_kbps", "max_burst_kbps", MAX_KILOBITS)),
        ("packet_rate_limit", limit("max_kpps", "max_burst_kpps", MAX_KILOPACKETS)),
        ("dscp_marking", vec![parameter("dscp_mark", "choices", json!(DSCP_MARKS))]),
        ("minimum_bandwidth", vec![range("min_kbps", 0, MAX_KILOBITS), directions(&["egress"])]),
    ]
    .into_iter()
    .chain(has_placement.then_some(("minimum_packet_rate", reserved)))
}

//! The rules of security groups. A rule never changes: it is deleted, and another is made.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_topology::{
    AddressGroup, Direction, Family, Id, Meta, Model, Protocol, Remote, SecurityGroup, SecurityRule,
};
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::{over_limit, prefix_or_address, protocol};
use crate::ApiError;
use crate::resource::{
    self, DESCRIPTION, Field, Index, Input, Names, Registry, Result, Scalar, Transaction, Value, parse,
};

type Attribute = resource::Attribute<SecurityRule>;

const MAX_RULES: usize = 1_000;
/// Each one costs a packet a lookup, and a switch allows a packet only so many.
const MAX_REMOTE_GROUPS: usize = 50;
/// Stateless groups have a lower limit, because no recirculation resets a flooded packet's resubmit count.
pub(super) const MAX_STATELESS_REMOTE_GROUPS: usize = 10;

const GROUP: Field<Id<SecurityGroup>> = Field::new("security_group_id", parse_group);
pub(super) const DIRECTION: Field<Direction> = Field::new("direction", parse::choice);
pub(super) const ETHERTYPE: Field<Family> = Field::new("ethertype", parse_ethertype);
pub(super) const PROTOCOL: Field<Option<Protocol>> = Field::new("protocol", protocol::parse_protocol);
pub(super) const PORT_RANGE_MIN: Field<Option<u16>> = Field::new("port_range_min", protocol::parse_port);
pub(super) const PORT_RANGE_MAX: Field<Option<u16>> = Field::new("port_range_max", protocol::parse_port);
pub(super) const REMOTE_PREFIX: Field<Option<IpNet>> =
    Field::new("remote_ip_prefix", |json| unless_blank(json, parse_prefix));
pub(super) const REMOTE_GROUP: Field<Option<Id<SecurityGroup>>> =
    Field::new("remote_group_id", |json| unless_blank(json, parse_group));
pub(super) const REMOTE_ADDRESS_GROUP: Field<Option<Id<AddressGroup>>> =
    Field::new("remote_address_group_id", |json| unless_blank(json, parse::id));

pub(super) fn unless_blank<T>(json: &Json, parse: fn(&Json) -> Result<T>) -> Result<Option<T>> {
    if json == "" { Ok(None) } else { parse::nullable(json, parse) }
}

/// Neutron looks up any text, so text that is no id is not found, rather than malformed.
pub(super) fn parse_group(json: &Json) -> Result<Id<SecurityGroup>> {
    let missing = |_| {
        ApiError::not_found("SecurityGroupNotFound", format_args!("No security_group has the id {json}."))
    };
    parse::text(json)?.parse().map_err(missing)
}

fn parse_prefix(json: &Json) -> Result<IpNet> {
    json.as_str().and_then(prefix_or_address).ok_or_else(|| {
        ApiError::bad_request("InvalidCIDR", format_args!("expected a CIDR or an address, but got {json}."))
    })
}

pub(super) fn ethertype(family: Family) -> &'static str {
    family.pick("IPv4", "IPv6")
}

fn parse_ethertype(json: &Json) -> Result<Family> {
    let is_named =
        |&family: &Family| json.as_str().is_some_and(|text| text.eq_ignore_ascii_case(ethertype(family)));
    Family::BOTH.into_iter().find(is_named).ok_or_else(|| {
        let message = format_args!("expected IPv4 or IPv6, but got {json}.");
        ApiError::bad_request("SecurityGroupRuleInvalidEtherType", message)
    })
}

pub(super) fn register(registry: &mut Registry) {
    let settable = [
        Attribute::stored(GROUP, |rule, group| rule.group = group)
            .shown(|rule, _| rule.group.into())
            .required()
            .reference::<SecurityGroup>(),
        Attribute::stored(DIRECTION, |rule, direction| rule.direction = direction)
            .shown(|rule, _| Value::name(&rule.direction))
            .required()
            .searchable(Scalar::Text),
        Attribute::stored(ETHERTYPE, |rule, family| rule.family = family)
            .shown(|rule, _| ethertype(rule.family).into())
            .searchable(Scalar::Text),
        Attribute::stored(PROTOCOL, |rule, protocol| rule.protocol = protocol)
            .shown(|rule, _| protocol_name(rule).into())
            .searchable(Scalar::Text),
        Attribute::stored(PORT_RANGE_MIN, |rule, port| rule.port_range_min = port)
            .shown(|rule, _| rule.port_range_min.into())
            .searchable(Scalar::Number),
        Attribute::stored(PORT_RANGE_MAX, |rule, port| rule.port_range_max = port)
            .shown(|rule, _| rule.port_range_max.into())
            .searchable(Scalar::Number),
        Attribute::input(REMOTE_PREFIX)
            .shown(|rule, _| rule.remote.prefix().into())
            .searchable(Scalar::Prefix),
        Attribute::input(REMOTE_GROUP)
            .shown(|rule, _| rule.remote.group().into())
            .reference::<SecurityGroup>(),
        Attribute::input(REMOTE_ADDRESS_GROUP)
            .shown(|rule, _| rule.remote.address_group().into())
            .reference::<AddressGroup>(),
        Attribute::stored(DESCRIPTION, |rule, text| rule.meta.description = text)
            .shown(|rule, _| description(rule).into())
            .searchable(Scalar::Text),
    ];
    registry
        .extension(
            "security-groups-normalized-cidr",
            "Normalized CIDR field for security group rules",
            "Rules show their prefix without host bits.",
        )
        .extension(
            "security-groups-remote-address-group",
            "Remote address group id field for security group rules",
            "A rule can name an address group.",
        )
        .extension(
            "security-groups-rules-belongs-to-default-sg",
            "Security group rule belongs to the project's default security group",
            "Rules show if their group is the default.",
        )
        .declare(Names {
            path: "security-group-rules",
            singular: "security_group_rule",
            plural: "security_group_rules",
            not_found: "SecurityGroupRuleNotFound",
        })
        .with_defaults(blank)
        .with_project_and_revision()
        .attributes(settable.map(Attribute::create_only))
        .attributes([
            Attribute::derived("normalized_cidr", |rule, _| normalized_cidr(rule).into())
                .searchable(Scalar::Prefix),
            Attribute::derived("belongs_to_default_sg", |rule, model| {
                model.get(rule.group).is_some_and(SecurityGroup::is_default).into()
            })
            .searchable(Scalar::Bool),
        ])
        .within(|rule| rule.group)
        .before_create(|tx, rule, input| create(tx, rule, input))
        .created(|tx, rule| tx.touch(rule.group))
        .deleted(|tx, rule| tx.touch(rule.group));
}

fn blank(tx: &Transaction, meta: Meta) -> Result<SecurityRule> {
    Ok(SecurityRule {
        id: Id::random(),
        meta,
        key: tx.free_key::<SecurityRule>()?,
        group: Id::NIL,
        direction: Direction::Ingress,
        family: Family::V4,
        protocol: None,
        port_range_min: None,
        port_range_max: None,
        remote: Remote::Anywhere,
        is_built_in: false,
    })
}

fn create(tx: &Transaction, rule: &mut SecurityRule, input: &Input) -> Result<()> {
    rule.remote = requested_remote(input)?.unwrap_or(rule.remote);
    rule.is_built_in |= tx.original(rule.id).is_some_and(|it| it.get(DESCRIPTION.name) == Some(&Json::Null));
    protocol::normalize(rule);
    check(tx, rule)?;
    check_against_siblings(tx, rule)
}

/// Whether the rule makes sense by itself.
pub(super) fn check(tx: &Transaction, rule: &SecurityRule) -> Result<()> {
    protocol::check(rule)?;
    match rule.remote {
        Remote::Prefix(prefix) if Family::from(prefix) != rule.family => {
            let ethertype = ethertype(rule.family);
            // Tempest looks for the first three words.
            let message =
                format_args!("Conflicting value ethertype {ethertype}: {prefix} is not {ethertype}.");
            Err(ApiError::bad_request("SecurityGroupRuleParameterConflict", message))
        }
        Remote::Group(group) if group != rule.group => tx.find(group).map(drop),
        Remote::AddressGroup(group) => tx.find(group).map(drop),
        Remote::Anywhere | Remote::Prefix(_) | Remote::Group(_) => Ok(()),
    }
}

pub(super) fn requested_remote(input: &Input) -> Result<Option<Remote>> {
    let remotes = [
        input.non_null(REMOTE_PREFIX).copied().map(Remote::Prefix),
        input.non_null(REMOTE_GROUP).copied().map(Remote::Group),
        input.non_null(REMOTE_ADDRESS_GROUP).copied().map(Remote::AddressGroup),
    ];
    if remotes.iter().flatten().count() > 1 {
        let message = "Give at most one of remote_ip_prefix, remote_group_id and remote_address_group_id.";
        return Err(ApiError::bad_request("SecurityGroupMultipleRemoteEntites", message));
    }
    Ok(remotes.into_iter().flatten().next())
}

/// The rules of one group.
#[derive(Default)]
struct Siblings {
    by_rule: BTreeMap<NormalizedRule, Id<SecurityRule>>,
    remote_groups: BTreeSet<Remote>,
}

impl Index for Siblings {
    type Record = SecurityRule;

    fn add(&mut self, rule: &SecurityRule) {
        self.by_rule.insert(normalized(rule), rule.id);
        self.remote_groups.extend(rule.remote.members().map(|_| rule.remote));
    }
}

fn check_against_siblings(tx: &Transaction, rule: &SecurityRule) -> Result<()> {
    tx.indexed(SecurityRule::of_group(rule.group), |siblings: &mut Siblings| {
        if let Some(&duplicate) = siblings.by_rule.get(&normalized(rule)) {
            if tx.is_new(duplicate) && !tx.is_importing() {
                let message = "The request has the same rule twice.";
                return Err(ApiError::conflict("DuplicateSecurityGroupRuleInPost", message));
            }
            // Some clients take the id from the end of this sentence.
            let message = format_args!("The group has this rule already. Rule id is {duplicate}.");
            return Err(ApiError::conflict("SecurityGroupRuleExists", message));
        }
        if siblings.by_rule.len() >= MAX_RULES {
            return Err(over_limit(format_args!("{MAX_RULES} rules in a security group")));
        }
        let stateful = tx.model().get(rule.group).is_none_or(|group| group.stateful);
        let is_another = rule.remote.members().is_some() && !siblings.remote_groups.contains(&rule.remote);
        check_remote_groups(siblings.remote_groups.len() + usize::from(is_another), stateful)
    })
}

pub(super) fn check_remote_count<'a>(
    rules: impl Iterator<Item = &'a SecurityRule>,
    stateful: bool,
) -> Result<()> {
    let remotes = rules.map(|rule| rule.remote).filter(|remote| remote.members().is_some());
    check_remote_groups(remotes.collect::<BTreeSet<_>>().len(), stateful)
}

fn check_remote_groups(count: usize, stateful: bool) -> Result<()> {
    let (limit, kind) =
        if stateful { (MAX_REMOTE_GROUPS, "stateful") } else { (MAX_STATELESS_REMOTE_GROUPS, "stateless") };
    if count > limit {
        return Err(over_limit(format_args!("{limit} remote groups in a {kind} group's rules")));
    }
    Ok(())
}

/// What a rule matches. It is equal for rules that differ only in spelling.
pub(super) type NormalizedRule = (Direction, Family, Option<u8>, Option<u16>, Option<u16>, Remote);

pub(super) fn normalized(rule: &SecurityRule) -> NormalizedRule {
    let is_everywhere = |prefix: IpNet| prefix.prefix_len() == 0 && prefix.addr().is_unspecified();
    let remote = if rule.remote.prefix().is_some_and(is_everywhere) { Remote::Anywhere } else { rule.remote };
    let protocol = rule.protocol.as_ref().map(|protocol| protocol.number);
    (rule.direction, rule.family, protocol, rule.port_range_min, rule.port_range_max, remote)
}

fn protocol_name(rule: &SecurityRule) -> Option<&String> {
    rule.protocol.as_ref().map(|protocol| &protocol.name)
}

fn normalized_cidr(rule: &SecurityRule) -> Option<IpNet> {
    rule.remote.prefix().map(|prefix| prefix.trunc())
}

fn description(rule: &SecurityRule) -> Option<&String> {
    (!rule.is_built_in).then_some(&rule.meta.description)
}

/// The rules as their group shows them. Neutron gives them two more attributes there, and its
/// lists of groups never say that a rule belongs to the default group.
pub(super) fn embedded_in(group: &SecurityGroup, model: &Model) -> Vec<Json> {
    let show = |rule: &SecurityRule| {
        json!({
            "id": rule.id,
            "security_group_id": rule.group,
            "direction": rule.direction,
            "ethertype": ethertype(rule.family),
            "protocol": protocol_name(rule),
            "port_range_min": rule.port_range_min,
            "port_range_max": rule.port_range_max,
            "remote_ip_prefix": rule.remote.prefix(),
            "remote_group_id": rule.remote.group(),
            "remote_address_group_id": rule.remote.address_group(),
            "normalized_cidr": normalized_cidr(rule),
            "belongs_to_default_sg": (!group.is_default()).then_some(false),
            "description": description(rule),
            "project_id": rule.meta.project_id,
            "tenant_id": rule.meta.project_id,
            "created_at": rule.meta.created_at,
            "updated_at": rule.meta.updated_at,
            "revision_number": rule.meta.revision_number,
            "standard_attr_id": rule.key,
            "tags": rule.meta.tags,
        })
    };
    model.referrers(SecurityRule::of_group(group.id)).map(show).collect()
}

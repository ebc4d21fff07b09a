//! The templates of a new group's rules, which Neutron calls default security group rules.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_topology::{
    AddressGroup, Direction, Family, Id, Key, Link, Meta, Protocol, Record, RecordRef, Remote, SecurityGroup,
    SecurityRule, standard_record,
};
use serde::{Deserialize, Serialize};

use super::rule::{
    self, DIRECTION, ETHERTYPE, MAX_STATELESS_REMOTE_GROUPS, PORT_RANGE_MAX, PORT_RANGE_MIN, PROTOCOL,
    REMOTE_ADDRESS_GROUP, REMOTE_PREFIX,
};
use super::{over_limit, protocol};
use crate::ApiError;
use crate::resource::{
    self, DESCRIPTION, Field, Index, Input, Names, Registry, Result, Scalar, Transaction, Value, fields,
    parse,
};

type Attribute = resource::Attribute<Template>;

const MAX_TEMPLATES: usize = 100;
/// As a remote group, it stands for the new group itself.
const PARENT: Id<SecurityGroup> = Id::NIL;
const PARENT_NAME: &str = "PARENT";

const REMOTE_GROUP: Field<Option<Id<SecurityGroup>>> = Field::new(rule::REMOTE_GROUP.name, |json| {
    if json == PARENT_NAME { Ok(Some(PARENT)) } else { rule::unless_blank(json, rule::parse_group) }
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Template {
    id: Id<Template>,
    meta: Meta,
    direction: Direction,
    family: Family,
    protocol: Option<Protocol>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote: Remote,
    is_for_default_groups: bool,
    is_for_other_groups: bool,
}

impl Record for Template {
    standard_record!(174, "default_security_group_rule");

    fn references(&self) -> Vec<RecordRef> {
        let named = self.remote.members().filter(|_| self.remote != Remote::Group(PARENT));
        named.map(|scope| scope.record).into_iter().collect()
    }

    fn links(&self) -> Vec<Link> {
        vec![Link::EVERYONE]
    }
}

impl Template {
    fn blank() -> Self {
        Self {
            id: Id::random(),
            meta: Meta::default(),
            direction: Direction::Ingress,
            family: Family::V4,
            protocol: None,
            port_range_min: None,
            port_range_max: None,
            remote: Remote::Anywhere,
            is_for_default_groups: false,
            is_for_other_groups: true,
        }
    }

    fn rule_of(&self, key: Key, group: Id<SecurityGroup>, project: &str) -> SecurityRule {
        SecurityRule {
            id: Id::random(),
            meta: Meta { project_id: project.into(), ..Meta::default() },
            key,
            group,
            direction: self.direction,
            family: self.family,
            protocol: self.protocol.clone(),
            port_range_min: self.port_range_min,
            port_range_max: self.port_range_max,
            remote: if self.remote == Remote::Group(PARENT) { Remote::Group(group) } else { self.remote },
            is_built_in: true,
        }
    }

    /// A rule that is never stored.
    fn sample(&self) -> SecurityRule {
        self.rule_of(Key(0), PARENT, "")
    }

    /// For default groups (true) and for the others, if they get it.
    fn normalized_rules(&self) -> impl Iterator<Item = (bool, rule::NormalizedRule)> + use<> {
        let normalized = rule::normalized(&self.sample());
        let groups = [self.is_for_default_groups.then_some(true), self.is_for_other_groups.then_some(false)];
        groups.into_iter().flatten().map(move |is_default| (is_default, normalized))
    }
}

#[derive(Default)]
struct Templates {
    count: usize,
    by_rule: BTreeMap<(bool, rule::NormalizedRule), Id<Template>>,
    remote_groups: BTreeSet<Remote>,
}

impl Index for Templates {
    type Record = Template;

    fn add(&mut self, template: &Template) {
        self.count += 1;
        self.by_rule.extend(template.normalized_rules().map(|normalized| (normalized, template.id)));
        self.remote_groups.extend(template.remote.members().map(|_| template.remote));
    }
}

pub(super) fn register(registry: &mut Registry) {
    let settable = [
        Attribute::stored(DIRECTION, |it, direction| it.direction = direction)
            .shown(|it, _| Value::name(&it.direction))
            .required()
            .searchable(Scalar::Text),
        Attribute::stored(ETHERTYPE, |it, family| it.family = family)
            .shown(|it, _| rule::ethertype(it.family).into())
            .searchable(Scalar::Text),
        Attribute::stored(PROTOCOL, |it, protocol| it.protocol = protocol)
            .shown(|it, _| it.protocol.as_ref().map(|protocol| &protocol.name).into())
            .searchable(Scalar::Text),
        Attribute::stored(PORT_RANGE_MIN, |it, port| it.port_range_min = port)
            .shown(|it, _| it.port_range_min.into())
            .searchable(Scalar::Number),
        Attribute::stored(PORT_RANGE_MAX, |it, port| it.port_range_max = port)
            .shown(|it, _| it.port_range_max.into())
            .searchable(Scalar::Number),
        Attribute::input(REMOTE_PREFIX).shown(|it, _| it.remote.prefix().into()).searchable(Scalar::Prefix),
        Attribute::input(REMOTE_GROUP)
            .shown(|it, _| match it.remote.group() {
                Some(group) if group == PARENT => PARENT_NAME.into(),
                group => group.map_or(Value::Null, |group| group.to_string().into()),
            })
            .searchable(Scalar::Text),
        Attribute::input(REMOTE_ADDRESS_GROUP)
            .shown(|it, _| it.remote.address_group().into())
            .reference::<AddressGroup>(),
        Attribute::stored(DESCRIPTION, |it, text| it.meta.description = text)
            .shown(|it, _| (&it.meta.description).into())
            .searchable(Scalar::Text),
    ];
    registry
        .extension(
            "security-groups-default-rules",
            "Default rules for security groups",
            "Admins choose the rules that new groups start with.",
        )
        .declare(Names {
            path: "default-security-group-rules",
            singular: "default_security_group_rule",
            plural: "default_security_group_rules",
            not_found: "DefaultSecurityGroupRuleNotFound",
        })
        .with_defaults(|_, _| Ok(Template::blank()))
        .seeded_with(built_in_templates)
        .attributes(settable.map(Attribute::create_only))
        .attributes(fields! { Template:
            "used_in_default_sg" => is_for_default_groups: Bool = parse::boolean, create_only;
            "used_in_non_default_sg" => is_for_other_groups: Bool = parse::boolean, create_only;
        })
        .shared_with(|_, _, _| true, |_, _| vec![Link::EVERYONE])
        .before_create(|tx, template, input| create(tx, template, input));
    registry
        .extend::<SecurityGroup>()
        .created(add_first_rules)
        .before_delete(|tx, group| tx.delete_referrers::<Template>(group.id));
    registry
        .extend::<AddressGroup>()
        .before_delete(|tx, group| tx.require_no::<Template>(group.id, "AddressGroupInUse"));
}

/// Every group lets everything out, and a default group also lets its own members in.
fn built_in_templates() -> Vec<Template> {
    let kinds = [
        (Direction::Egress, "egress", Remote::Anywhere),
        (Direction::Ingress, "ingress", Remote::Group(PARENT)),
    ];
    let of_kind = |(direction, word, remote)| {
        Family::BOTH.map(|family| Template {
            id: Id::derived(Template::KIND.name, &format!("{word} {}", rule::ethertype(family))),
            // Tempest looks for these words.
            meta: Meta {
                description: format!("Legacy default SG rule for {word} traffic"),
                ..Meta::default()
            },
            direction,
            family,
            remote,
            is_for_default_groups: true,
            is_for_other_groups: direction == Direction::Egress,
            ..Template::blank()
        })
    };
    kinds.into_iter().flat_map(of_kind).collect()
}

/// Whatever a group would refuse is refused here, since no project could then make a group or a network.
fn create(tx: &Transaction, template: &mut Template, input: &Input) -> Result<()> {
    template.remote = rule::requested_remote(input)?.unwrap_or(Remote::Anywhere);
    let mut rule = template.sample();
    protocol::normalize(&mut rule);
    rule::check(tx, &rule)?;
    template.protocol = rule.protocol.clone();
    (template.port_range_min, template.port_range_max) = (rule.port_range_min, rule.port_range_max);

    tx.indexed(Link::EVERYONE, |others: &mut Templates| {
        if let Some(duplicate) =
            template.normalized_rules().find_map(|normalized| others.by_rule.get(&normalized))
        {
            let message = format_args!("Those groups get this rule already. Rule id is {duplicate}.");
            return Err(ApiError::conflict("DefaultSecurityGroupRuleExists", message));
        }
        if others.count >= MAX_TEMPLATES {
            return Err(over_limit(format_args!("{MAX_TEMPLATES} default rules")));
        }
        let is_another =
            template.remote.members().is_some() && !others.remote_groups.contains(&template.remote);
        if others.remote_groups.len() + usize::from(is_another) > MAX_STATELESS_REMOTE_GROUPS {
            return Err(over_limit(format_args!(
                "{MAX_STATELESS_REMOTE_GROUPS} remote groups in default rules"
            )));
        }
        Ok(())
    })
}

fn add_first_rules(tx: &mut Transaction, group: &SecurityGroup) -> Result<()> {
    if tx.is_importing() {
        return Ok(());
    }
    let applies =
        |it: &Template| if group.is_default() { it.is_for_default_groups } else { it.is_for_other_groups };
    for template in tx.all_including_seeds()?.into_iter().filter(applies) {
        let rule = template.rule_of(tx.free_key::<SecurityRule>()?, group.id, &group.meta.project_id);
        // The remote group may be one that the caller cannot see.
        tx.as_admin(|tx| tx.insert(rule, &Input::default()))?;
    }
    Ok(())
}

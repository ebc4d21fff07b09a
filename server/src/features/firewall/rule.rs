//! Firewall rules.

use deuteron_topology::features::firewall::{Addresses, FirewallAction, FirewallPolicy, FirewallRule};
use deuteron_topology::{Family, Id, IpProtocol, Meta};
use serde_json::Value as Json;

use super::{Quotas, shared_links};
use crate::ApiError;
use crate::plugins::ml2::subnet::IP_VERSION;
use crate::resource::{Attribute, Names, Registry, Result, Scalar, Transaction, Value, fields, parse};

const BY_ADDRESS: &str = "a rule names its ends by address";

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .declare(Names {
            path: "fwaas/firewall_rules",
            singular: "firewall_rule",
            plural: "firewall_rules",
            not_found: "FirewallRuleNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .shared_with(|rule, _, _| rule.shared, shared_links)
        .attributes(fields! { FirewallRule:
            "shared" => shared: Bool = parse::boolean, admin_writable;
            "enabled" => enabled: Bool = parse::boolean;
            "action" => action: Text = parse::choice_in_any_case;
            "protocol" => protocol: Text = parse_protocol;
            "source_ip_address" => source: Text = parse_addresses;
            "destination_ip_address" => destination: Text = parse_addresses;
            "source_port" => source_port: Text = |json| parse::nullable(json, parse::port_range);
            "destination_port" => destination_port: Text = |json| parse::nullable(json, parse::port_range);
        })
        .attributes([
            Attribute::<FirewallRule>::stored(IP_VERSION, |rule, version| {
                rule.family = if version == 4 { Family::V4 } else { Family::V6 }
            })
            .shown(|rule, _| rule.family.pick(4u16, 6).into())
            .searchable(Scalar::Number),
            Attribute::derived_for("firewall_policy_id", |rule: &FirewallRule, model, project| {
                let is_known =
                    |it: &&FirewallPolicy| it.shared || it.meta.project_id == project || !rule.shared;
                Value::list(model.referrers(rule.id).filter(is_known).map(|policy| policy.id))
            }),
            // A rule can be in several policies.
            Attribute::derived("position", |_, _| Value::Null),
            Attribute::fixed("source_firewall_group_id", Json::Null, BY_ADDRESS),
            Attribute::fixed("destination_firewall_group_id", Json::Null, BY_ADDRESS),
        ])
        .imported_as(|rule| rule.retain(|name, _| !["firewall_policy_id", "position"].contains(&&**name)))
        .before_create(|_, rule, _| check(rule))
        .before_update(|_, _, rule, _| check(rule));
    quotas.count_unless::<FirewallRule>(registry, "firewall_rule", |_, _, input| !input.is_from_client());
}

pub(super) fn blank(tx: &Transaction, meta: Meta) -> Result<FirewallRule> {
    Ok(FirewallRule {
        id: Id::random(),
        meta,
        key: tx.free_key::<FirewallRule>()?,
        shared: false,
        enabled: true,
        action: FirewallAction::Deny,
        family: Family::V4,
        protocol: None,
        source: None,
        destination: None,
        source_port: None,
        destination_port: None,
    })
}

fn parse_protocol(json: &Json) -> Result<Option<IpProtocol>> {
    match json.as_str().map_or_else(|| json.to_string(), str::to_ascii_lowercase).as_str() {
        "null" | "any" => Ok(None),
        "tcp" | "6" => Ok(Some(IpProtocol::Tcp)),
        "udp" | "17" => Ok(Some(IpProtocol::Udp)),
        "icmp" | "ipv6-icmp" | "1" | "58" => Ok(Some(IpProtocol::Icmp)),
        _ => Err(ApiError::bad_request(
            "FirewallRuleInvalidProtocol",
            format_args!("expected tcp, udp, icmp or null, but got {json}."),
        )),
    }
}

fn parse_addresses(json: &Json) -> Result<Option<Addresses>> {
    parse::nullable(json, |json| {
        parse::address(json).map(Addresses::One).or(parse::cidr(json).map(Addresses::Prefix))
    })
}

fn check(rule: &FirewallRule) -> Result<()> {
    let refuse = |kind, message: &str| Err(ApiError::bad_request(kind, message));
    let ranges = [rule.source_port, rule.destination_port].into_iter().flatten();
    let mut addresses = [rule.source, rule.destination].into_iter().flatten();
    if addresses.any(|it| Family::from(it.prefix()) != rule.family) {
        refuse("FirewallIpAddressConflict", "The rule's addresses must be of its ip_version.")
    } else if ranges.count() > 0 && !matches!(rule.protocol, Some(IpProtocol::Tcp | IpProtocol::Udp)) {
        refuse("FirewallRuleWithPortWithoutProtocolInvalid", "Only a rule for tcp or udp can name ports.")
    } else {
        Ok(())
    }
}

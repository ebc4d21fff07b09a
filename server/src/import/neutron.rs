//! Adapts Neutron's lists: omits its internal records, and translates values that mean something else here.

use std::collections::{HashMap, HashSet};

use deuteron_topology::{FloatingIp, Port, Router};
use serde_json::Value as Json;

use super::{ImportRules, Lists, Report};
use crate::resource::{Object, is_blank};

/// Collections that Neutron may have and the core lacks. They are read only so that the report can list them.
pub(super) const UNSUPPORTED: [&str; 9] = [
    "network_segment_ranges",
    "security-groups-default-statefulness",
    "local_ips",
    "ndp_proxies",
    "metering/metering-labels",
    "bgp-speakers",
    "bgp-peers",
    "bgpvpn/bgpvpns",
    "sfc/port_chains",
];

const INTERNAL: &str = "Neutron's own plumbing, which is not needed here";
const INTERNAL_PORT_OWNERS: [&str; 4] = [
    "network:router_ha_interface",
    "network:router_centralized_snat",
    "network:floatingip_agent_gateway",
    "network:distributed",
];

/// Attributes that describe Neutron's internals or repeat others.
const DERIVED_ATTRIBUTES: [&str; 7] = [
    "standard_attr_id",
    "l2_adjacency",
    "binding:vif_details",
    "availability_zones",
    "dns_assignment",
    "propagate_uplink_status",
    "security_group_rules",
];

pub(super) fn text<'a>(item: &'a Object, key: &str) -> &'a str {
    item.get(key).and_then(Json::as_str).unwrap_or_default()
}

pub(super) fn translate(lists: &mut Lists, report: &mut Report, rules: &[ImportRules]) {
    omit_internal_records(lists, report, rules);
    omit_built_in_records(lists);
    share_by_policies(lists);
    let derived =
        Vec::from_iter(rules.iter().flat_map(|it| it.derived_attributes).copied().chain(DERIVED_ATTRIBUTES));
    for item in lists.values_mut().flatten() {
        item.retain(|name, _| !derived.contains(&name.as_str()));
    }
    items(lists, "ports").for_each(|port| translate_port(port, report));
    items(lists, "routers").for_each(translate_router);
    rules.iter().filter_map(|it| it.translate).for_each(|translate| translate(lists, report));
    for policy in items(lists, "rbac-policies") {
        if let Some(target) = policy.remove("target_project") {
            policy.entry("target_tenant").or_insert(target);
        }
    }
}

fn items<'a>(lists: &'a mut Lists, path: &str) -> impl Iterator<Item = &'a mut Object> + use<'a> {
    lists.get_mut(path).into_iter().flatten()
}

fn omit_internal_records(lists: &mut Lists, report: &mut Report, rules: &[ImportRules]) {
    let mut omit = |path: &str, is_internal: &mut dyn FnMut(&Object) -> bool| {
        let Some(items) = lists.get_mut(path) else { return HashSet::new() };
        let left_out: Vec<_> = items.extract_if(.., |item| is_internal(item)).collect();
        left_out.iter().for_each(|item| report.add_loss(path, item, INTERNAL));
        left_out.iter().map(|item| text(item, "id").to_owned()).collect::<HashSet<_>>()
    };
    // Only an admin can make a network with no project.
    let networks = omit("networks", &mut |network| {
        let mut names = rules.iter().flat_map(|it| it.internal_network_prefixes).chain(&["HA network "]);
        text(network, "project_id").is_empty() && names.any(|it| text(network, "name").starts_with(it))
    });
    omit("subnets", &mut |subnet| networks.contains(text(subnet, "network_id")));
    omit("ports", &mut |port| {
        let mut owners = rules.iter().flat_map(|it| it.internal_port_owners).chain(&INTERNAL_PORT_OWNERS);
        owners.any(|&owner| owner == text(port, "device_owner"))
            || networks.contains(text(port, "network_id"))
    });
}

/// Omits the RBAC policies of records that are not imported.
pub(super) fn omit_orphaned_rbac_policies(
    lists: &mut Lists,
    report: &mut Report,
    is_imported: impl Fn(&str) -> bool,
) {
    let lost = lists.iter().filter(|(path, _)| !is_imported(path)).flat_map(|(_, items)| items);
    let lost: HashSet<_> = lost.map(|item| text(item, "id").to_owned()).collect();
    let Some(grants) = lists.get_mut("rbac-policies") else { return };
    for grant in grants.extract_if(.., |grant| lost.contains(text(grant, "object_id"))) {
        report.add_loss("rbac-policies", &grant, "what it shares is not carried");
    }
}

/// Neutron lists these even if no admin ever made one.
fn omit_built_in_records(lists: &mut Lists) {
    if let Some(ranges) = lists.get_mut("network_segment_ranges") {
        ranges.retain(|range| range.get("default").is_none_or(is_blank));
    }
    let is_set = |rule: &Object, key: &str| rule.get(key) == Some(&Json::Bool(true));
    let is_built_in = |rule: &Object| {
        ["protocol", "remote_ip_prefix", "remote_address_group_id"]
            .iter()
            .all(|key| text(rule, key).is_empty())
            && match (text(rule, "direction"), text(rule, "remote_group_id")) {
                ("egress", "") => is_set(rule, "used_in_non_default_sg"),
                ("ingress", "PARENT") => !is_set(rule, "used_in_non_default_sg"),
                _ => false,
            }
            && is_set(rule, "used_in_default_sg")
    };
    let path = "default-security-group-rules";
    if lists.get(path).is_some_and(|rules| rules.len() == 4 && rules.iter().all(is_built_in)) {
        lists.remove(path);
    }
}

/// `shared` is true of whatever is shared with the reader's own project, so the policies decide.
fn share_by_policies(lists: &mut Lists) {
    let mut is_for_all = HashMap::<String, bool>::new();
    for policy in items(lists, "rbac-policies").filter(|policy| text(policy, "action") == "access_as_shared")
    {
        *is_for_all.entry(text(policy, "object_id").into()).or_default() |=
            [text(policy, "target_tenant"), text(policy, "target_project")].contains(&"*");
    }
    for item in lists.values_mut().flatten() {
        if let (Some(&is_for_all), Some(shared)) = (is_for_all.get(text(item, "id")), item.get_mut("shared"))
        {
            *shared = is_for_all.into();
        }
    }
}

fn translate_port(port: &mut Object, report: &mut Report) {
    let owner = text(port, "device_owner");
    if Router::INTERFACE_OWNERS.contains(&owner)
        || [Router::GATEWAY_OWNER, FloatingIp::PORT_OWNER, Port::DHCP_OWNER].contains(&owner)
    {
        // Neutron bound it to a network node. Here such a port is distributed, and has no host.
        port.retain(|name, _| !["binding:host_id", "binding:profile"].contains(&name.as_str()));
    } else if !["", "normal"].contains(&text(port, "binding:vnic_type"))
        && !text(port, "binding:host_id").is_empty()
    {
        report.add_loss("ports", port, "copied, but its vnic_type cannot be bound here");
    }
}

fn translate_router(router: &mut Object) {
    // The first is external_gateway_info again.
    if router.get("external_gateways").and_then(Json::as_array).is_some_and(|all| all.len() <= 1) {
        router.remove("external_gateways");
    }
}

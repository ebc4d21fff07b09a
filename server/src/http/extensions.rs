//! `/v2.0/extensions`: the parts of the API that work.

use axum::http::{Method, StatusCode};
use serde_json::{Value as Json, json};

use crate::error::{ApiError, Result};
use crate::resource::{Extension, Registry, Reply};

/// Neutron's name for each alias. Some clients, such as Manila, look an extension up by its name.
const NAMES: &[(&str, &str)] = &[
    ("address-group", "Address group"),
    ("address-scope", "Address scope"),
    ("agent", "agent"),
    ("agent_sort_key", "Agents Sort Key"),
    ("allowed-address-pairs", "Allowed Address Pairs"),
    ("auto-allocated-topology", "Auto Allocated Topology Services"),
    ("availability_zone", "Availability Zone"),
    ("availability_zone_filter", "Availability Zone Filter Extension"),
    ("binding", "Port Binding"),
    ("binding-extended", "Port Bindings Extended"),
    ("default-subnetpools", "Default Subnetpools"),
    ("dhcp_agent_scheduler", "DHCP Agent Scheduler"),
    ("dns-integration", "DNS Integration"),
    ("dvr", "Distributed Virtual Router"),
    ("empty-string-filtering", "Empty String Filtering Extension"),
    ("expose-port-forwarding-in-fip", "Expose Floating IP port forwardings"),
    ("ext-gw-mode", "Neutron L3 Configurable external gateway mode"),
    ("external-net", "Neutron external network"),
    ("extra_dhcp_opt", "Neutron Extra DHCP options"),
    ("extraroute", "Neutron Extra Route"),
    ("extraroute-atomic", "Atomically add/remove extra routes"),
    ("filter-validation", "Filter parameters validation"),
    ("fip-port-details", "Floating IP Port Details Extension"),
    ("flavors", "Neutron Service Flavors"),
    ("floating-ip-port-forwarding", "Floating IP Port Forwarding"),
    ("floating-ip-port-forwarding-description", "Floating IP Port Forwarding new attribute description"),
    ("floating-ip-port-forwarding-detail", "Floating IP port forwarding detail"),
    ("floating-ip-port-forwarding-port-ranges", "Floating IP Port Forwarding support port ranges"),
    ("floatingip-pools", "Floating IP Pools Extension"),
    ("fwaas_v2", "FWaaS v2"),
    ("ip-substring-filtering", "IP address substring filtering"),
    ("ip_allocation", "IP Allocation"),
    ("l3-flavors", "Router Flavor Extension"),
    ("l3-ha", "HA Router extension"),
    ("l3-port-ip-change-not-allowed", "Prevent L3 router ports IP address change extension"),
    ("l3_agent_scheduler", "L3 Agent Scheduler"),
    ("logging", "Logging API Extension"),
    ("multi-provider", "Multi Provider Network"),
    ("net-mtu", "Network MTU"),
    ("net-mtu-writable", "Network MTU (writable)"),
    ("network-ip-availability", "Network IP Availability"),
    ("network_availability_zone", "Network Availability Zone"),
    ("pagination", "Pagination support"),
    ("port-mac-address-regenerate", "Neutron Port MAC address regenerate"),
    ("port-resource-request", "Port Resource Request"),
    ("port-resource-request-groups", "Port Resource Request Groups"),
    ("port-security", "Port Security"),
    ("port-security-groups-filtering", "Port filtering on security groups"),
    ("project-id", "project_id field enabled"),
    ("provider", "Provider Network"),
    ("qos", "Quality of Service"),
    ("qos-bw-limit-direction", "Direction for QoS bandwidth limit rule"),
    ("qos-default", "QoS default policy"),
    ("qos-fip", "Floating IP QoS"),
    ("qos-fip-network-policy", "QoS floating IP network policy ID"),
    ("qos-port-network-policy", "QoS port network policy ID"),
    ("qos-pps", "QoS Rule Type Packet per Second Extension"),
    ("qos-pps-minimum", "QoS minimum packet rate rule"),
    ("qos-rule-type-details", "Details of QoS rule types"),
    ("qos-rule-type-filter", "Allow to filter the list of QoS rule types"),
    ("quota-check-limit", "Quota engine limit check"),
    ("quota-check-limit-default", "Quota engine limit check by default"),
    ("quota_details", "Quota details management support"),
    ("quotas", "Quota management support"),
    ("rbac-address-group", "Add address_group type to RBAC"),
    ("rbac-address-scope", "Add address_scope type to RBAC"),
    ("rbac-policies", "RBAC Policies"),
    ("rbac-security-groups", "Add security_group type to network RBAC"),
    ("rbac-subnetpool", "Add subnetpool type to RBAC"),
    ("revision-if-match", "If-Match constraints based on revision_number"),
    ("router", "Neutron L3 Router"),
    ("router-admin-state-down-before-update", "Enforce Router's Admin State Down Before Update Extension"),
    ("router_availability_zone", "Router Availability Zone"),
    ("security-group", "security-group"),
    ("security-groups-default-rules", "Default rules for security groups"),
    ("security-groups-normalized-cidr", "Normalized CIDR field for security group rules"),
    ("security-groups-remote-address-group", "Remote address group id field for security group rules"),
    (
        "security-groups-rules-belongs-to-default-sg",
        "Security group rule belongs to the project's default security group",
    ),
    ("security-groups-shared-filtering", "Security group filtering on the shared field"),
    ("service-type", "Neutron Service Type Management"),
    ("sort-key-validation", "Sort keys validation"),
    ("sorting", "Sorting support"),
    ("standard-attr-description", "standard-attr-description"),
    ("standard-attr-revisions", "Resource revision numbers"),
    (
        "standard-attr-tag",
        "Tag support for resources with standard attribute: port, subnet, subnetpool, network, security_group, router, floatingip, policy, trunk, network_segment_range",
    ),
    ("standard-attr-timestamp", "Resource timestamps"),
    ("stateful-security-group", "Stateful security group"),
    ("subnet-external-network", "Subnet belongs to an external network"),
    ("subnet-service-types", "Subnet service types"),
    ("subnet_allocation", "Subnet Allocation"),
    ("subnetpool-prefix-ops", "Subnet Pool Prefix Operations"),
    ("tag-creation", "Tag creation extension"),
    ("tag-ports-during-bulk-creation", "Tag Ports During Bulk Creation"),
    ("trunk", "Trunk Extension"),
    ("trunk-details", "Trunk port details"),
    ("vpn-endpoint-groups", "VPN Endpoint Groups"),
    ("vpnaas", "VPN service"),
];

fn describe(&Extension { alias, description }: &Extension) -> Json {
    let name = NAMES.iter().find(|(known, _)| *known == alias).map_or(alias, |(_, name)| name);
    // Clients expect a date of the last change, and use it for nothing.
    let updated = "2026-01-01T00:00:00Z";
    json!({"alias": alias, "name": name, "description": description, "links": [], "updated": updated})
}

pub(super) fn answer(registry: &Registry, method: &Method, path: &[String]) -> Result<Reply> {
    let mut extensions = registry.extensions().iter();
    let body = match (method, path) {
        (&Method::GET, []) => json!({"extensions": extensions.map(describe).collect::<Vec<_>>()}),
        (&Method::GET, [alias]) => match extensions.find(|extension| extension.alias == alias) {
            Some(extension) => json!({"extension": describe(extension)}),
            // Neutron gives this error no type.
            None => {
                let message = format!("This server has no extension '{alias}'.");
                return Ok(Reply::json(StatusCode::NOT_FOUND, &json!({"message": message})));
            }
        },
        (&Method::GET, _) => return Err(ApiError::no_such_path()),
        _ => return Err(ApiError::wrong_method()),
    };
    Ok(Reply::json(StatusCode::OK, &body))
}

//! `enforce_new_defaults = false`: each default rule also allows what it did before Neutron asked for the
//! roles `reader`, `member` and `manager`.

use super::Texts;

/// What was allowed, and by which rules. Those that only gained a role are in [`without_role`].
const FORMERLY: [(&str, &str); 13] = [
    (
        "rule:regular_user",
        "create_address_group create_address_scope create_firewall_group create_firewall_policy
         create_firewall_rule create_floatingip create_ikepolicy create_ipsecpolicy
         create_ipsec_site_connection create_endpoint_group create_vpnservice create_network
         create_network:port_security_enabled create_port create_port:binding:vnic_type create_port:device_id
         create_rbac_policy create_router create_subnetpool create_trunk get_availability_zone get_flavor
         get_floatingip_pool get_policy get_policy_bandwidth_limit_rule get_policy_dscp_marking_rule
         get_policy_minimum_bandwidth_rule get_rule_type get_security_group get_service_provider get_subports
         update_port:device_id get_default_security_group_rule",
    ),
    (
        "rule:admin_or_owner",
        "create_security_group_rule delete_security_group_rule get_address_group get_address_scope
         get_firewall_group get_firewall_policy get_firewall_rule get_network get_subnet get_subnetpool",
    ),
    ("rule:admin_or_owner or rule:context_is_advsvc", "update_port update_port:binding:vnic_type"),
    (
        "rule:admin_or_network_owner",
        "create_subnet update_subnet delete_subnet create_port:allowed_address_pairs
         create_port:allowed_address_pairs:ip_address create_port:allowed_address_pairs:mac_address
         update_port:allowed_address_pairs update_port:allowed_address_pairs:ip_address
         update_port:allowed_address_pairs:mac_address",
    ),
    (
        "rule:admin_or_network_owner or rule:context_is_advsvc",
        "create_port:device_owner create_port:fixed_ips create_port:fixed_ips:ip_address
         create_port:fixed_ips:subnet_id create_port:mac_address create_port:port_security_enabled
         update_port:device_owner update_port:fixed_ips update_port:fixed_ips:ip_address
         update_port:fixed_ips:subnet_id update_port:port_security_enabled",
    ),
    ("rule:admin_owner_or_network_owner or rule:context_is_advsvc", "get_port delete_port"),
    ("rule:admin_only or rule:context_is_advsvc", "update_port:mac_address"),
    ("rule:admin_only", "create_port:binding:profile update_port:binding:profile"),
    ("rule:admin_or_manager", "create_router:tags update_router:tags delete_router:tags"),
    ("rule:admin_owner_or_sg_owner", "get_security_group_rule"),
    (
        "rule:admin_or_ext_parent_owner",
        "get_floatingip_port_forwarding create_floatingip_port_forwarding update_floatingip_port_forwarding
         delete_floatingip_port_forwarding",
    ),
    // These came later.
    ("!", "get_policy_packet_rate_limit_rule get_policy_minimum_packet_rate_rule"),
    ("!", "create_floatingip:router_id update_floatingip:router_id"),
];

pub(super) fn add(texts: &mut Texts) {
    for (name, text) in texts {
        let listed = FORMERLY.iter().find(|(_, names)| names.split_whitespace().any(|it| it == name));
        if let Some(old) = listed.map(|&(old, _)| old).or_else(|| without_role(name, text)) {
            *text = format!("({text}) or {old}");
        }
    }
}

fn without_role(name: &str, text: &str) -> Option<&'static str> {
    match text {
        // Tags had no rules before there were roles.
        _ if name.ends_with(":tags") => None,
        "rule:admin_or_reader" | "rule:admin_or_member" => Some("rule:admin_or_owner"),
        "rule:admin_or_parent_reader" | "rule:admin_or_parent_member" => {
            Some("rule:admin_or_ext_parent_owner")
        }
        _ => None,
    }
}

//! The default rules of the core and of each feature.

use super::Texts;

/// One part of the default policy. A feature's part applies even while the feature is disabled, so that
/// an operator's file may still refer to its rules.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    /// Rules in YAML, which replace those that the resources' declarations imply.
    pub rules: &'static str,
    /// What else is allowed under `enforce_new_defaults = false`, and by which rules. A rule that differs
    /// from its old default only by asking for `reader` or `member` needs no entry.
    pub deprecated: &'static [(&'static str, &'static str)],
    /// Rules that look like typing errors, but that some release of Neutron has in its own policy file.
    pub ignored_rules: &'static [&'static str],
    /// Prefixes of rules that are refused at startup, each with advice for the operator.
    pub unsupported_prefixes: &'static [(&'static str, &'static str)],
}

impl Defaults {
    pub const fn new(rules: &'static str) -> Self {
        Self { rules, deprecated: &[], ignored_rules: &[], unsupported_prefixes: &[] }
    }
}

pub(super) const CORE: Defaults = Defaults {
    deprecated: DEPRECATED,
    ignored_rules: &[
        "delete_dhcp-networ",
        "get_dhcp-networs",
        "get_flavor_service_profile",
        "get_flavors",
        "get_security_group_rules",
        "get_security_groups",
        "get_service_profiles",
    ],
    ..Defaults::new(include_str!("defaults.yaml"))
};

const DEPRECATED: &[(&str, &str)] = &[
    (
        "rule:regular_user",
        "create_address_group create_address_scope create_floatingip create_network
         create_network:port_security_enabled create_port create_port:binding:vnic_type create_port:device_id
         create_rbac_policy create_router create_subnetpool get_availability_zone get_flavor
         get_floatingip_pool get_security_group get_service_provider update_port:device_id
         get_default_security_group_rule",
    ),
    (
        "rule:admin_or_owner",
        "create_security_group_rule delete_security_group_rule get_address_group get_address_scope
         get_network get_subnet get_subnetpool",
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
    // These came later.
    ("!", "create_floatingip:router_id update_floatingip:router_id"),
];

/// Makes each rule also allow what it did before Neutron had the roles `reader`, `member` and `manager`.
pub(super) fn add_deprecated(texts: &mut Texts, defaults: &[Defaults]) {
    for (name, text) in texts {
        let mut all = defaults.iter().flat_map(|it| it.deprecated);
        let listed = all.find(|(_, names)| names.split_whitespace().any(|it| it == name));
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

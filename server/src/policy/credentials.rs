//! What policy rules can ask about a caller and about a target.

use std::borrow::Cow;

/// What a rule is evaluated against: a record, or one that a request describes.
pub trait Target {
    /// Returns the value as Python would print it (`True`, `None`, `1500`), because rules compare text. An
    /// unknown key has no value, and a check of it fails even under `not`.
    fn value(&self, key: &str) -> Option<Cow<'_, str>>;
}

/// A target of which only the owner is known.
pub struct OwnedBy<'a>(pub &'a str);

impl Target for OwnedBy<'_> {
    fn value(&self, key: &str) -> Option<Cow<'_, str>> {
        matches!(key.trim_start_matches("ext_parent:"), "project_id" | "tenant_id").then_some(self.0.into())
    }
}

/// What rules can ask about a caller.
#[derive(Debug, Default)]
pub(crate) struct Credentials {
    pub project_id: String,
    pub project_name: String,
    pub project_domain_id: String,
    pub user_id: String,
    pub user_name: String,
    pub user_domain_id: String,
    pub roles: Vec<String>,
    /// The roles of the service token, if the request has one.
    pub service_roles: Vec<String>,
    pub is_admin_project: bool,
    /// Whether `context_is_admin` holds.
    pub is_admin: bool,
    /// Whether `context_with_global_access` holds.
    pub has_global_access: bool,
    /// Whether the caller may act for another project.
    pub can_set_project_id: bool,
}

impl Credentials {
    /// The last three are always `None`, because only project-scoped tokens are accepted.
    pub const NAMES: [&str; 19] = [
        "project_id",
        "tenant_id",
        "project_name",
        "project_domain_id",
        "project_domain",
        "user_id",
        "user",
        "user_name",
        "user_domain_id",
        "user_domain",
        "roles",
        "service_roles",
        "is_admin_project",
        "is_admin",
        "has_global_access",
        "can_set_project_id",
        "domain_id",
        "domain",
        "system_scope",
    ];

    pub fn has_role(&self, wanted: &str) -> bool {
        self.roles.iter().any(|role| role.eq_ignore_ascii_case(wanted))
    }

    pub fn has(&self, name: &str, value: &str) -> bool {
        match name {
            "roles" => self.roles.iter().any(|role| role == value),
            "service_roles" => self.service_roles.iter().any(|role| role == value),
            _ => self.value(name).is_some_and(|own| !own.is_empty() && own == value),
        }
    }
}

/// Rules such as `context_is_admin` are evaluated with the caller as their target.
impl Target for Credentials {
    fn value(&self, key: &str) -> Option<Cow<'_, str>> {
        let word = |flag| if flag { "True" } else { "False" };
        Some(Cow::Borrowed(match key {
            "project_id" | "tenant_id" => &self.project_id,
            "project_name" => &self.project_name,
            "project_domain_id" | "project_domain" => &self.project_domain_id,
            "user_id" | "user" => &self.user_id,
            "user_name" => &self.user_name,
            "user_domain_id" | "user_domain" => &self.user_domain_id,
            "is_admin_project" => word(self.is_admin_project),
            "is_admin" => word(self.is_admin),
            "has_global_access" => word(self.has_global_access),
            "can_set_project_id" => word(self.can_set_project_id),
            "domain_id" | "domain" | "system_scope" => "None",
            _ => return None,
        }))
    }
}

//! Who is calling, and what the [policy](crate::policy) lets them do.

use std::borrow::Cow;
use std::sync::Arc;

use deuteron_topology::Record;

use crate::error::{ApiError, Result};
use crate::policy::{Check, Policy};
pub use crate::policy::{OwnedBy, Target};
use crate::request_id::RequestIds;

/// The project of a request that names none.
pub const DEFAULT_PROJECT: &str = "default";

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
    /// Those of the service that relays the request, if one does.
    pub service_roles: Vec<String>,
    pub is_admin_project: bool,
    /// Whether `context_is_admin` holds.
    pub is_admin: bool,
    /// Whether `context_with_global_access` does.
    pub has_global_access: bool,
    /// Whether the caller may act for another project.
    pub can_set_project_id: bool,
}

impl Credentials {
    /// The last three are `None`, since only tokens scoped to a project are let in.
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

/// The rules that say who the caller is have the caller for their target.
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

#[derive(Clone, Debug)]
pub struct Caller {
    credentials: Arc<Credentials>,
    /// No policy binds the server itself, or an admin under the old defaults.
    policy: Option<Arc<Policy>>,
    is_service: bool,
    request: Option<RequestIds>,
}

/// A rule with as much decided as the caller alone settles, for use on many records.
#[derive(Clone, Copy)]
pub(crate) enum Verdict<'a> {
    Settled(bool),
    Depends(&'a Check, &'a Credentials),
}

impl Verdict<'_> {
    pub fn allows(self, target: &dyn Target) -> bool {
        match self {
            Self::Settled(answer) => answer,
            Self::Depends(check, credentials) => check.allows(credentials, target),
        }
    }
}

impl Caller {
    /// The server itself.
    pub fn system() -> Self {
        let credentials = Credentials { project_id: DEFAULT_PROJECT.into(), ..Credentials::default() };
        Self { credentials: credentials.into(), policy: None, is_service: false, request: None }
    }

    pub(crate) fn new(
        mut credentials: Credentials,
        policy: Arc<Policy>,
        request: Option<RequestIds>,
    ) -> Self {
        let holds = |name, credentials: &Credentials| {
            policy.rule(name).is_some_and(|rule| rule.allows(credentials, credentials))
        };
        credentials.is_admin = holds("context_is_admin", &credentials);
        let is_service = holds("service_api", &credentials) || holds("context_is_advsvc", &credentials);
        credentials.has_global_access =
            credentials.is_admin || holds("context_with_global_access", &credentials);
        credentials.can_set_project_id =
            credentials.is_admin || is_service || holds("context_can_set_project_id", &credentials);
        let policy = Some(policy).filter(|policy| !(policy.exempts_admins && credentials.is_admin));
        Self { credentials: credentials.into(), policy, is_service, request }
    }

    /// The id that the answer carries. The server's own work has none.
    pub fn request_id(&self) -> Option<&str> {
        self.request.as_ref().map(|ids| &*ids.own)
    }

    /// The id that the client sent in `X-OpenStack-Request-ID`, if it is well formed.
    pub fn global_request_id(&self) -> Option<&str> {
        self.request.as_ref()?.global.as_deref()
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn project_id(&self) -> &str {
        &self.credentials.project_id
    }

    /// Whether it is [the server itself](Self::system).
    pub(crate) fn is_system(&self) -> bool {
        self.policy.is_none() && !self.credentials.is_admin && self.request.is_none()
    }

    pub fn is_admin(&self) -> bool {
        self.policy.is_none() || self.credentials.is_admin
    }

    /// Other callers reach only what their project owns or is offered, whatever a rule says.
    pub fn reaches_every_project(&self) -> bool {
        self.is_admin() || self.is_service || self.credentials.has_global_access
    }

    pub(crate) fn elevated(&self) -> Self {
        Self { policy: None, ..self.clone() }
    }

    /// A rule that nothing defines allows everyone, as it does for most attributes.
    pub(crate) fn verdict(&self, rule: &str) -> Verdict<'_> {
        let Some(check) = self.policy.as_ref().and_then(|policy| policy.rule(rule)) else {
            return Verdict::Settled(true);
        };
        check
            .decide(&self.credentials, None)
            .map_or(Verdict::Depends(check, &self.credentials), Verdict::Settled)
    }

    /// A rule that nothing defines allows admins alone.
    pub fn enforce(&self, rule: &str, target: &dyn Target) -> Result<()> {
        let check = self.policy.as_ref().and_then(|policy| policy.rule(rule));
        let allowed = check.map_or(self.is_admin(), |check| check.allows(&self.credentials, target));
        if allowed { Ok(()) } else { Err(disallowed(rule)) }
    }

    /// Whether the record is the caller's to build on, where a change would bind its owner.
    pub fn controls(&self, record: &impl Record) -> bool {
        self.is_admin() || record.meta().is_some_and(|meta| meta.project_id == self.project_id())
    }

    pub fn require_control<R: Record>(&self, record: &R, action: &str) -> Result<()> {
        if self.controls(record) {
            return Ok(());
        }
        let (kind, id) = (R::KIND.name, record.id());
        Err(ApiError::forbidden(format_args!("Only the project that owns {kind} {id} may {action}.")))
    }

    pub(crate) fn require_project(&self, project_id: &str) -> Result<()> {
        if project_id == self.project_id() || self.is_admin() || self.credentials.can_set_project_id {
            return Ok(());
        }
        Err(ApiError::forbidden("Only an admin or a service may act for another project."))
    }
}

pub(crate) fn disallowed(rule: &str) -> ApiError {
    ApiError::forbidden(format_args!("rule:{rule} is disallowed by policy."))
}

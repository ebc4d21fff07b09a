//! Who is calling, and what the [policy](crate::policy) lets them do.

use std::sync::Arc;

use deuteron_topology::Record;

use crate::error::{ApiError, Result};
pub(crate) use crate::policy::Credentials;
use crate::policy::{Check, Policy};
pub use crate::policy::{OwnedBy, Target};
use crate::request_id::RequestIds;

/// The project of a request that names none.
pub const DEFAULT_PROJECT: &str = "default";

#[derive(Clone, Debug)]
pub struct Caller {
    credentials: Arc<Credentials>,
    /// `None` for the server itself, and for an admin under the old defaults. No policy applies to them.
    policy: Option<Arc<Policy>>,
    is_service: bool,
    request: Option<RequestIds>,
}

/// A rule, evaluated as far as the caller alone allows, so that it is cheap to apply to many records.
#[derive(Clone, Copy)]
pub(crate) enum Decision<'a> {
    Decided(bool),
    DependsOnTarget(&'a Check, &'a Credentials),
}

impl Decision<'_> {
    pub fn allows(self, target: &dyn Target) -> bool {
        match self {
            Self::Decided(answer) => answer,
            Self::DependsOnTarget(check, credentials) => check.allows(credentials, target),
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

    /// The request id in the response. The server's own writes have none.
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

    /// Other callers can access only what their project owns or what is shared with it, whatever a rule says.
    pub fn can_access_all_projects(&self) -> bool {
        self.is_admin() || self.is_service || self.credentials.has_global_access
    }

    pub(crate) fn elevated(&self) -> Self {
        Self { policy: None, ..self.clone() }
    }

    /// An undefined rule allows everyone. Most attributes have no rule.
    pub(crate) fn decision(&self, rule: &str) -> Decision<'_> {
        let Some(check) = self.policy.as_ref().and_then(|policy| policy.rule(rule)) else {
            return Decision::Decided(true);
        };
        check
            .decide(&self.credentials, None)
            .map_or(Decision::DependsOnTarget(check, &self.credentials), Decision::Decided)
    }

    /// An undefined rule allows only admins.
    pub fn enforce(&self, rule: &str, target: &dyn Target) -> Result<()> {
        let check = self.policy.as_ref().and_then(|policy| policy.rule(rule));
        let allowed = check.map_or(self.is_admin(), |check| check.allows(&self.credentials, target));
        if allowed { Ok(()) } else { Err(disallowed(rule)) }
    }

    /// Whether the caller owns the record or is an admin. Being able to see a shared record is not enough.
    pub fn is_owner_or_admin(&self, record: &impl Record) -> bool {
        self.is_admin() || record.meta().is_some_and(|meta| meta.project_id == self.project_id())
    }

    pub fn require_owner<R: Record>(&self, record: &R, action: &str) -> Result<()> {
        if self.is_owner_or_admin(record) {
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

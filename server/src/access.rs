//! Who is calling, and what they may see and do. Every such decision is made here.

use axum::http::HeaderMap;
use deuteron_topology::Record;

use crate::error::{ApiError, Result};

/// The project of a request that names none.
pub const DEFAULT_PROJECT: &str = "default";

#[derive(Clone, Debug)]
pub struct Caller {
    project_id: String,
    is_admin: bool,
}

/// Who may set, or see, an attribute of a record that is open to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    Admins,
}

impl Caller {
    /// The server itself.
    pub fn system() -> Self {
        Self { project_id: DEFAULT_PROJECT.into(), is_admin: true }
    }

    /// Under `noauth` the headers are believed, and a request with neither of them is an admin's.
    pub(crate) fn from_headers(headers: &HeaderMap) -> Result<Self> {
        let header = |name| {
            let text = |value| match axum::http::HeaderValue::to_str(value) {
                Ok(text) if text.len() <= 255 => Ok(text),
                _ => Err(ApiError::malformed(format_args!("{name} must be at most 255 ASCII characters."))),
            };
            headers.get(name).map(text).transpose()
        };
        let (project, roles) = (header("X-Project-Id")?, header("X-Roles")?);
        let is_admin = match roles {
            Some(roles) => roles.split(',').any(|role| role.trim().eq_ignore_ascii_case("admin")),
            None => project.is_none(),
        };
        let project_id = project.filter(|project| !project.is_empty()).unwrap_or(DEFAULT_PROJECT).into();
        Ok(Self { project_id, is_admin })
    }

    pub fn project_id(&self) -> &str {
        &self.project_id
    }

    pub(crate) fn elevated(&self) -> Self {
        Self { is_admin: true, ..self.clone() }
    }

    pub fn is_in(&self, audience: Audience) -> bool {
        audience == Audience::Everyone || self.is_admin
    }

    /// Whether the caller may change the record, and add to it.
    pub fn controls(&self, record: &impl Record) -> bool {
        self.is_admin || record.meta().is_some_and(|meta| meta.project_id == self.project_id)
    }

    /// `action` completes "Only an admin may".
    pub fn require(&self, audience: Audience, action: impl std::fmt::Display) -> Result<()> {
        if self.is_in(audience) {
            return Ok(());
        }
        Err(ApiError::forbidden(format_args!("Only an admin may {action}.")))
    }

    pub fn require_control<R: Record>(&self, record: &R, action: &str) -> Result<()> {
        if self.controls(record) {
            return Ok(());
        }
        let (kind, id) = (R::KIND.name, record.id());
        Err(ApiError::forbidden(format_args!("Only the project that owns {kind} {id} may {action}.")))
    }

    pub(crate) fn require_project(&self, project_id: &str) -> Result<()> {
        if project_id == self.project_id {
            return Ok(());
        }
        self.require(Audience::Admins, "act for another project")
    }
}

//! The requests and answers behind `deuteron node`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct TokenRequest {
    pub host: Option<String>,
    pub seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Revocation {
    pub host: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum AuthorityKind {
    BuiltIn,
    Files,
}

#[derive(Serialize, Deserialize)]
pub struct Rotation {
    /// By default, that of the current one.
    pub to: Option<AuthorityKind>,
}

#[derive(Serialize, Deserialize)]
pub struct Retirement {
    /// Even if nodes or servers are behind.
    #[serde(default)]
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct AuthoritySummary {
    pub fingerprint: String,
    pub kind: AuthorityKind,
    pub expires_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct AuthorityStatus {
    pub current: AuthoritySummary,
    pub next: Option<AuthoritySummary>,
    pub retired: Vec<String>,
    /// How many have joined and are not revoked.
    pub nodes: usize,
    /// Those that have yet to follow the last step.
    pub nodes_behind: Vec<String>,
    /// The URLs of those that lack the next authority's files.
    pub servers_behind: Vec<String>,
}

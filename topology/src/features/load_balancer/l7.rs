//! What an HTTP listener does with requests that meet certain rules.

use serde::{Deserialize, Serialize};

use super::{Listener, LoadBalancer, Pool};
use crate::{Id, Link, Meta, Record, RecordRef, standard_record};

/// Applies when it has rules, and all of them hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct L7Policy {
    pub id: Id<L7Policy>,
    pub meta: Meta,
    pub balancer: Id<LoadBalancer>,
    pub listener: Id<Listener>,
    pub admin_state_up: bool,
    /// From 1, with no gaps among the listener's.
    pub position: u32,
    pub action: L7Action,
    pub redirect_pool: Option<Id<Pool>>,
    pub redirect_url: Option<String>,
    pub redirect_prefix: Option<String>,
    pub redirect_http_code: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum L7Action {
    Reject,
    RedirectToPool,
    RedirectToUrl,
    RedirectPrefix,
}

impl Record for L7Policy {
    standard_record!(36, "l7policy");
    const DISPLAY_NAME: Option<&str> = Some("L7 policy");

    fn references(&self) -> Vec<RecordRef> {
        self.redirect_pool.map(RecordRef::from).into_iter().chain([self.listener.into()]).collect()
    }

    fn links(&self) -> Vec<Link> {
        vec![self.balancer.into()]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct L7Rule {
    pub id: Id<L7Rule>,
    pub meta: Meta,
    pub balancer: Id<LoadBalancer>,
    pub policy: Id<L7Policy>,
    pub admin_state_up: bool,
    pub subject: L7Subject,
    /// The name of the header or cookie.
    pub key: Option<String>,
    pub comparison: Comparison,
    pub value: String,
    pub invert: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum L7Subject {
    HostName,
    Path,
    FileType,
    Header,
    Cookie,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Comparison {
    EqualTo,
    StartsWith,
    EndsWith,
    Contains,
    Regex,
}

impl Record for L7Rule {
    standard_record!(37, "l7rule");
    const DISPLAY_NAME: Option<&str> = Some("L7 rule");

    fn references(&self) -> Vec<RecordRef> {
        vec![self.policy.into()]
    }

    fn links(&self) -> Vec<Link> {
        vec![self.balancer.into()]
    }
}

//! How a node joins the cloud, and how it proves who it is. See `docs/operators/trust.md`.

mod operator;
mod token;

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use deuteron_topology::{Enrolment, Model, Node};

pub use operator::{
    AuthorityKind, AuthorityStatus, AuthoritySummary, IssuedToken, Retirement, Revocation, Rotation,
    TokenRequest,
};
pub use token::{JoinError, StoredToken};

/// What an agent or a switch showed when it connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credential {
    /// Nothing, from an address where that is allowed.
    Plain,
    Certificate {
        host: String,
        key: String,
    },
}

impl Credential {
    /// The error says why it no longer holds.
    pub fn check(&self, model: &Model) -> Result<(), String> {
        let Self::Certificate { host, key } = self else { return Ok(()) };
        let problem = match model.get(Enrolment::id_of(host)).map(|enrolment| &enrolment.key) {
            Some(Some(enrolled)) if enrolled == key => return Ok(()),
            Some(Some(_)) => "has since joined with another key",
            Some(None) => "is revoked",
            None => "has not joined this cloud",
        };
        Err(format!(
            "{host} {problem}; to let it in, restart its agent with a token from `deuteron node token --host {host}`"
        ))
    }

    /// The error says why it cannot speak for that node.
    pub fn check_for(&self, node: &str, model: &Model) -> Result<(), String> {
        match self {
            Self::Plain if model.get(Enrolment::id_of(node)).is_some() => {
                Err(format!("{node} needs a certificate; run `deuteron node token --host {node}`"))
            }
            Self::Certificate { host, .. } if Node::id_of(host) != Node::id_of(node) => {
                Err(format!("the certificate of {host} cannot speak for {node}"))
            }
            _ => self.check(model),
        }
    }
}

/// A switch's connection, on its way from the server to the controller.
pub struct SwitchConnection<S> {
    pub stream: S,
    pub peer: SocketAddr,
    pub credential: Credential,
}

/// What the API tells anyone about the node port. A node trusts it only once TLS has confirmed it.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodePortInfo {
    /// An unspecified address stands for the API's.
    pub address: SocketAddr,
    /// The authority's certificates, once there is one.
    pub authority: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct JoinRequest {
    pub host: String,
    pub key: String,
    pub secret: String,
}

/// Answers a node that has said which authorities it trusts.
#[derive(Serialize, Deserialize)]
pub struct TrustUpdate {
    /// The certificates of all that it should trust.
    pub authorities: String,
    /// Its new certificate, if it needs one.
    pub certificate: Option<String>,
}

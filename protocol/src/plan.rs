//! What a server wants on a node as a whole.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::echo::{Echo, Peer};
use crate::feature::FeatureConfigs;
use crate::leases::Epoch;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlan {
    /// Where the bridges connect. An unspecified address stands for the one that the agent
    /// reached the server on.
    pub controllers: Vec<SocketAddr>,
    /// The URL of every server, if there are several. The agent reports to them all.
    pub servers: Vec<String>,
    /// That of the node's lease, if this server holds it. The agent follows the server that has the newest, so
    /// that its plan comes from where its flows do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    pub peers: BTreeSet<Peer>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub echoes: BTreeSet<Echo>,
    /// The other nodes' addresses, for a datapath that must know its neighbours beforehand.
    #[serde(default)]
    pub tunnel_ends: BTreeSet<IpAddr>,
    /// The certificate authority has changed, and the node has yet to fetch the new certificates.
    #[serde(default)]
    pub must_update_trust: bool,
    /// Each has its key beside the fields above. An agent changes nothing for a feature that is missing here.
    #[serde(flatten)]
    pub features: FeatureConfigs,
}

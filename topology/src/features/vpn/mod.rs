//! Site-to-site IPsec. A router with a service has an [`Appliance`](crate::Appliance) for all its connections.

mod suite;

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Feature, Flows, Id, Key, Kind, Meta, Program, Record, RecordRef, Router, Subnet, standard_record,
};
pub use suite::{Encryption, Integrity, KeyExchange, Suite};

pub const STRONGSWAN: Program = Program { id: "strongswan", name: "strongSwan", owner: Router::KIND };

pub(super) struct Vpn;

impl Feature for Vpn {
    fn kinds(&self) -> &[Kind] {
        &[IkePolicy::KIND, IpsecPolicy::KIND, EndpointGroup::KIND, VpnService::KIND, SiteConnection::KIND]
    }

    fn programs(&self) -> &[Program] {
        &[STRONGSWAN]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IkePolicy {
    pub id: Id<IkePolicy>,
    pub meta: Meta,
    pub version: IkeVersion,
    pub suite: Suite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IkeVersion {
    V1 = 1,
    V2 = 2,
}

impl Record for IkePolicy {
    standard_record!(38, "ikepolicy");
    const DISPLAY_NAME: Option<&str> = Some("IKE policy");
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpsecPolicy {
    pub id: Id<IpsecPolicy>,
    pub meta: Meta,
    pub suite: Suite,
}

impl Record for IpsecPolicy {
    standard_record!(39, "ipsecpolicy");
    const DISPLAY_NAME: Option<&str> = Some("IPsec policy");
}

/// It has subnets or prefixes, of one family, and they never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointGroup {
    pub id: Id<EndpointGroup>,
    pub meta: Meta,
    pub subnets: Vec<Id<Subnet>>,
    pub prefixes: Vec<IpNet>,
}

impl Record for EndpointGroup {
    standard_record!(40, "endpoint_group");

    fn references(&self) -> Vec<RecordRef> {
        self.subnets.iter().map(|&subnet| subnet.into()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VpnService {
    pub id: Id<VpnService>,
    pub meta: Meta,
    pub admin_state_up: bool,
    pub router: Id<Router>,
    /// With one, its connections name no endpoint groups.
    pub subnet: Option<Id<Subnet>>,
}

impl Record for VpnService {
    standard_record!(41, "vpnservice");
    const DISPLAY_NAME: Option<&str> = Some("VPN service");

    fn references(&self) -> Vec<RecordRef> {
        self.subnet.map(RecordRef::from).into_iter().chain([self.router.into()]).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteConnection {
    pub id: Id<SiteConnection>,
    pub meta: Meta,
    pub key: Key,
    pub admin_state_up: bool,
    pub service: Id<VpnService>,
    /// The service's.
    pub router: Id<Router>,
    pub ike_policy: Id<IkePolicy>,
    pub ipsec_policy: Id<IpsecPolicy>,
    pub local_group: Option<Id<EndpointGroup>>,
    pub peer_group: Option<Id<EndpointGroup>>,
    /// The local group's, or the service's.
    pub subnets: Vec<Id<Subnet>>,
    pub peer: VpnPeer,
    pub is_up: bool,
}

/// How to reach the other site, and what lies there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VpnPeer {
    pub address: IpAddr,
    pub id: String,
    /// Empty for the router's address.
    pub local_id: String,
    pub psk: Secret,
    /// Rises when the key changes, so that nothing need be derived from the key to notice that.
    pub psk_serial: u32,
    /// The peer group's, if there is one.
    pub prefixes: Vec<IpNet>,
    pub initiator: Initiator,
    pub dpd: DeadPeerDetection,
    /// Of the encrypted packets.
    pub mtu: u16,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Initiator {
    BiDirectional,
    ResponseOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadPeerDetection {
    pub action: DeadPeerAction,
    /// In seconds, as is the timeout.
    pub interval: u32,
    pub timeout: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeadPeerAction {
    Disabled,
    Clear,
    Hold,
    Restart,
    RestartByPeer,
}

impl Default for DeadPeerDetection {
    fn default() -> Self {
        Self { action: DeadPeerAction::Hold, interval: 30, timeout: 120 }
    }
}

impl Record for SiteConnection {
    standard_record!(42, "ipsec_site_connection", keyed);
    const DISPLAY_NAME: Option<&str> = Some("VPN connection");

    fn flows(&self) -> Flows {
        Flows::extra(12 * self.peer.prefixes.len())
    }

    fn references(&self) -> Vec<RecordRef> {
        let groups = self.local_group.into_iter().chain(self.peer_group).map(RecordRef::from);
        let others =
            [self.service.into(), self.router.into(), self.ike_policy.into(), self.ipsec_policy.into()];
        groups.chain(others).collect()
    }

    fn forget_status(&mut self) {
        self.is_up = false;
    }

    fn summary(&self) -> String {
        format!("to {}", self.peer.address)
    }
}

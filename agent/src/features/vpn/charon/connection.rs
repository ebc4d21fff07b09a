//! Tunnels in charon's terms.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use deuteron_protocol::features::vpn::Tunnel;
use deuteron_topology::features::vpn::{DeadPeerAction, IkeVersion, Initiator, Secret};
use ipnet::IpNet;

use super::message::Message;
use crate::appliances::digest;

/// The tunnels that share an IKE association. A responder picks its connection before it knows which
/// prefixes are wanted, so tunnels that IKE cannot tell apart must be children of one.
pub struct Connection<'a> {
    /// Changes with the settings, so that names alone tell whether charon is current.
    pub name: String,
    pub peer: IpAddr,
    /// Not empty.
    pub members: Vec<TunnelConfig<'a>>,
    /// All but the children.
    settings: Message,
}

/// One tunnel's part of a connection.
pub struct TunnelConfig<'a> {
    pub tunnel: &'a Tunnel,
    /// Changes with the tunnel. Its key has it, and its children's names begin with it.
    pub name: String,
    pub children: Vec<Child<'a>>,
}

pub struct Child<'a> {
    pub name: String,
    local: &'a [IpNet],
    remote: &'a [IpNet],
}

impl<'a> Connection<'a> {
    pub fn all(tunnels: &'a [Tunnel]) -> Vec<Self> {
        let identities = |tunnel: &'a Tunnel| (local_id(tunnel), &tunnel.peer.id);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for tunnel in tunnels {
            let ends = (tunnel.address, tunnel.peer.address, identities(tunnel));
            let key = (ends, tunnel.version as u8, tunnel.ike.ike_proposal());
            groups.entry(key).or_default().push(TunnelConfig::new(tunnel));
        }
        let connection = |members: Vec<TunnelConfig<'a>>| {
            let alike = tunnels.iter().filter(|other| identities(other) == identities(members[0].tunnel));
            let is_unique = alike.count() == members.len();
            Self::new(members, is_unique)
        };
        groups.into_values().map(connection).collect()
    }

    /// Where the tunnels' times differ, the shortest counts.
    fn new(members: Vec<TunnelConfig<'a>>, is_unique: bool) -> Self {
        let first @ Tunnel { address, peer, version, ike, .. } = members[0].tunnel;
        let tunnels = || members.iter().map(|member| member.tunnel);
        let lifetime = tunnels().map(|it| it.ike.lifetime_seconds).fold(ike.lifetime_seconds, u32::min);
        let watches = tunnels().map(|it| it.peer.dpd).filter(|dpd| dpd.action != DeadPeerAction::Disabled);
        let (interval, timeout) = watches.map(|dpd| (dpd.interval, dpd.timeout)).min().unwrap_or_default();
        let side = |id| Message::new().with("auth", "psk").with("id", id);
        let settings = Message::new()
            .with("version", *version as u8)
            .with_list("local_addrs", [address])
            .with_list("remote_addrs", [peer.address])
            .with_list("proposals", [ike.ike_proposal()])
            .with("rekey_time", rekey_time(lifetime))
            .with("over_time", lifetime - rekey_time(lifetime))
            .with("dpd_delay", interval)
            .with("dpd_timeout", timeout)
            .with("keyingtries", u8::from(!members.iter().any(TunnelConfig::initiates)))
            .with("mobike", "no")
            // A new association ends all others between the same identities.
            .with("unique", if is_unique { "replace" } else { "never" })
            .with_section("local", side(&local_id(first)))
            .with_section("remote", side(&peer.id));
        let mut bytes = Vec::new();
        // If they are too long, loading them says so.
        _ = settings.encode(&mut bytes);
        Self { name: digest(&bytes), peer: peer.address, members, settings }
    }

    pub fn children(&self) -> impl Iterator<Item = &str> {
        self.members.iter().flat_map(TunnelConfig::child_names)
    }

    /// If both ends initiated at the same moment, each would get an association of its own.
    pub fn first_delay(&self) -> Duration {
        Duration::from_secs(if self.members[0].tunnel.address < self.peer { 0 } else { 2 })
    }

    /// Loaded over one of the same name, it changes only the children, and ends no association.
    pub fn definition(&self) -> Message {
        let all = self.members.iter().flat_map(|member| member.children.iter().map(move |it| (member, it)));
        let children =
            all.fold(Message::new(), |all, (member, it)| all.with_section(&it.name, member.child(it)));
        Message::new().with_section(&self.name, self.settings.clone().with_section("children", children))
    }
}

impl<'a> TunnelConfig<'a> {
    fn new(tunnel: &'a Tunnel) -> Self {
        let mut public = tunnel.clone();
        public.peer.psk = Secret::default();
        let name =
            format!("{}-{}", tunnel.connection, digest(&serde_json::to_vec(&public).unwrap_or_default()));
        let (local, remote) = (&tunnel.prefixes[..], &tunnel.peer.prefixes[..]);
        let pairs = match tunnel.version {
            // charon would take no prefixes to mean the tunnel's own ends.
            _ if local.is_empty() || remote.is_empty() => vec![],
            IkeVersion::V1 => {
                local.chunks(1).flat_map(|one| remote.chunks(1).map(move |other| (one, other))).collect()
            }
            IkeVersion::V2 => vec![(local, remote)],
        };
        let child = |(number, (local, remote))| Child { name: format!("{name}-{number}"), local, remote };
        let children = pairs.into_iter().enumerate().map(child).collect();
        Self { tunnel, name, children }
    }

    pub fn initiates(&self) -> bool {
        self.tunnel.peer.initiator == Initiator::BiDirectional
    }

    pub fn child_names(&self) -> impl Iterator<Item = &str> {
        self.children.iter().map(|child| child.name.as_str())
    }

    /// Only the peer owns it. A key that our own id owned would let this peer pass for any other.
    pub fn key(&self) -> Message {
        let peer = &self.tunnel.peer;
        Message::new()
            .with("id", &self.name)
            .with("type", "IKE")
            .with("data", &peer.psk.0)
            .with_list("owners", [&peer.id])
    }

    fn child(&self, child: &Child) -> Message {
        let Tunnel { peer, esp, .. } = self.tunnel;
        // kernel-libipsec cannot hold a policy until traffic comes, so to hold is to restart.
        let restarts =
            self.initiates() && matches!(peer.dpd.action, DeadPeerAction::Hold | DeadPeerAction::Restart);
        Message::new()
            .with_list("local_ts", child.local)
            .with_list("remote_ts", child.remote)
            .with_list("esp_proposals", [esp.esp_proposal()])
            .with("rekey_time", rekey_time(esp.lifetime_seconds))
            .with("life_time", esp.lifetime_seconds)
            .with("dpd_action", if restarts { "restart" } else { "clear" })
    }
}

fn local_id(Tunnel { address, peer, .. }: &Tunnel) -> String {
    if peer.local_id.is_empty() { address.to_string() } else { peer.local_id.clone() }
}

/// Leaves time to agree on new keys before the old ones expire.
fn rekey_time(lifetime: u32) -> u32 {
    lifetime - lifetime / 10
}

#[cfg(test)]
mod tests {
    use deuteron_topology::Id;
    use deuteron_topology::features::vpn::VpnPeer;

    use super::*;

    #[test]
    fn names_follow_all_but_the_key_and_tunnels_to_one_peer_share_a_connection() {
        let prefixes =
            |third: u8| Vec::from_iter((0..2).map(|it| format!("10.{third}.{it}.0/24").parse().unwrap()));
        let peer = VpnPeer {
            address: [192, 0, 2, 2].into(),
            id: "peer".into(),
            local_id: String::new(),
            psk: Secret("one".into()),
            psk_serial: 0,
            prefixes: prefixes(2),
            initiator: Initiator::BiDirectional,
            dpd: Default::default(),
            mtu: 1500,
        };
        let (ike, esp) = Default::default();
        let first = Tunnel {
            connection: Id::NIL,
            address: [192, 0, 2, 1].into(),
            prefixes: prefixes(1),
            peer,
            version: IkeVersion::V2,
            ike,
            esp,
            restart: None,
        };
        let definitions = |tunnels: &[&Tunnel]| {
            let tunnels = Vec::from_iter(tunnels.iter().copied().cloned());
            Vec::from_iter(Connection::all(&tunnels).iter().map(Connection::definition))
        };
        let mut second = first.clone();
        second.peer.psk = Secret("two".into());
        assert!(definitions(&[&first]) == definitions(&[&second]));
        second.peer.psk_serial += 1;
        assert_ne!(TunnelConfig::new(&first).name, TunnelConfig::new(&second).name);
        assert_eq!(definitions(&[&first, &second]).len(), 1);
        second.version = IkeVersion::V1;
        assert_eq!(definitions(&[&first, &second]).len(), 2);
        assert_eq!([&first, &second].map(|it| TunnelConfig::new(it).children.len()), [1, 4]);
    }
}

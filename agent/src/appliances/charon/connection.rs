//! A tunnel in charon's terms.

use std::time::Duration;

use deuteron_topology::vpn::{DeadPeerAction, IkeVersion, Initiator, Secret, Tunnel};
use ipnet::IpNet;

use super::message::Message;
use crate::appliances::digest;

pub struct Connection<'a> {
    pub tunnel: &'a Tunnel,
    /// Changes with the tunnel, so that the names alone tell whether charon is current. Its key has it too.
    pub name: String,
    pub children: Vec<Child<'a>>,
}

pub struct Child<'a> {
    pub name: String,
    local: &'a [IpNet],
    remote: &'a [IpNet],
}

impl<'a> Connection<'a> {
    pub fn new(tunnel: &'a Tunnel) -> Self {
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

    /// If both ends called at the same moment, each would get an association of its own.
    pub fn first_delay(&self) -> Duration {
        Duration::from_secs(if self.tunnel.address < self.tunnel.peer.address { 0 } else { 2 })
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

    pub fn definition(&self) -> Message {
        let Tunnel { address, peer, version, ike, .. } = self.tunnel;
        let local_id = if peer.local_id.is_empty() { address.to_string() } else { peer.local_id.clone() };
        let side = |id| Message::new().with("auth", "psk").with("id", id);
        let watches = peer.dpd.action != DeadPeerAction::Disabled;
        let children =
            self.children.iter().fold(Message::new(), |all, it| all.with_section(&it.name, self.child(it)));
        let definition = Message::new()
            .with("version", *version as u8)
            .with_list("local_addrs", [address])
            .with_list("remote_addrs", [peer.address])
            .with_list("proposals", [ike.ike_proposal()])
            .with("rekey_time", renewal(ike.lifetime_seconds))
            .with("over_time", ike.lifetime_seconds - renewal(ike.lifetime_seconds))
            .with("dpd_delay", if watches { peer.dpd.interval } else { 0 })
            .with("dpd_timeout", if watches { peer.dpd.timeout } else { 0 })
            .with("keyingtries", u8::from(!self.initiates()))
            .with("mobike", "no")
            .with("unique", "replace")
            .with_section("local", side(&local_id))
            .with_section("remote", side(&peer.id))
            .with_section("children", children);
        Message::new().with_section(&self.name, definition)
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
            .with("rekey_time", renewal(esp.lifetime_seconds))
            .with("life_time", esp.lifetime_seconds)
            .with("dpd_action", if restarts { "restart" } else { "clear" })
    }
}

/// Leaves time to agree on new keys before the old ones expire.
fn renewal(lifetime: u32) -> u32 {
    lifetime - lifetime / 10
}

#[cfg(test)]
mod tests {
    use deuteron_topology::Id;
    use deuteron_topology::vpn::VpnPeer;

    use super::*;

    #[test]
    fn the_name_follows_all_but_the_key_and_version_1_has_a_child_for_each_pair() {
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
        };
        let mut second = first.clone();
        second.peer.psk = Secret("two".into());
        assert!(Connection::new(&first).definition() == Connection::new(&second).definition());
        second.peer.psk_serial += 1;
        assert_ne!(Connection::new(&first).name, Connection::new(&second).name);
        second.version = IkeVersion::V1;
        assert_eq!([&first, &second].map(|it| Connection::new(it).children.len()), [1, 4]);
    }
}

//! Two sites, each an appliance with its own charon. The test is the internet, and a guest of the first.

use std::fs;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use deuteron_protocol::FeatureConfigs;
use deuteron_protocol::appliance::AppliancePlan;
use deuteron_protocol::features::vpn::{Tunnel, Tunnels};
use deuteron_topology::features::vpn::STRONGSWAN;
use deuteron_topology::features::vpn::*;
use deuteron_topology::{Appliance, Id};
use ipnet::IpNet;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::net::UdpSocket;

use crate::appliances::{Node, network, pids, sealed, shell, signal, succeeds};
use crate::rig::{soon, until};

const KEY: &str = "Swordfish \"a\" 'b' } # {\ninclude \\";
/// How the key begins: as it is, in hexadecimal and in Base64.
const KEY_TRACES: [&str; 3] = ["swordfish", "53776f726466697368", "u3dvcmrmaxno"];

struct Sites {
    ids: [Id<Appliance>; 2],
    tunnels: [Vec<Tunnel>; 2],
}

/// Site `side` is 192.0.2.(side + 1) to the other, and has 10.(side + 1).`number`.0/24.
fn tunnel(side: usize, number: usize, version: IkeVersion) -> Tunnel {
    let address = |side: usize| format!("192.0.2.{}", side + 1).parse::<IpAddr>().unwrap();
    let prefixes = |side: usize| vec![format!("10.{}.{number}.0/24", side + 1).parse().unwrap()];
    let peer = VpnPeer {
        address: address(1 - side),
        id: address(1 - side).to_string(),
        local_id: String::new(),
        psk: Secret(KEY.into()),
        psk_serial: 0,
        prefixes: prefixes(1 - side),
        initiator: Initiator::BiDirectional,
        dpd: DeadPeerDetection::default(),
        mtu: 1500,
    };
    let (ike, esp) = Default::default();
    Tunnel {
        restart: None,
        connection: Id::random(),
        address: address(side),
        prefixes: prefixes(side),
        peer,
        version,
        ike,
        esp,
    }
}

impl Sites {
    fn new(version: IkeVersion) -> Self {
        shell(
            "sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 &&
             for net in 0 1 2; do ip address add 10.1.$net.5/16 dev br-int; done &&
             ip route add 10.2.0.0/16 via 198.51.100.11 src 10.1.0.5 &&
             ip address add 2001:db8:a::5/128 dev br-int nodad &&
             ip route add 2001:db8:b::/64 via 2001:db8::11 src 2001:db8:a::5 &&
             ip route add 192.0.2.1 via 198.51.100.11 && ip route add 192.0.2.2 via 198.51.100.12",
        );
        Self { ids: [Id::random(), Id::random()], tunnels: [0, 1].map(|side| vec![tunnel(side, 0, version)]) }
    }

    /// As the server does, it gives the appliance the first address of each local prefix.
    fn plan(&self, side: usize) -> (Id<Appliance>, Option<AppliancePlan>) {
        let own = [format!("198.51.100.1{}/24", side + 1), format!("2001:db8::1{}/64", side + 1)];
        let mut network = network(&own[0], &[&own[0], &own[1]]);
        for tunnel in &self.tunnels[side] {
            let addresses = tunnel.prefixes.iter().map(IpNet::network).chain([tunnel.address]);
            network.addresses.extend(addresses.map(IpNet::from));
        }
        (
            self.ids[side],
            Some(AppliancePlan {
                network,
                role: Default::default(),
                config: FeatureConfigs::of(&Tunnels(self.tunnels[side].clone())),
            }),
        )
    }

    async fn tell(&self, node: &mut Node) {
        node.assign(true, vec![self.plan(0), self.plan(1)]).await;
    }

    /// Until both ends report this of each connection, and no problem.
    async fn wait(&self, node: &mut Node, is_up: bool) {
        for (&id, tunnels) in self.ids.iter().zip(&self.tunnels) {
            let health = tunnels.iter().map(|tunnel| (tunnel.connection.uuid(), is_up)).collect();
            node.status_where(id, |status| status.problem.is_none() && status.health == health).await;
        }
    }

    /// Whether the first site would send its guest's packet on, in any way.
    fn forwards(&self, to: &str) -> bool {
        let id = self.ids[0];
        let link = shell(&format!("ip netns exec test-{id} sh -c 'cd /sys/class/net && echo apl-*'"));
        succeeds(&format!("ip -n test-{id} route get {to} from 10.1.0.5 iif {link}"))
    }

    fn log(&self, node: &Node) -> String {
        fs::read_to_string(node.folder_of(self.ids[0]).join("charon.log")).unwrap()
    }

    /// The SPIs of the first site's tunnels.
    fn associations(&self, node: &Node) -> Vec<String> {
        let folder = node.folder_of(self.ids[0]);
        let raw = shell(&format!("cd {} && swanctl -l --raw --uri unix://./charon.vici", folder.display()));
        raw.split(' ').filter(|word| word.starts_with("spi-in=")).map(String::from).collect()
    }
}

fn reaches(address: &str) -> bool {
    succeeds(&format!("ping -c 1 -W 0.5 {address}"))
}

struct Log;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_tunnel_is_down_until_its_peer_answers_and_outlives_its_daemon_and_its_agent() {
    sealed(async || {
        let (mut node, mut sites) = (Node::start().await, Sites::new(IkeVersion::V2));
        let [here, there] = sites.ids;
        sites.tunnels[1][0].peer.initiator = Initiator::ResponseOnly;
        shell("ip address add 192.0.2.2/32 dev lo");
        let mute_peer = UdpSocket::bind("192.0.2.2:500").await.unwrap();
        node.assign(true, vec![sites.plan(0)]).await;
        let status = node.status_where(here, |status| !status.health.is_empty()).await;
        assert_eq!((status.problem, Vec::from_iter(status.health.into_values())), (None, vec![false]));
        // A call begins with its SPI, so a second one is a new call.
        let mut calls = std::collections::BTreeSet::new();
        while calls.len() < 2 {
            let mut spi = [0; 8];
            soon(mute_peer.recv(&mut spi)).await.unwrap();
            calls.insert(spi);
        }
        assert!(!sites.forwards("10.2.0.9") && sites.forwards("10.3.0.9"));

        shell("ip address delete 192.0.2.2/32 dev lo");
        sites.tell(&mut node).await;
        sites.wait(&mut node, true).await;
        until(|| reaches("10.2.0.0")).await;
        assert!(sites.forwards("10.2.0.9"));

        let before = (pids(here), pids(there), sites.associations(&node));
        node.start_agent().await;
        assert!(reaches("10.2.0.0"));
        sites.tell(&mut node).await;
        sites.wait(&mut node, true).await;
        assert_eq!((pids(here), pids(there), sites.associations(&node)), before);

        for _adopted_then_own in 0..2 {
            let old = signal(here, Signal::SIGKILL);
            until(|| !pids(here).is_subset(&old)).await;
            until(|| reaches("10.2.0.0")).await;
        }
        sites.wait(&mut node, true).await;

        sites.tunnels[1].clear();
        sites.tell(&mut node).await;
        sites.wait(&mut node, false).await;
        until(|| sites.log(&node).contains("received DELETE for IKE_SA")).await;
        until(|| !sites.forwards("10.2.0.9")).await;
        node.remove(here).await;
    });
}

#[test]
fn a_peer_that_falls_silent_is_down_until_it_is_back() {
    sealed(async || {
        let (mut node, mut sites) = (Node::start().await, Sites::new(IkeVersion::V2));
        sites.tunnels.iter_mut().for_each(|tunnels| tunnels[0].peer.dpd.interval = 1);
        let open = "192.0.2.2 via 198.51.100.12";
        for (route, is_up) in [(open, true), ("blackhole 192.0.2.2", false), (open, true)] {
            shell(&format!("ip route replace {route}"));
            sites.tell(&mut node).await;
            sites.wait(&mut node, is_up).await;
            until(|| reaches("10.2.0.0") == is_up).await;
        }
    });
}

#[test]
fn ikev1_works_only_while_the_keys_agree_and_no_key_is_written_down() {
    tracing_subscriber::fmt().with_env_filter("trace").with_writer(|| Log).init();
    sealed(async || {
        let (mut node, mut sites) = (Node::start().await, Sites::new(IkeVersion::V1));
        for (key, is_up) in [(KEY, true), (&format!("{KEY}!"), false), (KEY, true)] {
            let peer = &mut sites.tunnels[0][0].peer;
            (peer.psk, peer.psk_serial) = (Secret(key.into()), peer.psk_serial + 1);
            sites.tell(&mut node).await;
            sites.wait(&mut node, is_up).await;
            until(|| reaches("10.2.0.0") == is_up).await;
        }
        let folder = node.folder_of(sites.ids[0]);
        assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
        let files = shell(&format!("find {} -type f -exec cat {{}} +", node.folder.path().display()));
        let own = String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned();
        assert!(
            files.contains("IKE_SA") && own.contains("started strongSwan") && own.contains("tungstenite")
        );
        let all = (files + &own).to_lowercase();
        assert_eq!(KEY_TRACES.iter().find(|trace| all.contains(*trace)), None);
    });
}

#[test]
fn ikev1_connections_come_and_go_beside_one_that_keeps_its_keys() {
    sealed(async || come_and_go(IkeVersion::V1).await);
}

#[test]
fn ikev2_connections_come_and_go_beside_one_that_keeps_its_keys() {
    sealed(async || come_and_go(IkeVersion::V2).await);
}

async fn come_and_go(version: IkeVersion) {
    let (mut node, mut sites) = (Node::start().await, Sites::new(version));
    sites.tell(&mut node).await;
    sites.wait(&mut node, true).await;
    until(|| reaches("10.2.0.0")).await;
    let before = (pids(sites.ids[0]), sites.associations(&node));

    for side in 0..2 {
        // One more between the same ends, and one by name with IPv6 inside and outside.
        let mut v6 = tunnel(side, 0, version);
        let ends = [("2001:db8::11", "2001:db8:a::/64"), ("2001:db8::12", "2001:db8:b::/64")];
        let end = |side: usize| (ends[side].0.parse().unwrap(), vec![ends[side].1.parse().unwrap()]);
        ((v6.address, v6.prefixes), (v6.peer.address, v6.peer.prefixes)) = (end(side), end(1 - side));
        (v6.peer.local_id, v6.peer.id) = (format!("site{side}.test"), format!("site{}.test", 1 - side));
        sites.tunnels[side].extend([tunnel(side, 0, version), v6]);
    }
    sites.tunnels[0][1].peer.prefixes = ["10.2.1.0/24", "10.2.2.0/24"].map(|it| it.parse().unwrap()).into();
    sites.tunnels[1][1].prefixes = sites.tunnels[0][1].peer.prefixes.clone();
    sites.tell(&mut node).await;
    sites.wait(&mut node, true).await;
    until(|| ["10.2.0.0", "10.2.1.0", "10.2.2.0", "2001:db8:b::"].into_iter().all(reaches)).await;

    sites.tunnels.iter_mut().for_each(|tunnels| tunnels.truncate(1));
    sites.tell(&mut node).await;
    sites.wait(&mut node, true).await;
    until(|| sites.associations(&node).len() == before.1.len()).await;
    assert_eq!((pids(sites.ids[0]), sites.associations(&node)), before);
    assert!(reaches("10.2.0.0") && !reaches("10.2.1.0"));

    sites.tunnels[0].clear();
    sites.tell(&mut node).await;
    until(|| pids(sites.ids[0]).is_empty()).await;
}

#[test]
fn tunnels_between_the_same_ends_keep_their_own_policies_and_renew_their_keys() {
    sealed(async || {
        let (mut node, mut sites) = (Node::start().await, Sites::new(IkeVersion::V2));
        for (side, tunnels) in sites.tunnels.iter_mut().enumerate() {
            tunnels.extend([tunnel(side, 1, IkeVersion::V1), tunnel(side, 2, IkeVersion::V2)]);
            tunnels[2].ike.key_exchange = serde_json::from_value(json!("group19")).unwrap();
            tunnels.iter_mut().for_each(|it| (it.ike.lifetime_seconds, it.esp.lifetime_seconds) = (40, 30));
        }
        sites.tell(&mut node).await;
        sites.wait(&mut node, true).await;
        let first = sites.associations(&node);
        until(|| sites.associations(&node).iter().all(|spi| !first.contains(spi))).await;
        sites.wait(&mut node, true).await;
        until(|| (0..3).all(|number| reaches(&format!("-I 10.1.{number}.5 10.2.{number}.0")))).await;
        let log = sites.log(&node);
        assert!(log.contains("IKE:AES_CBC_128/HMAC_SHA1_96/PRF_HMAC_SHA1/ECP_256"), "{log}");
        assert!(!log.contains("uniqueness") && !log.contains("INITIAL_CONTACT"), "{log}");
    });
}

#[test]
fn every_algorithm_of_the_api_carries_packets() {
    let modes = ["", "-gcm-8", "-gcm-12", "-gcm-16", "-ccm-8", "-ccm-12", "-ccm-16"];
    let aes = modes.iter().flat_map(|mode| [128, 192, 256].map(|bits| format!("aes-{bits}{mode}")));
    let ciphers = Vec::from_iter(aes.chain(["3des".into()]));
    let hashes = ["sha1", "sha256", "sha384", "sha512", "aes-xcbc"].into_iter().cycle();
    let groups = [2, 5].into_iter().chain(14..=31).cycle();
    let suite = |(cipher, (hash, group))| {
        let group = format!("group{group}");
        json!({"encryption": cipher, "integrity": hash, "key_exchange": group, "lifetime_seconds": 3600})
    };
    let suites = ciphers.into_iter().zip(hashes.zip(groups)).map(suite);
    let suites = Vec::from_iter(suites.map(|suite| serde_json::from_value::<Suite>(suite).unwrap()));
    sealed(async move || {
        let (mut node, mut sites) = (Node::start().await, Sites::new(IkeVersion::V2));
        sites.tunnels = [0, 1].map(|side| {
            let numbered = |(number, &suite)| {
                let mut tunnel = Tunnel { ike: suite, esp: suite, ..tunnel(side, number, IkeVersion::V2) };
                let name = |side| format!("site{side}@vpn{number}.test");
                (tunnel.peer.local_id, tunnel.peer.id) = (name(side), name(1 - side));
                tunnel
            };
            suites.iter().enumerate().map(numbered).collect()
        });
        sites.tell(&mut node).await;
        sites.wait(&mut node, true).await;
        for (number, suite) in suites.iter().enumerate() {
            eprintln!("{suite:?}");
            let ping = format!("ping -c 1 -W 0.5 -I 10.1.{number}.0 10.2.{number}.0");
            until(|| succeeds(&format!("ip netns exec test-{} {ping}", sites.ids[0]))).await;
        }
    });
}

#[test]
fn a_missing_or_broken_program_is_reported() {
    sealed(async || {
        let (mut node, sites) = (Node::start().await, Sites::new(IkeVersion::V2));
        for (program, problem) in [(None, "has no strongSwan"), (Some("/bin/false"), "ended as it started")] {
            let programs = program.map(|path| (STRONGSWAN, path.into()));
            node.settings.appliances.as_mut().unwrap().programs = programs.into_iter().collect();
            node.start_agent().await;
            node.assign(true, vec![sites.plan(0)]).await;
            let status = node.status_where(sites.ids[0], |status| status.problem.is_some()).await;
            assert!(status.problem.as_ref().unwrap().contains(problem), "{status:?}");
            assert!(status.health.values().eq([&false]));
        }
    });
}

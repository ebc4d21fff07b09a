//! The ports of br-tun that run BFD: to peers, and those that send [echoes](deuteron_protocol::echo).

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use deuteron_protocol::echo::{self, Echo, LocalEcho, Uplink};
use deuteron_protocol::{Attachment, NodePlan, NodeReport, Peer};
use deuteron_topology::TunnelType;
use tokio::time::Instant;

use super::layout::{WantedBridge, WantedPort, patch, tunnel};
use crate::switch::{Map, Switch, map};
use crate::{Settings, Tunnels};

/// Where Open vSwitch sends BFD unless it is told otherwise.
const USUAL_DESTINATION: &str = "00:23:20:00:00:01";
/// A session that is not up sends no faster than this.
const SLOW_START: Duration = Duration::from_secs(1);
/// An echo needs two packets to come up. The rest is for the flows to arrive.
const PACKETS_TO_COME_UP: u32 = 10;

/// The sessions with other nodes.
#[derive(Default)]
pub struct Sessions {
    pub peers: BTreeSet<Peer>,
    pub echoes: BTreeSet<Echo>,
}

impl Sessions {
    pub fn planned(plan: &NodePlan) -> Self {
        Self { peers: plan.peers.clone(), echoes: plan.echoes.clone() }
    }

    /// Those that have a port now.
    pub fn present(switch: &Switch) -> Self {
        let mut sessions = Self::default();
        for interface in switch.interfaces.values() {
            let Some(Ok(address)) = interface.options.get("remote_ip").map(|text| text.parse()) else {
                continue;
            };
            let uplink = interface.name.get(3..5).and_then(|digits| u8::from_str_radix(digits, 16).ok());
            for peer in TunnelType::ALL.map(|kind| Peer { address, kind }) {
                let echo = uplink.map(|uplink| Echo { gateway: peer, uplink: Uplink(uplink) });
                sessions.peers.extend((peer_name(peer) == interface.name).then_some(peer));
                sessions.echoes.extend(echo.filter(|&echo| echo_name(echo) == interface.name));
            }
        }
        sessions
    }

    pub fn ports(&self, settings: &Settings) -> Vec<WantedPort> {
        let Some(tunnels) = &settings.tunnels else { return Vec::new() };
        let has_type = |peer: Peer| tunnels.types.contains(&peer.kind);
        let peers = self.peers.iter().filter(|&&it| has_type(it)).map(|&it| peer_port(tunnels, it));
        let echoes = self.echoes.iter().filter(|it| has_type(it.gateway)).map(|&it| echo_port(tunnels, it));
        let uplinks = Uplink::first(settings.bridge_mappings.len().max(1)).map(LocalEcho::Uplink);
        let local = uplinks
            .filter(|_| settings.gateway)
            .chain([LocalEcho::Uptime])
            .filter(|_| !self.peers.is_empty());
        peers.chain(echoes).chain(local.flat_map(|echo| local_ports(tunnels, echo))).collect()
    }
}

fn session<const N: usize>(interval: Duration, further: [(&str, &str); N]) -> Map {
    let interval = interval.as_millis().to_string();
    let mut settings = map([("enable", "true"), ("min_rx", &interval), ("min_tx", &interval)]);
    settings.extend(map(further));
    settings
}

fn echo_session(interval: Duration, uplink: Uplink) -> Map {
    let (source, destination) = (uplink.mac().to_string(), echo::DESTINATION.to_string());
    let addresses = [
        ("bfd_local_src_mac", &*source),
        ("bfd_local_dst_mac", &destination),
        ("bfd_remote_dst_mac", &destination),
    ];
    session(interval, addresses)
}

/// Echoes arrive here too, and may not be taken for the peer's BFD.
fn peer_port(tunnels: &Tunnels, peer: Peer) -> WantedPort {
    let only_own = [("check_tnl_key", "true"), ("bfd_remote_dst_mac", USUAL_DESTINATION)];
    WantedPort {
        name: peer_name(peer),
        bfd: session(tunnels.bfd_interval, only_own),
        attachment: Attachment::Peer { address: peer.address, kind: peer.kind },
        ..receiving_only(tunnels, peer, 0)
    }
}

/// Tenants' packets stay on the common port, because a new one drops all until it has a flow.
fn receiving_only(tunnels: &Tunnels, peer: Peer, tunnel_id: u32) -> WantedPort {
    let mut port = tunnel(tunnels, peer.kind, &peer.address.to_string());
    port.options.remove("key");
    port.options.extend(map([("in_key", &*tunnel_id.to_string()), ("out_key", "flow")]));
    port
}

fn echo_port(tunnels: &Tunnels, echo: Echo) -> WantedPort {
    let port = receiving_only(tunnels, echo.gateway, echo.uplink.tunnel_id());
    let bfd = echo_session(tunnels.bfd_interval, echo.uplink);
    WantedPort { name: echo_name(echo), bfd, attachment: Attachment::Echo(echo), ..port }
}

fn local_ports(tunnels: &Tunnels, echo: LocalEcho) -> [WantedPort; 2] {
    let (name, bfd) = match echo {
        LocalEcho::Uplink(uplink) => {
            (format!("echo-{}", uplink.0), echo_session(tunnels.bfd_interval, uplink))
        }
        LocalEcho::Uptime => ("echo-up".into(), session(2 * slow_interval(tunnels), [])),
    };
    let other_end = format!("{name}-loop");
    [
        WantedPort { bfd, ..patch(&name, &other_end, Attachment::LocalEcho(echo)) },
        patch(&other_end, &name, Attachment::EchoLoop(echo)),
    ]
}

fn slow_interval(tunnels: &Tunnels) -> Duration {
    tunnels.bfd_interval.max(SLOW_START)
}

fn digits(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => sha1_smol::Sha1::from(address.octets()).digest().to_string(),
    }
}

fn peer_name(Peer { address, kind }: Peer) -> String {
    format!("p{:.2}-{:.11}", kind.name(), digits(address))
}

fn echo_name(Echo { gateway: Peer { address, kind }, uplink }: Echo) -> String {
    format!("e{:.2}{:02x}-{:.9}", kind.name(), uplink.0, digits(address))
}

/// Stops each echo session whose settings are to change, until `ovs-vswitchd` has ended it. One that runs would
/// negotiate the change with itself for ever, and that hangs the switch.
pub fn stop_changed_echoes(layout: &mut [WantedBridge], switch: &Switch) {
    let running = switch.interfaces.values().filter(|it| !(it.bfd.is_empty() && it.bfd_status.is_empty()));
    let running = BTreeMap::from_iter(running.map(|interface| (&interface.name, &interface.bfd)));
    for port in layout.iter_mut().flat_map(|bridge| &mut bridge.ports) {
        let is_echo = matches!(port.attachment, Attachment::Echo(_) | Attachment::LocalEcho(_));
        if is_echo && running.get(&port.name).is_some_and(|&bfd| *bfd != port.bfd) {
            port.bfd.clear();
        }
    }
}

/// Keeps a new echo port out of the report until it is up, or has had time to be. The flows would otherwise take
/// a working gateway for a dead one whenever a node joins or is upgraded.
#[derive(Default)]
pub struct NewEchoes {
    /// The interfaces at the last look. `None` before the first.
    known: Option<BTreeSet<String>>,
    deadlines: BTreeMap<String, Instant>,
}

impl NewEchoes {
    /// The first call must come before any port is added.
    pub fn follow(&mut self, switch: &Switch, tunnels: &Tunnels, now: Instant) {
        let echoes = || switch.interfaces.values().filter(|it| it.bfd.contains_key("bfd_local_src_mac"));
        let present = BTreeSet::from_iter(echoes().map(|it| it.name.clone()));
        let deadline = now + PACKETS_TO_COME_UP * slow_interval(tunnels);
        let new = self.known.iter().flat_map(|known| present.difference(known));
        self.deadlines.extend(new.map(|name| (name.clone(), deadline)));
        for interface in echoes().filter(|it| it.bfd_status.get("forwarding").is_some_and(|it| it == "true"))
        {
            self.deadlines.remove(&interface.name);
        }
        self.deadlines.retain(|_, deadline| now < *deadline);
        self.known = Some(present);
    }

    pub fn withhold(&self, mut report: NodeReport) -> NodeReport {
        for bridge in &mut report.bridges {
            bridge.ports.retain(|port| !self.deadlines.contains_key(&port.name));
        }
        report
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.values().copied().min()
    }
}

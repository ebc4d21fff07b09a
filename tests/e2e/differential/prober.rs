//! Sends packets through the real switches, and compares who hears them with the verdicts.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use deuteron_tests::frame::parse_mac;
use deuteron_tests::{Link as Socket, Mac, json, wait_until};

use super::cloud::*;
use super::deployment::{Deployment, mac, plug};
use super::endpoints::Endpoints;
use super::frames;
use super::model::Verdict;

/// Few enough for the sockets from which the userspace datapath reads.
const BATCH: usize = 64;
/// How long the switches may stay silent while a packet is due.
const LOST_AFTER: Duration = Duration::from_secs(15);
/// From the sender's node, through two gateways, to the receiver's.
const MAX_HOPS: usize = 3;

pub struct Probe {
    pub packet: Packet,
    pub verdict: Verdict,
    pub heard: Vec<(Host, Flow)>,
}

impl Probe {
    pub fn new(packet: Packet, verdict: Verdict) -> Self {
        Self { packet, verdict, heard: Vec::new() }
    }

    pub fn due(&self) -> Vec<(Host, Flow)> {
        self.verdict
            .delivery
            .iter()
            .flat_map(|(hosts, flow)| hosts.iter().map(|&host| (host, *flow)))
            .collect()
    }
}

pub struct Prober {
    pub endpoints: Endpoints,
    /// A port on each node, for markers.
    markers: Vec<(Mac, Socket)>,
    markers_sent: usize,
    router_macs: HashMap<(Option<usize>, IpAddr), Mac>,
    learned: HashSet<(Option<usize>, IpAddr)>,
    /// All of the run's, so that a packet that comes late is still noticed. A tag is an index here.
    pub probes: Vec<Probe>,
}

impl Prober {
    pub fn new(deployment: &Deployment) -> Self {
        let lab = deployment.lab;
        let network = lab.api.create("network", json!({"port_security_enabled": false}));
        let marker = |node| {
            let port = lab.api.port(&network, json!({}));
            plug(lab, &port, node, "marker");
            (parse_mac(port.text("mac_address")), lab.host(node).link("marker"))
        };
        Self {
            endpoints: Endpoints::new(deployment),
            markers: NODES.map(marker).into(),
            markers_sent: 0,
            router_macs: HashMap::new(),
            learned: HashSet::new(),
            probes: Vec::new(),
        }
    }

    /// Catches up with routers that have changed, and guests that have moved.
    pub fn begin_round(&mut self, deployment: &Deployment) {
        self.router_macs = deployment.router_macs();
        self.learned.clear();
        self.endpoints.announce(&deployment.cloud);
        self.pass_markers();
        deployment.settle();
    }

    /// Sends the probes, and describes each one of the run that disagrees with its verdict.
    pub fn check(&mut self, deployment: &Deployment, probes: Vec<Probe>) -> Vec<String> {
        let cloud = &deployment.cloud;
        let mut waiting: Vec<_> = (self.probes.len()..).take(probes.len()).collect();
        self.probes.extend(probes);
        // A router holds only the first packet for a neighbour that it has yet to learn.
        loop {
            let mut asked = HashSet::new();
            let resolves_a_neighbour = |&number: &usize| {
                let verdict = &self.probes[number].verdict;
                let new: Vec<_> = verdict.neighbours.iter().filter(|it| !self.learned.contains(it)).collect();
                let goes =
                    verdict.delivery.is_ok() && !new.is_empty() && !new.iter().any(|it| asked.contains(*it));
                asked.extend(new.into_iter().filter(|_| goes).copied());
                goes
            };
            let (resolving, rest): (Vec<_>, _) = waiting.into_iter().partition(resolves_a_neighbour);
            waiting = rest;
            if resolving.is_empty() {
                break;
            }
            if !self.send(cloud, &resolving) {
                return self.disagreements(&waiting);
            }
            self.learned.extend(asked);
            deployment.settle();
        }
        while !waiting.is_empty() {
            let batch: Vec<_> = waiting.drain(..BATCH.min(waiting.len())).collect();
            if !self.send(cloud, &batch) {
                break;
            }
        }
        self.disagreements(&waiting)
    }

    fn disagreements(&self, unsent: &[usize]) -> Vec<String> {
        let sent = self.probes.iter().enumerate().filter(|(number, _)| !unsent.contains(number));
        let describe = |(number, Probe { packet, verdict, heard }): (usize, &Probe)| {
            let Verdict { delivery, steps, .. } = verdict;
            format!(
                "packet {number}: {packet:?}\n  model:  {delivery:?}\n  by way of {steps:?}\n  switch: {heard:?}"
            )
        };
        sent.filter(|(_, probe)| probe.heard != probe.due()).map(describe).collect()
    }

    /// Returns whether all that was due has come.
    fn send(&mut self, cloud: &Cloud, batch: &[usize]) -> bool {
        for &number in batch {
            let packet = self.probes[number].packet;
            let (from, to) = self.macs(cloud, packet);
            self.endpoints.send(cloud, packet.sender(), &frames::encode(from, to, packet.flow, number));
        }
        self.pass_markers();
        let (mut progress, mut complete) = (Instant::now(), false);
        wait_until("the batch has come or is lost", || {
            if self.listen() {
                progress = Instant::now();
            }
            complete =
                batch.iter().map(|&number| &self.probes[number]).all(|it| it.heard.len() >= it.due().len());
            complete || progress.elapsed() > LOST_AFTER
        });
        complete
    }

    pub fn macs(&self, cloud: &Cloud, Packet { link, flow }: Packet) -> (Mac, Mac) {
        let gateway = |router| self.router_macs[&(None, gateway_address(router, flow.family()))];
        match link {
            Link::GuestToGuest(from, to) => (mac(from), mac(to)),
            Link::GuestToService(from, to) => (mac(from), to),
            Link::GuestToRouter(from) => {
                let network = cloud.ports[from.port].network;
                let address = flow.family().tenant(cloud.networks[network].block, 1);
                (mac(from), self.router_macs[&(Some(network), address)])
            }
            Link::OutsideToGateway(router) => (self.endpoints.outside_mac, gateway(router)),
            Link::OutsideToFloatingIp(index) => {
                let central =
                    cloud.floating_ips[index].filter(|&port| cloud.ports[port].node == COMPUTE_ONLY);
                let own = self.router_macs[&(None, floating_address(index))];
                (
                    self.endpoints.outside_mac,
                    central.and_then(|port| cloud.router_of(port)).map_or(own, gateway),
                )
            }
        }
    }

    /// Follows a batch through every switch and tunnel, once for each hop that a packet can make.
    fn pass_markers(&mut self) {
        for _ in 0..MAX_HOPS {
            self.markers_sent += 1;
            let frame =
                |from: Mac| [&[0xff; 6][..], &from, &[0x88, 0xb5], &self.markers_sent.to_be_bytes()].concat();
            let frames: Vec<_> = self.markers.iter().map(|marker| frame(marker.0)).collect();
            self.markers.iter().zip(&frames).for_each(|((_, socket), frame)| socket.send(frame));
            for (receiver, (_, socket)) in self.markers.iter_mut().enumerate() {
                for (_, frame) in frames.iter().enumerate().filter(|(sender, _)| *sender != receiver) {
                    socket.expect("a marker", |heard| heard.starts_with(frame));
                }
            }
        }
    }

    /// Returns whether any packet has come.
    fn listen(&mut self) -> bool {
        let heard = self.endpoints.take_heard();
        for &(host, flow, number) in &heard {
            self.probes[number].heard.push((host, flow));
            self.probes[number].heard.sort_by_key(|heard| heard.0);
        }
        !heard.is_empty()
    }
}

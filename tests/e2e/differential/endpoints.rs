//! The sockets of the guests and of `outside`. A thread answers ARP and neighbour discovery for the
//! guests at all times, because routers forget a neighbour that stays silent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deuteron_tests::frame::parse_mac;
use deuteron_tests::{Link as Socket, Mac};

use super::cloud::*;
use super::deployment::{Deployment, interface_name, mac};
use super::frames;

const POLL: Duration = Duration::from_millis(20);

struct Endpoint {
    socket: Socket,
    frames_read: usize,
    addresses: BTreeMap<IpAddr, Mac>,
    /// The tag on what it sends. The socket takes the tag off what comes in.
    vlan: Option<u16>,
    /// The physical network is a hub, so `outside` must ignore what is not for its MAC.
    only_for: Option<Mac>,
    heard: Vec<(Flow, usize)>,
}

impl Endpoint {
    fn new(socket: Socket, addresses: BTreeMap<IpAddr, Mac>, only_for: Option<Mac>) -> Self {
        Self { socket, frames_read: 0, addresses, vlan: None, only_for, heard: Vec::new() }
    }

    fn send(&self, frame: &[u8]) {
        let tag = self.vlan.map(|vlan| [[0x81, 0], vlan.to_be_bytes()].concat()).unwrap_or_default();
        self.socket.send(&[&frame[..12], &tag, &frame[12..]].concat());
    }

    fn listen(&mut self) {
        let frames = self.socket.received()[self.frames_read..].to_vec();
        self.frames_read += frames.len();
        for frame in frames.iter().filter(|frame| self.only_for.is_none_or(|mac| frame.starts_with(&mac))) {
            self.heard.extend(frames::decode(frame));
            if let Some(answer) = frames::answer_solicitation(frame, &self.addresses) {
                self.send(&answer);
            }
        }
    }
}

/// A host, and its node unless it is `outside`. A guest that has moved still listens where it was.
type Place = (Host, Option<usize>);

pub struct Endpoints {
    all: Arc<Mutex<BTreeMap<Place, Endpoint>>>,
    pub outside_mac: Mac,
}

impl Endpoints {
    pub fn new(deployment: &Deployment) -> Self {
        let lab = deployment.lab;
        let outside_mac = parse_mac(lab.exec("outside", "cat /sys/class/net/eth0/address").trim());
        let outside = Endpoint::new(lab.outside().eth0(), BTreeMap::new(), Some(outside_mac));
        let all = Arc::new(Mutex::new(BTreeMap::from([((Host::Outside, None), outside)])));
        let shared = Arc::downgrade(&all);
        std::thread::spawn(move || {
            while let Some(all) = shared.upgrade() {
                all.lock().unwrap().values_mut().for_each(Endpoint::listen);
                std::thread::sleep(POLL);
            }
        });
        Self { all, outside_mac }
    }

    /// Opens the sockets of ports that are new to their nodes.
    pub fn follow(&self, Deployment { lab, cloud, .. }: &Deployment) {
        for (port, &Port { node, .. }) in cloud.ports.iter().enumerate() {
            self.all.lock().unwrap().entry((Host::Port(port), Some(node))).or_insert_with(|| {
                let fixed = FAMILIES.map(|family| (cloud.fixed_ip(port, family), mac(Station::own(port))));
                let spare = FAMILIES.map(|family| (cloud.spare_ip(port, family), mac(Station::spare(port))));
                let socket = lab.host(NODES[node]).link(&interface_name(port));
                Endpoint {
                    vlan: cloud.features.iter().find_map(|it| it.vlan_of(port)),
                    ..Endpoint::new(socket, fixed.into_iter().chain(spare).collect(), None)
                }
            });
        }
    }

    /// Tells the learning switches of a VLAN where each MAC is, as a guest does after it has moved.
    pub fn announce(&self, cloud: &Cloud) {
        for port in 0..cloud.ports.len() {
            for station in [Station::own(port), Station::spare(port)] {
                self.send(cloud, Host::Port(port), &frames::announcement(mac(station)));
            }
        }
    }

    pub fn send(&self, cloud: &Cloud, from: Host, frame: &[u8]) {
        let node = if let Host::Port(port) = from { Some(cloud.ports[port].node) } else { None };
        self.all.lock().unwrap()[&(from, node)].send(frame);
    }

    /// The tagged packets that have come since the last call.
    pub fn take_heard(&self) -> Vec<(Host, Flow, usize)> {
        let mut heard = Vec::new();
        for (&(host, _), endpoint) in self.all.lock().unwrap().iter_mut() {
            endpoint.listen();
            heard.extend(endpoint.heard.drain(..).map(|(flow, number)| (host, flow, number)));
        }
        heard
    }
}

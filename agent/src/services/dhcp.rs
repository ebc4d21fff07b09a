//! Answers DHCP, DHCPv6 and router solicitations from the plan, and packets that are too big for a tunnel.

use std::convert::Infallible;
use std::sync::Arc;

use deuteron_packet::frame::Received;
use deuteron_packet::{dhcp4, dhcp6, icmp, router_advertisement};
use deuteron_protocol::LocalPort;
use deuteron_topology::{Mac, service};
use etherparse::icmpv6::TYPE_ROUTER_SOLICITATION;
use etherparse::{EtherType, Ethernet2Header, TransportSlice};
use tokio::task::JoinSet;

use super::callers::Callers;
use super::packet_socket::{Filter, MAX_FRAME, PacketSocket};
use super::quota::Quota;
use crate::state::Shared;

pub const FRAMES: Filter = Filter::Destination(service::CALLER_MACS);
/// So many of a port's requests may wait while its slot is checked.
const WAITING_PER_PORT: usize = 8;
const MACS_BYTES: usize = 12;

pub struct Server {
    socket: PacketSocket,
    callers: Arc<Callers>,
}

impl Server {
    pub fn new(socket: PacketSocket, callers: Arc<Callers>) -> Self {
        Self { socket, callers }
    }

    pub async fn serve(self: Arc<Self>, shared: Arc<Shared>) -> Infallible {
        let (mut buffer, mut waiting) = ([0; MAX_FRAME], JoinSet::new());
        let quota = Quota::new(WAITING_PER_PORT);
        loop {
            let request = self.socket.receive(&mut buffer).await;
            while waiting.try_join_next().is_some() {}
            let Some(&[.., high, low]) = kind_of(request).and(request.first_chunk::<6>()) else { continue };
            let slot = u16::from_be_bytes([high, low]);
            if let Some(port) = self.callers.known(slot) {
                self.answer(slot, &port, request).await;
            } else if let Some(permit) = quota.take(&shared.directory.borrow(), slot) {
                let (this, request) = (self.clone(), request.to_vec());
                waiting.spawn(async move {
                    if let Some(port) = this.callers.identify(slot).await {
                        this.answer(slot, &port, &request).await;
                    }
                    drop(permit);
                });
            }
        }
    }

    async fn answer(&self, slot: u16, port: &LocalPort, request: &[u8]) {
        for frame in answers(port, request).unwrap_or_default() {
            self.send(slot, &frame).await;
        }
    }

    /// Sends a frame to the guest that has the slot, past its security groups.
    pub async fn send(&self, slot: u16, frame: &[u8]) {
        let (macs, rest) = frame.split_at(MACS_BYTES);
        let tag = [EtherType::VLAN_TAGGED_FRAME.0, service::slot_tci(slot)].map(u16::to_be_bytes);
        self.socket.send(&[macs, tag.as_flattened(), rest].concat()).await;
    }
}

enum Request {
    Dhcp4,
    Dhcp6,
    RouterSolicitation,
    TooBig { mtu: u16 },
}

/// A tenant can give its router a MAC that looks like a slot's. Neighbour discovery for it then comes here too.
fn kind_of(frame: &[u8]) -> Option<Request> {
    if let Some(mtu) = service::exceeded_mtu(Mac(*frame.get(6..)?.first_chunk()?)) {
        return Some(Request::TooBig { mtu });
    }
    let Received { source, transport, .. } = Received::parse(frame)?;
    match transport? {
        TransportSlice::Udp(_) => Some(if source.is_ipv4() { Request::Dhcp4 } else { Request::Dhcp6 }),
        TransportSlice::Icmpv6(icmp) if icmp.type_u8() == TYPE_ROUTER_SOLICITATION => {
            Some(Request::RouterSolicitation)
        }
        _ => None,
    }
}

pub(super) fn answers(port: &LocalPort, request: &[u8]) -> Option<Vec<Vec<u8>>> {
    let config = port.dhcp.as_deref();
    Some(match kind_of(request)? {
        Request::Dhcp4 => vec![dhcp4::answer(config?, request)?],
        Request::Dhcp6 => vec![dhcp6::answer(config?, request)?],
        Request::RouterSolicitation => router_advertisement::advertisements(config?).into_values().collect(),
        Request::TooBig { mtu } => {
            vec![icmp::too_big(request.get(Ethernet2Header::LEN..)?, mtu, (service::MAC, port.mac?))?]
        }
    })
}

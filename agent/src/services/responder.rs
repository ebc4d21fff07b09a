//! Exchanges whole frames with guests: finds the port behind each request, and sends it the answers.

use std::convert::Infallible;
use std::sync::Arc;

use deuteron_protocol::LocalPort;
use deuteron_topology::service;
use etherparse::EtherType;
use tokio::task::JoinSet;

use super::callers::Callers;
use super::packet_socket::{Filter, MAX_FRAME, PacketSocket};
use super::quota::Quota;
use super::requests::{answers, slot_of};
use crate::state::Shared;

pub const FRAMES: Filter = Filter { destination: Some(service::CALLER_MACS), ipv6_next_header: None };
/// So many of a port's requests may wait while its slot is checked.
const WAITING_PER_PORT: usize = 8;
const MACS_BYTES: usize = 12;

pub struct Responder {
    socket: PacketSocket,
    callers: Arc<Callers>,
}

impl Responder {
    pub fn new(socket: PacketSocket, callers: Arc<Callers>) -> Self {
        Self { socket, callers }
    }

    pub async fn serve(self: Arc<Self>, shared: Arc<Shared>) -> Infallible {
        let (mut buffer, mut waiting) = ([0; MAX_FRAME], JoinSet::new());
        let quota = Quota::new(WAITING_PER_PORT);
        loop {
            let request = self.socket.receive(&mut buffer).await;
            while waiting.try_join_next().is_some() {}
            let Some(slot) = slot_of(request) else { continue };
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

//! Finds out which port is behind a slot.
//!
//! The plan and the flows reach a node by different ways, and either may be older. So a port is answered only
//! while both give its slot the same identity.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::LocalPort;
use deuteron_topology::service::{self, Identity};
use etherparse::{IpNumber, NetSlice, PacketBuilder, SlicedPacket};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::packet_socket::{Filter, MAX_FRAME, PacketSocket};
use crate::state::Shared;

pub const FRAMES: Filter =
    Filter { destination: QUERY_MAC.first_chunk().copied(), ipv6_next_header: Some(QUERY_PROTOCOL) };
/// A slot that changes hands passes no packet for two seconds, so the switch's word holds for this long.
const VALIDITY: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long a caller waits for the plan and the flows to agree.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Not the link's own MAC, so that the kernel ignores the answers.
const QUERY_MAC: [u8; 6] = [0xfa, 0x16, 0x3f, 0xfe, 0, 0];
const QUERY_PROTOCOL: IpNumber = IpNumber::EXPERIMENTAL_AND_TESTING_0;

pub struct Callers {
    socket: PacketSocket,
    shared: Arc<Shared>,
    /// A query carries its time, counted from this.
    start: Instant,
    /// What the switch last said of each slot, and when it was asked.
    answers: watch::Sender<HashMap<u16, (Identity, Instant)>>,
}

impl Callers {
    pub fn new(socket: PacketSocket, shared: Arc<Shared>) -> Self {
        Self { socket, shared, start: Instant::now(), answers: watch::Sender::default() }
    }

    pub async fn receive_answers(self: Arc<Self>) -> Infallible {
        let mut buffer = [0; MAX_FRAME];
        loop {
            let Some((slot, identity, elapsed)) = read_answer(self.socket.receive(&mut buffer).await) else {
                continue;
            };
            // An answer to an earlier agent's query may still arrive.
            if elapsed <= self.start.elapsed() {
                self.answers
                    .send_modify(|answers| _ = answers.insert(slot, (identity, self.start + elapsed)));
            }
        }
    }

    /// The sender of a packet that has just come, if that is known without asking.
    pub fn known(&self, slot: u16) -> Option<Arc<LocalPort>> {
        self.agreed(slot, |asked| asked.elapsed() < VALIDITY)
    }

    /// The sender of a packet that has just come.
    pub async fn identify(&self, slot: u16) -> Option<Arc<LocalPort>> {
        match self.known(slot) {
            None => self.holder(slot).await,
            known => known,
        }
    }

    /// The port that has the slot now.
    pub async fn holder(&self, slot: u16) -> Option<Arc<LocalPort>> {
        let (since, mut answers) = (Instant::now(), self.answers.subscribe());
        let mut directory = self.shared.directory.subscribe();
        let mut agreement = async || loop {
            if let Some(port) = self.agreed(slot, |asked| asked >= since) {
                return port;
            }
            tokio::select! {
                Ok(()) = answers.changed() => {}
                Ok(()) = directory.changed() => {}
            }
        };
        while since.elapsed() < TIMEOUT {
            self.socket.send(&query(slot, self.start.elapsed())).await;
            if let Ok(port) = timeout(RETRY_INTERVAL, agreement()).await {
                return Some(port);
            }
        }
        None
    }

    fn agreed(&self, slot: u16, is_recent: impl Fn(Instant) -> bool) -> Option<Arc<LocalPort>> {
        let (identity, _) =
            self.answers.borrow().get(&slot).copied().filter(|&(_, asked)| is_recent(asked))?;
        self.shared.directory.borrow().local_ports.get(&slot).filter(|it| it.identity == identity).cloned()
    }
}

fn query(slot: u16, elapsed: Duration) -> Vec<u8> {
    let to = Ipv6Addr::from_bits(service::IDENTITY.network().to_bits() | u128::from(slot));
    let (time, mut frame) = ((elapsed.as_nanos() as u64).to_be_bytes(), Vec::new());
    let headers = PacketBuilder::ethernet2(service::MAC.0, QUERY_MAC).ipv6([0; 16], to.octets(), 1);
    drop(headers.write(&mut frame, QUERY_PROTOCOL, &time));
    frame
}

/// `None` also if no port has the slot.
fn read_answer(frame: &[u8]) -> Option<(u16, Identity, Duration)> {
    // A guest's packet that was too big may have any address, but not this MAC.
    frame.starts_with(&QUERY_MAC).then_some(())?;
    let NetSlice::Ipv6(ip) = SlicedPacket::from_ethernet(frame).ok()?.net? else { return None };
    let (from, to) = (ip.header().source_addr(), ip.header().destination_addr());
    let elapsed = Duration::from_nanos(u64::from_be_bytes(*ip.payload().payload.first_chunk()?));
    (service::IDENTITY.contains(&to) && !from.is_unspecified())
        .then(|| (to.to_bits() as u16, from.into(), elapsed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_packet_cannot_pass_for_the_switchs_answer() {
        let (mut frame, source) = (query(7, Duration::ZERO), 22..38);
        frame[source].fill(1);
        assert_eq!(read_answer(&frame), Some((7, Ipv6Addr::from([1; 16]).into(), Duration::ZERO)));
        frame[..6].copy_from_slice(&service::caller_mac(8).0);
        assert_eq!(read_answer(&frame), None);
    }
}

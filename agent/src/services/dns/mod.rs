//! DNS for guests: the cloud's names from the directory, and all others from the resolvers.

pub(super) mod answer;
mod forward;

use std::convert::Infallible;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::LocalPort;
use deuteron_topology::service;
use hickory_proto::op::{Message, MessageType, ResponseCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::PAUSE_AFTER_ERROR;
use super::callers::Callers;
use super::quota::{Permit, Quota};
use crate::ServiceSettings;
use crate::state::Shared;

/// Fits the smallest IPv6 packet, so that no answer is fragmented.
const MAX_DATAGRAM: u16 = 1232;
const CONNECTIONS_PER_PORT: usize = 8;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
/// So many of a port's queries may wait for the resolvers, or for the check of its slot.
const WAITING_PER_PORT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Udp,
    Tcp,
}

pub struct Resolver {
    settings: Arc<ServiceSettings>,
    shared: Arc<Shared>,
    callers: Arc<Callers>,
    connections: Quota,
    waiting: Quota,
}

impl Resolver {
    pub fn new(settings: Arc<ServiceSettings>, shared: Arc<Shared>, callers: Arc<Callers>) -> Self {
        let (connections, waiting) = (Quota::new(CONNECTIONS_PER_PORT), Quota::new(WAITING_PER_PORT));
        Self { settings, shared, callers, connections, waiting }
    }

    pub async fn serve_udp(self: Arc<Self>, socket: UdpSocket) -> Infallible {
        let (socket, mut tasks) = (Arc::new(socket), JoinSet::new());
        let mut buffer = [0; MAX_DATAGRAM as usize];
        loop {
            let Ok((length, from)) = socket.recv_from(&mut buffer).await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            let Some((slot, request)) = service::caller_slot(from.ip()).zip(parse(&buffer[..length])) else {
                continue;
            };
            // An answer that cannot be sent is asked for again.
            match self.answer_at_once(slot, self.callers.known(slot).as_deref(), &request) {
                ControlFlow::Break(answer) => drop(socket.send_to(&datagram(&request, answer), from).await),
                ControlFlow::Continue(permit) => {
                    let (this, socket) = (self.clone(), socket.clone());
                    tasks.spawn(async move {
                        let answer = this.answer_later(slot, &request, Transport::Udp, permit).await;
                        drop(socket.send_to(&datagram(&request, answer), from).await);
                    });
                }
            }
        }
    }

    pub async fn serve_tcp(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let serve_connection = |stream, _, slot| self.clone().serve_connection(stream, slot);
        super::accept(listener, &self.shared, &self.connections, CONNECTION_LIFETIME, serve_connection).await
    }

    async fn serve_connection(self: Arc<Self>, mut stream: TcpStream, slot: u16) -> io::Result<()> {
        while let Some(request) = parse(&read_frame(&mut stream).await?) {
            let answer = match self.answer_at_once(slot, self.callers.known(slot).as_deref(), &request) {
                ControlFlow::Break(answer) => answer,
                ControlFlow::Continue(permit) => {
                    self.answer_later(slot, &request, Transport::Tcp, permit).await
                }
            };
            write_frame(&mut stream, &answer).await?;
        }
        Ok(())
    }

    /// The answer, or else the right to wait for one.
    fn answer_at_once(
        &self,
        slot: u16,
        port: Option<&LocalPort>,
        request: &Message,
    ) -> ControlFlow<Vec<u8>, Permit> {
        if let Some(answer) = port.and_then(|port| self.local_answer(port, request)) {
            return ControlFlow::Break(answer);
        }
        match self.waiting.take(&self.shared.directory.borrow(), slot) {
            Some(permit) => ControlFlow::Continue(permit),
            None => ControlFlow::Break(encode(&answer::reply(request, ResponseCode::Refused))),
        }
    }

    async fn answer_later(
        &self,
        slot: u16,
        request: &Message,
        transport: Transport,
        _permit: Permit,
    ) -> Vec<u8> {
        let answer = match self.callers.identify(slot).await.map(|port| self.local_answer(&port, request)) {
            Some(None) => forward::ask(&self.settings.resolvers, request, transport).await,
            answer => answer.flatten(),
        };
        answer.unwrap_or_else(|| encode(&answer::reply(request, ResponseCode::ServFail)))
    }

    /// `None` leaves the query to the resolvers.
    fn local_answer(&self, port: &LocalPort, request: &Message) -> Option<Vec<u8>> {
        let refusal =
            || self.settings.resolvers.is_empty().then(|| answer::reply(request, ResponseCode::Refused));
        answer::answer(&self.shared.directory.borrow(), port, request).or_else(refusal).as_ref().map(encode)
    }
}

pub(super) fn parse(bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|message| message.metadata.message_type == MessageType::Query)
}

pub(super) fn encode(message: &Message) -> Vec<u8> {
    message.to_vec().unwrap_or_default()
}

/// An answer that is too long is replaced by a truncated one, so that the guest retries over TCP.
pub(super) fn datagram(request: &Message, answer: Vec<u8>) -> Vec<u8> {
    if answer.len() <= request.max_payload().min(MAX_DATAGRAM).into() {
        return answer;
    }
    let mut truncated = answer::reply(request, ResponseCode::NoError);
    truncated.metadata.truncation = true;
    encode(&truncated)
}

async fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_frame(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

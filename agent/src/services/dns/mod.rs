//! DNS for guests: the cloud's names from the directory, and all others from the resolvers.

pub(super) mod answer;
mod forward;

use std::convert::Infallible;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use deuteron_topology::service;
use hickory_proto::op::{Message, MessageType, ResponseCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::PAUSE_AFTER_ERROR;
use super::quota::{Permit, Quota};
use crate::ServiceSettings;
use crate::state::Shared;

/// Fits the smallest IPv6 packet, so that no answer is fragmented.
const MAX_DATAGRAM: u16 = 1232;
const CONNECTIONS_PER_PORT: usize = 8;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const FORWARDS_PER_PORT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Udp,
    Tcp,
}

pub struct Resolver {
    settings: Arc<ServiceSettings>,
    shared: Arc<Shared>,
    connections: Quota,
    forwards: Quota,
}

impl Resolver {
    pub fn new(settings: Arc<ServiceSettings>, shared: Arc<Shared>) -> Self {
        let (connections, forwards) = (Quota::new(CONNECTIONS_PER_PORT), Quota::new(FORWARDS_PER_PORT));
        Self { settings, shared, connections, forwards }
    }

    pub async fn serve_udp(self: Arc<Self>, socket: UdpSocket) -> Infallible {
        let (socket, mut forwards) = (Arc::new(socket), JoinSet::new());
        let mut buffer = [0; MAX_DATAGRAM as usize];
        loop {
            let Ok((length, from)) = socket.recv_from(&mut buffer).await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            while forwards.try_join_next().is_some() {}
            let Some((slot, request)) = service::caller_slot(from.ip()).zip(parse(&buffer[..length])) else {
                continue;
            };
            // An answer that cannot be sent is asked for again.
            match self.answer_at_once(slot, &request) {
                ControlFlow::Break(answer) => drop(socket.send_to(&datagram(&request, answer), from).await),
                ControlFlow::Continue(permit) => {
                    let (this, socket) = (self.clone(), socket.clone());
                    forwards.spawn(async move {
                        let answer = this.forward(&request, Transport::Udp, permit).await;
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
            let answer = match self.answer_at_once(slot, &request) {
                ControlFlow::Break(answer) => answer,
                ControlFlow::Continue(permit) => self.forward(&request, Transport::Tcp, permit).await,
            };
            write_frame(&mut stream, &answer).await?;
        }
        Ok(())
    }

    /// The answer, or else the right to ask the resolvers.
    fn answer_at_once(&self, slot: u16, request: &Message) -> ControlFlow<Vec<u8>, Permit> {
        let directory = self.shared.directory.borrow();
        if let Some(answer) = answer::answer(&directory, slot, request) {
            return ControlFlow::Break(encode(&answer));
        }
        match self.forwards.take(&directory, slot).filter(|_| !self.settings.resolvers.is_empty()) {
            Some(permit) => ControlFlow::Continue(permit),
            None => ControlFlow::Break(encode(&answer::reply(request, ResponseCode::Refused))),
        }
    }

    async fn forward(&self, request: &Message, transport: Transport, _permit: Permit) -> Vec<u8> {
        let answer = forward::ask(&self.settings.resolvers, request, transport).await;
        answer.unwrap_or_else(|| encode(&answer::reply(request, ResponseCode::ServFail)))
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

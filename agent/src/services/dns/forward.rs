//! Asks the operator's resolvers, by the transport that the guest chose.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::{MAX_DATAGRAM, Transport, read_frame, write_frame};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_RECEIVED: usize = 4096;

/// The first answer of any resolver, byte for byte but for its id.
pub async fn ask(resolvers: &[SocketAddr], request: &Message, transport: Transport) -> Option<Vec<u8>> {
    // Only the question and its flags go on, under an id that the guest cannot know.
    let mut question = Message::query();
    question.metadata.recursion_desired = request.metadata.recursion_desired;
    question.metadata.checking_disabled = request.metadata.checking_disabled;
    question.metadata.authentic_data = request.metadata.authentic_data;
    question.queries.clone_from(&request.queries);
    if let Some(edns) = &request.edns {
        let ours = question.edns.insert(Default::default());
        ours.set_max_payload(edns.max_payload().min(MAX_DATAGRAM)).set_dnssec_ok(edns.flags().dnssec_ok);
    }
    let bytes = question.to_vec().ok()?;
    for &resolver in resolvers {
        if let Ok(Ok(mut answer)) = timeout(TIMEOUT, exchange(resolver, &bytes, transport)).await
            && Message::from_vec(&answer).is_ok_and(|answer| answers(&answer, &question))
        {
            answer[..2].copy_from_slice(&request.metadata.id.to_be_bytes());
            return Some(answer);
        }
    }
    None
}

fn answers(answer: &Message, question: &Message) -> bool {
    answer.metadata.message_type == MessageType::Response
        && answer.metadata.id == question.metadata.id
        && answer.queries == question.queries
}

async fn exchange(resolver: SocketAddr, question: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(resolver).await?;
        write_frame(&mut stream, question).await?;
        return read_frame(&mut stream).await;
    }
    let any: IpAddr =
        if resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(resolver).await?;
    socket.send(question).await?;
    let mut answer = Vec::with_capacity(MAX_RECEIVED);
    socket.recv_buf(&mut answer).await?;
    Ok(answer)
}

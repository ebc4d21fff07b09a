//! One OpenFlow connection: framing, echoes, and matching replies to requests.

use std::convert::Infallible;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use deuteron_openflow::{EncodedFlow, ErrorCode, FlowKey, Hello, Message, MultipartReply, MultipartRequest};
use deuteron_protocol::DatapathId;
use deuteron_topology::FastMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::SessionError;

const ECHO_AFTER: Duration = Duration::from_secs(10);
/// A busy switch may stall for a minute. One that restarts replaces its old session at once anyway.
const MAX_SILENT_ECHOES: u32 = 9;
/// Writes that may wait for the socket. Past that, requests wait and packet-outs are dropped.
const WRITE_QUEUE: usize = 64;
const WRITE_CHUNK: usize = 16 * 1024;
/// Each part is at most 64 KiB, so a dump is at most 1 GiB.
const MAX_REPLY_PARTS: usize = 16_384;
/// The id of messages that expect no reply.
const NO_XID: u32 = 0;

/// The ids of bundles. A switch throws a bundle away when another is opened under its id.
pub enum Bundle {
    Change = 1,
    Staged,
    Flushes,
}

/// What the bundle [`Bundle::Staged`] holds: for each match, the flow that it adds, or `None` if it removes one.
pub type Staged = FastMap<FlowKey, Option<EncodedFlow>>;

/// Sends messages that may be lost.
#[derive(Clone)]
pub struct MessageSender(mpsc::Sender<Bytes>);

impl MessageSender {
    /// Returns whether the queue had room.
    pub fn send(&self, messages: &[Message]) -> bool {
        let mut bytes = BytesMut::new();
        for message in messages {
            if let Err(error) = message.encode(NO_XID, &mut bytes) {
                tracing::debug!(%error, "a message to a switch cannot be encoded");
            }
        }
        self.0.try_send(bytes.freeze()).is_ok()
    }
}

/// The requesting side of a connection. One exchange runs at a time.
pub struct Connection {
    outgoing: MessageSender,
    replies: mpsc::Receiver<(u32, Message)>,
    unsent: BytesMut,
    last_xid: u32,
    /// Errors that came in while waiting for something else.
    errors: Vec<(u32, ErrorCode)>,
    pub(super) staged: Staged,
}

/// The side that does the I/O.
pub struct Transport {
    outgoing: MessageSender,
    writes: mpsc::Receiver<Bytes>,
    replies: mpsc::Sender<(u32, Message)>,
}

pub fn open() -> (Connection, Transport) {
    let (outgoing, writes) = mpsc::channel(WRITE_QUEUE);
    let (reply_sender, replies) = mpsc::channel(16);
    let outgoing = MessageSender(outgoing);
    let connection = Connection {
        outgoing: outgoing.clone(),
        replies,
        unsent: BytesMut::new(),
        last_xid: NO_XID,
        errors: Vec::new(),
        staged: Staged::default(),
    };
    (connection, Transport { outgoing, writes, replies: reply_sender })
}

impl Transport {
    /// `intercept` sees each message first, and gives back those that it does not want.
    pub async fn run(
        mut self,
        stream: impl AsyncRead + AsyncWrite,
        intercept: impl FnMut(Message) -> Option<Message>,
    ) -> Result<Infallible, SessionError> {
        let (reader, writer) = tokio::io::split(stream);
        tokio::select! {
            ended = read(reader, &self.outgoing, &self.replies, intercept) => ended,
            ended = write(writer, &mut self.writes) => ended,
        }
    }
}

async fn read(
    mut reader: impl AsyncRead + Unpin,
    outgoing: &MessageSender,
    replies: &mpsc::Sender<(u32, Message)>,
    mut intercept: impl FnMut(Message) -> Option<Message>,
) -> Result<Infallible, SessionError> {
    let (mut input, mut silent_echoes) = (BytesMut::new(), 0);
    loop {
        while let Some((xid, message)) = Message::decode(&mut input)? {
            match intercept(message) {
                Some(Message::EchoRequest(data)) => {
                    let mut bytes = BytesMut::new();
                    Message::EchoReply(data).encode(xid, &mut bytes)?;
                    // A full queue is already giving the switch something to read.
                    drop(outgoing.0.try_send(bytes.freeze()));
                }
                Some(Message::EchoReply(_)) | None => {}
                Some(reply) => replies.send((xid, reply)).await.map_err(|_| SessionError::Closed)?,
            }
        }
        if input.is_empty() {
            // A dump has made it large, and a cloud has thousands.
            input = BytesMut::new();
        }
        input.reserve(4 * 1024);
        match timeout(ECHO_AFTER, reader.read_buf(&mut input)).await {
            Ok(Ok(0)) => return Err(SessionError::Closed),
            Ok(read) => silent_echoes = read.map(|_| 0)?,
            Err(_) if silent_echoes == MAX_SILENT_ECHOES => return Err(SessionError::Silent),
            Err(_) => {
                silent_echoes += 1;
                outgoing.send(&[Message::EchoRequest(Bytes::new())]);
            }
        }
    }
}

async fn write(
    mut writer: impl AsyncWrite + Unpin,
    writes: &mut mpsc::Receiver<Bytes>,
) -> Result<Infallible, SessionError> {
    loop {
        writer.write_all(&writes.recv().await.ok_or(SessionError::Closed)?).await?;
        // TLS holds back what the socket did not take at once.
        writer.flush().await?;
    }
}

impl Connection {
    pub fn outgoing(&self) -> MessageSender {
        self.outgoing.clone()
    }

    pub async fn handshake(&mut self) -> Result<DatapathId, SessionError> {
        self.outgoing.send(&[Message::Hello(Hello::OPENFLOW_13)]);
        if !matches!(self.receive().await?, (_, Message::Hello(hello)) if hello.speaks_openflow_13()) {
            return Err(SessionError::Protocol("the peer does not speak OpenFlow 1.3"));
        }
        match self.call(&Message::FeaturesRequest).await? {
            Message::FeaturesReply(features) => Ok(DatapathId(features.datapath_id)),
            _ => Err(SessionError::Protocol("the switch did not say its datapath id")),
        }
    }

    /// Starts an exchange, and forgets the errors of the last.
    pub fn begin(&mut self) {
        self.errors.clear();
        // Far from the end, so that the ids of one exchange always count upwards.
        if self.last_xid > u32::MAX / 2 {
            self.last_xid = NO_XID;
        }
    }

    pub fn next_xid(&self) -> u32 {
        self.last_xid + 1
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn take_errors(&mut self) -> Vec<(u32, ErrorCode)> {
        std::mem::take(&mut self.errors)
    }

    pub fn set_errors(&mut self, errors: Vec<(u32, ErrorCode)>) {
        self.errors = errors;
    }

    /// Queues the message that `put` writes under the id that it is given.
    pub async fn put(
        &mut self,
        put: impl FnOnce(u32, &mut BytesMut) -> Result<(), deuteron_openflow::EncodeError>,
    ) -> Result<u32, SessionError> {
        self.last_xid += 1;
        put(self.last_xid, &mut self.unsent)?;
        if self.unsent.len() >= WRITE_CHUNK {
            self.flush().await?;
            self.unsent.reserve(WRITE_CHUNK + WRITE_CHUNK / 8);
        }
        Ok(self.last_xid)
    }

    pub async fn send(&mut self, message: &Message) -> Result<u32, SessionError> {
        self.put(|xid, out| message.encode(xid, out)).await
    }

    pub async fn call(&mut self, message: &Message) -> Result<Message, SessionError> {
        let xid = self.send(message).await?;
        self.flush().await?;
        self.reply_to(xid).await
    }

    pub async fn dump(&mut self, request: MultipartRequest) -> Result<Vec<MultipartReply>, SessionError> {
        self.begin();
        let mut reply = self.call(&Message::MultipartRequest(request)).await?;
        let mut parts = Vec::new();
        while parts.len() < MAX_REPLY_PARTS {
            let Message::MultipartReply { more, body } = reply else { break };
            parts.push(body);
            if !more {
                return Ok(parts);
            }
            reply = self.reply_to(self.last_xid).await?;
        }
        Err(SessionError::Protocol("a dump is malformed or too long"))
    }

    /// The next message that is neither an echo nor intercepted. Safe to cancel.
    pub async fn receive(&mut self) -> Result<(u32, Message), SessionError> {
        let (xid, message) = self.replies.recv().await.ok_or(SessionError::Closed)?;
        // The switch would open that bundle anew for the next flow, and commit only what came later.
        if matches!(&message, Message::Error(error) if error.code == ErrorCode::BUNDLE_TIMEOUT) {
            self.staged = Staged::default();
        }
        Ok((xid, message))
    }

    async fn reply_to(&mut self, wanted: u32) -> Result<Message, SessionError> {
        loop {
            match self.receive().await? {
                (xid, Message::Error(error)) if xid == wanted => {
                    return Err(SessionError::Refused(error.code));
                }
                (xid, reply) if xid == wanted => return Ok(reply),
                (xid, other) => self.note(xid, other),
            }
        }
    }

    /// Keeps reading while the queue is full: a switch stops reading when its own errors are not read.
    async fn flush(&mut self) -> Result<(), SessionError> {
        let (outgoing, bytes) = (self.outgoing(), std::mem::take(&mut self.unsent).freeze());
        loop {
            tokio::select! {
                place = outgoing.0.reserve() => return place.map(|place| place.send(bytes)).map_err(|_| SessionError::Closed),
                received = self.receive() => received.map(|(xid, message)| self.note(xid, message))?,
            }
        }
    }

    pub fn note(&mut self, xid: u32, message: Message) {
        match message {
            // Errors come in order, one to a message, so this list is no longer than what was sent.
            Message::Error(error) if xid != NO_XID && self.errors.len() < 2 * self.last_xid as usize => {
                self.errors.push((xid, error.code));
            }
            message => tracing::debug!(?message, "a switch sent something that was not asked for"),
        }
    }
}

#[tokio::test]
async fn nothing_is_staged_once_the_switch_has_timed_the_bundle_out() {
    use deuteron_openflow::{Flow, Match, SwitchError};

    let (mut connection, transport) = open();
    connection.staged.insert(Flow::new(0, 1, Match::default()).encode().unwrap().key(), None);
    for (code, name, left) in
        [(ErrorCode::TABLE_FULL, "OFPFMFC_TABLE_FULL", 1), (ErrorCode::BUNDLE_TIMEOUT, "OFPBFC_TIMEOUT", 0)]
    {
        assert_eq!(code.to_string(), name);
        assert!(
            transport.replies.try_send((7, Message::Error(SwitchError { code, data: Bytes::new() }))).is_ok()
        );
        assert!(connection.receive().await.is_ok());
        assert_eq!(connection.staged.len(), left);
    }
}

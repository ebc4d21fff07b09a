//! Translates between jsonrpsee's JSON-RPC 2.0 and the JSON-RPC 1.0 of OVSDB.
//!
//! Only replies reach jsonrpsee. Echoes are answered here, and updates go to a channel that
//! makes the server wait, since jsonrpsee drops the notifications of a slow reader.

use std::io;
use std::sync::Arc;

use jsonrpsee::core::client::{ReceivedMessage, TransportReceiverT, TransportSenderT};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use crate::Limits;
use crate::endpoint::{Reader, Writer};
use crate::framing::Framer;
use crate::schema::TableUpdates;

/// jsonrpsee numbers its requests, so a string is the id of none of them.
const PROBE_ID: &str = r#""probe""#;

#[derive(Clone)]
pub struct Sender {
    writer: Arc<Mutex<Writer>>,
    limits: Limits,
}

pub struct Receiver {
    reader: Reader,
    chunk: Vec<u8>,
    framer: Framer,
    sender: Sender,
    updates: mpsc::Sender<TableUpdates>,
}

#[derive(Serialize, Deserialize)]
struct Request<'a> {
    id: u64,
    method: &'a str,
    #[serde(borrow)]
    params: &'a RawValue,
}

#[derive(Deserialize)]
struct Incoming {
    id: Option<Box<RawValue>>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

pub fn over(
    (reader, writer): (Reader, Writer),
    limits: Limits,
    updates: mpsc::Sender<TableUpdates>,
) -> (Sender, Receiver) {
    let sender = Sender { writer: Arc::new(Mutex::new(writer)), limits };
    (sender.clone(), Receiver { reader, chunk: vec![0; 1 << 16], framer: Framer::default(), sender, updates })
}

impl Sender {
    async fn write(&self, message: &str) -> io::Result<()> {
        let write = async { self.writer.lock().await.write_all(message.as_bytes()).await };
        timeout(self.limits.request_timeout, write).await?
    }
}

impl TransportSenderT for Sender {
    type Error = io::Error;

    async fn send(&mut self, message: String) -> io::Result<()> {
        // The server hangs up on a `jsonrpc` member, which `Request` lacks.
        self.write(&serde_json::to_string(&serde_json::from_str::<Request>(&message)?)?).await
    }
}

impl Receiver {
    async fn next_message(&mut self) -> io::Result<Incoming> {
        let Limits { max_message_bytes, probe_interval, request_timeout } = self.sender.limits;
        let mut probed = false;
        loop {
            if let Some(message) = self.framer.pop(max_message_bytes)? {
                return Ok(serde_json::from_slice(message)?);
            }
            let limit = if probed { request_timeout } else { probe_interval };
            match timeout(limit, self.reader.read(&mut self.chunk)).await {
                Ok(Ok(0)) => return Err(io::Error::other("the server closed the connection")),
                Ok(count) => {
                    self.framer.push(&self.chunk[..count?]);
                    probed = false;
                }
                Err(_) if probed => return Err(io::Error::other("the server did not answer an echo")),
                Err(_) => {
                    self.sender.write(&format!(r#"{{"id":{PROBE_ID},"method":"echo","params":[]}}"#)).await?;
                    probed = true;
                }
            }
        }
    }
}

impl TransportReceiverT for Receiver {
    type Error = io::Error;

    async fn receive(&mut self) -> io::Result<ReceivedMessage> {
        loop {
            let message = self.next_message().await?;
            let (id, params) = (text(&message.id), text(&message.params));
            match message.method.as_deref() {
                Some("echo") => {
                    self.sender.write(&format!(r#"{{"id":{id},"result":{params},"error":null}}"#)).await?;
                }
                Some("update2") => {
                    let (_monitor, updates): (IgnoredAny, TableUpdates) = serde_json::from_str(params)?;
                    self.updates.send(updates).await.map_err(io::Error::other)?;
                }
                Some(method) => tracing::debug!(method, "ignoring a message from the OVSDB server"),
                None if id == PROBE_ID => {}
                None => {
                    let outcome = match &message.error {
                        Some(error) => format!(r#""error":{{"code":0,"message":"","data":{error}}}"#),
                        None => format!(r#""result":{}"#, text(&message.result)),
                    };
                    return Ok(ReceivedMessage::Text(format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#)));
                }
            }
        }
    }
}

fn text(member: &Option<Box<RawValue>>) -> &str {
    member.as_deref().map_or("null", RawValue::get)
}

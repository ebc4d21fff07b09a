//! A connection to charon's control socket.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::message::{Message, put_name, take_name};
use crate::appliances::TIMEOUT;

const REQUEST: u8 = 0;
const RESPONSE: u8 = 1;
const REGISTER: u8 = 3;
const CONFIRM: u8 = 5;
const EVENT: u8 = 7;
/// charon's own limit.
const MAX_PACKET_BYTES: u32 = 512 << 10;
const MAX_EVENTS: usize = 10_000;

pub struct Vici(pub UnixStream);

impl Vici {
    /// Fails with charon's reason if that refuses.
    pub async fn call(&mut self, command: &str, request: &Message) -> Result<Message> {
        let (response, _) = self.exchange(REQUEST, command, request).await?;
        ensure!(response.value("success") != "no", "{}", response.value("errmsg"));
        Ok(response)
    }

    /// For a command that answers with a stream of this event.
    pub async fn list(&mut self, command: &str, event: &str) -> Result<Vec<Message>> {
        self.exchange(REGISTER, event, &Message::new()).await?;
        Ok(self.exchange(REQUEST, command, &Message::new()).await?.1)
    }

    async fn exchange(&mut self, kind: u8, name: &str, request: &Message) -> Result<(Message, Vec<Message>)> {
        let mut packet = Vec::new();
        let length = put_name(&mut packet, kind, name).and_then(|()| request.encode(&mut packet));
        let length = length.and_then(|()| u32::try_from(packet.len()).ok());
        let length = length.filter(|&length| length <= MAX_PACKET_BYTES).context("it is too long")?;
        let exchange = async {
            self.0.write_u32(length).await?;
            self.0.write_all(&packet).await?;
            let mut events = Vec::new();
            loop {
                match self.receive().await? {
                    (RESPONSE | CONFIRM, response) => return Ok((response, events)),
                    (EVENT, event) if events.len() < MAX_EVENTS => events.push(event),
                    (EVENT, _) => {}
                    _ => bail!("it does not know {name}"),
                }
            }
        };
        timeout(TIMEOUT, exchange).await?
    }

    async fn receive(&mut self) -> Result<(u8, Message)> {
        let length = self.0.read_u32().await?;
        ensure!(length <= MAX_PACKET_BYTES, "its answer is too long");
        let mut packet = vec![0; length.try_into()?];
        self.0.read_exact(&mut packet).await?;
        let decode = || {
            let (&kind, mut rest) = packet.split_first()?;
            if kind == EVENT {
                take_name(&mut rest)?;
            }
            Some((kind, Message::decode(rest)?))
        };
        decode().context("its answer cannot be read")
    }
}

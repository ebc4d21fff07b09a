//! An agent: it reports its node, and gives it the tunnel ports that the plan asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use deuteron_protocol::{AgentMessage, Attachment, Peer, ServerMessage};
use deuteron_tls::SERVER_NAME;
use deuteron_topology::LogPosition;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::{Node, add_peers, identity};

const HEARTBEAT: Duration = Duration::from_secs(30);

/// Of what a server says, the parts that lead to a report.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Heard {
    Plan { peers: BTreeSet<Peer> },
    Names(IgnoredAny),
    Services(IgnoredAny),
    Mark(LogPosition),
    Refused { reason: String },
}

pub async fn run(node: Arc<Node>) -> Result<()> {
    let stream = identity::connect(node.server, node.tls.connector()?.for_agent()).await?;
    let url = format!("ws://{SERVER_NAME}/deuteron/v1/agent");
    let config = WebSocketConfig::default().read_buffer_size(16 << 10);
    let (mut socket, _) = tokio_tungstenite::client_async_with_config(url, stream, Some(config)).await?;
    let mut state = node.state.subscribe();
    state.mark_changed();
    node.told.lock().unwrap().clear();
    let mut heartbeats = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
    loop {
        let message = tokio::select! {
            _ = state.changed() => AgentMessage::Report(state.borrow_and_update().clone()),
            _ = heartbeats.tick() => AgentMessage::Heartbeat,
            message = socket.next() => {
                if let Message::Text(text) = message.context("the server hung up")?? {
                    hear(&node, serde_json::from_str(&text)?)?;
                    node.told.lock().unwrap().push(text.as_str().into());
                }
                continue;
            }
        };
        socket.send(Message::text(serde_json::to_string(&message)?)).await?;
    }
}

pub fn knows_its_guests(node: &Node) -> bool {
    let mut callers = BTreeMap::new();
    for text in node.told.lock().unwrap().iter() {
        if let ServerMessage::Services(update) = serde_json::from_str(text).unwrap() {
            callers.extend(update.local_ports);
        }
    }
    let known = callers.into_values().flatten().map(|caller| Attachment::Guest(caller.port));
    let plugged = node.state.borrow().bridges[0].ports.clone().into_iter().map(|port| port.attachment);
    let guests = plugged.filter(|attachment| matches!(attachment, Attachment::Guest(_)));
    BTreeSet::from_iter(known) == BTreeSet::from_iter(guests)
}

fn hear(node: &Node, heard: Heard) -> Result<()> {
    match heard {
        Heard::Plan { peers } => _ = node.state.send_if_modified(|state| add_peers(state, peers)),
        // Kept for the next connection.
        Heard::Mark(mark) => {
            node.state.send_if_modified(|state| {
                state.log_position = Some(mark);
                false
            });
        }
        Heard::Names(_) | Heard::Services(_) => {}
        Heard::Refused { reason } => bail!("the server refused it: {reason}"),
    }
    Ok(())
}

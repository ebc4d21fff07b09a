//! Captures the frames of guests' interfaces for one server, at a pace that leaves the agent its other work.

mod bpf;
mod socket;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::capture::{Batch, Capture, End, MAX_CAPTURES};
use deuteron_protocol::{AgentMessage, Attachment, NodeReport};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::state::Reports;
use socket::CaptureSocket;

/// These allow 2.5 MiB a second. The socket's buffer takes bursts, and the kernel counts what does not fit.
const PAUSE: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 128 << 10;
/// What a frame costs besides its bytes.
const FRAME_OVERHEAD: usize = 64;

/// The captures of one connection. They end with it.
pub struct Captures {
    /// One that has ended stays until the server no longer wants it, so that it does not start again.
    tasks: HashMap<Uuid, Task>,
    sender: mpsc::Sender<AgentMessage>,
    receiver: mpsc::Receiver<AgentMessage>,
    reports: Reports,
}

struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Captures {
    pub fn new(reports: Reports) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { tasks: HashMap::new(), sender, receiver, reports }
    }

    pub fn set(&mut self, wanted: Vec<Capture>) {
        self.tasks.retain(|id, _| wanted.iter().any(|capture| capture.id == *id));
        for capture in wanted.into_iter().take(MAX_CAPTURES) {
            let (reports, sender) = (self.reports.clone(), self.sender.clone());
            self.tasks.entry(capture.id).or_insert_with(|| Task(tokio::spawn(run(capture, reports, sender))));
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<AgentMessage> {
        self.receiver.recv().await
    }
}

async fn run(capture: Capture, reports: Reports, sender: mpsc::Sender<AgentMessage>) {
    let send = async |batch| drop(sender.send(AgentMessage::Captured { id: capture.id, batch }).await);
    let mut reader = match Reader::open(&capture, reports) {
        Ok(Some(reader)) => reader,
        Ok(None) => return send(Batch::last(End::Unplugged)).await,
        Err(error) => return send(Batch::last(End::Failed(format!("{error:#}")))).await,
    };
    send(Batch::default()).await;
    loop {
        sleep(PAUSE).await;
        let batch = reader.read().unwrap_or_else(|error| Batch::last(End::Failed(format!("{error:#}"))));
        let is_last = batch.end.is_some();
        if batch != Batch::default() {
            send(batch).await;
        }
        if is_last {
            return;
        }
    }
}

struct Reader<'a> {
    capture: &'a Capture,
    reports: Reports,
    interface: String,
    socket: CaptureSocket,
    started: Instant,
    /// How many more frames are wanted.
    left: u64,
    is_closed: bool,
}

impl<'a> Reader<'a> {
    fn open(capture: &'a Capture, mut reports: Reports) -> Result<Option<Self>> {
        let report = reports.borrow_and_update().clone();
        let Some(interface) = report.as_deref().and_then(|report| interface_of(capture, report)) else {
            return Ok(None);
        };
        let (socket, left) = (CaptureSocket::open(interface, capture)?, capture.count.unwrap_or(u64::MAX));
        let (interface, started) = (interface.to_owned(), Instant::now());
        Ok(Some(Self { capture, reports, interface, socket, started, left, is_closed: false }))
    }

    fn read(&mut self) -> Result<Batch> {
        // The device may have been given to another port.
        if self.reports.has_changed().unwrap_or(false) {
            let report = self.reports.borrow_and_update().clone();
            if report.as_deref().and_then(|report| interface_of(self.capture, report))
                != Some(&self.interface)
            {
                return Ok(Batch::last(End::Unplugged));
            }
        }
        if !self.is_closed && self.started.elapsed() >= self.capture.duration {
            self.socket.close()?;
            self.is_closed = true;
        }
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < BATCH_BYTES && self.left > 0 {
            let Some(frame) = self.socket.receive()? else {
                batch.end = self.is_closed.then_some(End::Finished);
                break;
            };
            bytes += frame.bytes.len() + FRAME_OVERHEAD;
            self.left -= 1;
            batch.frames.push(frame);
        }
        batch.end = batch.end.or((self.left == 0).then_some(End::Finished));
        batch.missed = self.socket.take_missed()?;
        Ok(batch)
    }
}

fn interface_of<'a>(capture: &Capture, report: &'a NodeReport) -> Option<&'a str> {
    let mut ports = report.bridges.iter().flat_map(|bridge| &bridge.ports);
    Some(&ports.find(|port| port.attachment == Attachment::Guest(capture.source.interface))?.name)
}

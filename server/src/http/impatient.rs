//! A socket that gives up on a client who is slow with a request's head, or takes none of an answer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::admission::Ticket;
use super::idle::{Connection, LARGE_REQUEST};

const HEAD: u8 = 0;
const BUSY: u8 = 1;
const IDLE: u8 = 2;

/// Whether a head is under way, a request is being served, or neither. A new connection owes a head.
#[derive(Clone, Default)]
pub(super) struct Phase(Arc<AtomicU8>);

impl Phase {
    pub fn begin_request(&self) {
        self.0.store(BUSY, Ordering::Relaxed);
    }

    /// What follows an upgrade is no head.
    pub fn end_request(&self, is_upgrade: bool) {
        self.0.store(if is_upgrade { BUSY } else { IDLE }, Ordering::Relaxed);
    }
}

pub(super) struct Impatient {
    stream: TcpStream,
    patience: Duration,
    phase: Phase,
    head_due: Pin<Box<Sleep>>,
    write_due: Option<Pin<Box<Sleep>>>,
    /// Until it has been told of a large request.
    connection: Option<Connection>,
    /// Since the current request began.
    bytes_read: usize,
    /// Here, since a WebSocket outlives the task of its connection.
    _ticket: Ticket,
}

impl Impatient {
    pub fn new(stream: TcpStream, patience: Duration, ticket: Ticket, connection: Connection) -> Self {
        let (phase, head_due) = (Phase::default(), Box::pin(sleep(patience)));
        Self {
            stream,
            patience,
            phase,
            head_due,
            write_due: None,
            connection: Some(connection),
            bytes_read: 0,
            _ticket: ticket,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase.clone()
    }
}

fn late<T>(reason: &str) -> Poll<io::Result<T>> {
    Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, reason)))
}

impl AsyncRead for Impatient {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        match self.phase.0.load(Ordering::Relaxed) {
            IDLE if read.is_ready() => {
                self.phase.0.store(HEAD, Ordering::Relaxed);
                self.bytes_read = 0;
                let due = Instant::now() + self.patience;
                self.head_due.as_mut().reset(due);
            }
            HEAD if read.is_pending() => {
                ready!(self.head_due.as_mut().poll(cx));
                return late("the head of a request came too slowly");
            }
            _ => {}
        }
        self.bytes_read = self.bytes_read.saturating_add(buffer.filled().len() - filled);
        if self.bytes_read > LARGE_REQUEST
            && let Some(connection) = self.connection.take()
        {
            connection.note_large_request();
        }
        read
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        if written.is_ready() {
            self.write_due = None;
            return written;
        }
        let patience = self.patience;
        ready!(self.write_due.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx));
        late("the client takes none of its answer")
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

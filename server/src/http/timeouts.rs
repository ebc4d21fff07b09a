//! A socket that times out if the client sends a request's head too slowly, or stops reading the response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::admission::ConnectionPermit;
use super::idle::{Connection, LARGE_REQUEST};

const HEAD: u8 = 0;
const BUSY: u8 = 1;
const IDLE: u8 = 2;

/// Whether the connection is reading a request's head, serving a request, or idle. It starts in the first
/// state.
#[derive(Clone, Default)]
pub(super) struct Phase(Arc<AtomicU8>);

impl Phase {
    pub fn begin_request(&self) {
        self.0.store(BUSY, Ordering::Relaxed);
    }

    /// An upgraded connection stays busy, because it carries no more requests.
    pub fn end_request(&self, is_upgrade: bool) {
        self.0.store(if is_upgrade { BUSY } else { IDLE }, Ordering::Relaxed);
    }
}

pub(super) struct TimeoutStream {
    stream: TcpStream,
    timeout: Duration,
    phase: Phase,
    head_deadline: Pin<Box<Sleep>>,
    write_deadline: Option<Pin<Box<Sleep>>>,
    /// Taken when the connection is marked as having read a large request.
    connection: Option<Connection>,
    /// Since the current request began.
    bytes_read: usize,
    /// Held by the socket, because a WebSocket outlives the task of its connection.
    _permit: ConnectionPermit,
}

impl TimeoutStream {
    pub fn new(
        stream: TcpStream,
        timeout: Duration,
        permit: ConnectionPermit,
        connection: Connection,
    ) -> Self {
        let (phase, head_deadline) = (Phase::default(), Box::pin(sleep(timeout)));
        Self {
            stream,
            timeout,
            phase,
            head_deadline,
            write_deadline: None,
            connection: Some(connection),
            bytes_read: 0,
            _permit: permit,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase.clone()
    }
}

fn timed_out<T>(reason: &str) -> Poll<io::Result<T>> {
    Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, reason)))
}

impl AsyncRead for TimeoutStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        match self.phase.0.load(Ordering::Relaxed) {
            IDLE if read.is_ready() => {
                self.phase.0.store(HEAD, Ordering::Relaxed);
                self.bytes_read = 0;
                let due = Instant::now() + self.timeout;
                self.head_deadline.as_mut().reset(due);
            }
            HEAD if read.is_pending() => {
                ready!(self.head_deadline.as_mut().poll(cx));
                return timed_out("the head of a request came too slowly");
            }
            _ => {}
        }
        self.bytes_read = self.bytes_read.saturating_add(buffer.filled().len() - filled);
        if self.bytes_read > LARGE_REQUEST
            && let Some(connection) = self.connection.take()
        {
            connection.mark_large();
        }
        read
    }
}

impl AsyncWrite for TimeoutStream {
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
            self.write_deadline = None;
            return written;
        }
        let timeout = self.timeout;
        ready!(self.write_deadline.get_or_insert_with(|| Box::pin(sleep(timeout))).as_mut().poll(cx));
        timed_out("the client takes none of its answer")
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

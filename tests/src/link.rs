//! Sending and capturing raw frames on one interface.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::PACKET_OUTGOING;
use nix::sys::socket::{
    AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType, bind, recv, recvfrom, send,
    setsockopt, socket, sockopt,
};
use nix::sys::time::{TimeVal, TimeValLike};

use crate::{QUIET, TIMEOUT, frame};

/// The kernel queues what arrives, so no thread has to listen. This is room for about 100,000 frames.
const QUEUE_BYTES: usize = 64 << 20;

/// Hears every frame that arrives after it was opened, without VLAN tags, and none that leaves.
pub struct Link {
    name: String,
    socket: OwnedFd,
    index: usize,
    frames: Vec<Vec<u8>>,
}

impl Link {
    /// Opens an interface of the calling thread's namespace.
    pub(crate) fn open(host: &str, interface: &str) -> Self {
        let address = nix::ifaddrs::getifaddrs()
            .unwrap()
            .filter(|entry| entry.interface_name == interface)
            .find_map(|entry| entry.address?.as_link_addr().copied())
            .unwrap_or_else(|| panic!("{host} has no {interface}"));
        let socket =
            socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::EthAll)
                .unwrap();
        bind(socket.as_raw_fd(), &address).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES).unwrap();
        Self { name: format!("{interface} of {host}"), socket, index: address.ifindex(), frames: Vec::new() }
    }

    #[track_caller]
    pub fn send(&self, frame: &[u8]) {
        send(self.socket.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
    }

    /// The same on a link that may be set down meanwhile. A veth refuses a frame in that instant.
    #[track_caller]
    pub fn offer(&self, frame: &[u8]) {
        let sent = send(self.socket.as_raw_fd(), frame, MsgFlags::empty());
        assert!(matches!(sent, Ok(_) | Err(Errno::ENOBUFS)), "{sent:?}");
    }

    /// Takes in one frame, unless the queue is empty until `deadline`.
    fn receive(&mut self, deadline: Instant) -> bool {
        let mut buffer = [0; 10_000];
        loop {
            // The shortest timeout still lasts a tick of the kernel's clock.
            let peek = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
            if Instant::now() >= deadline
                && recv(self.socket.as_raw_fd(), &mut [], peek) == Err(Errno::EAGAIN)
            {
                return false;
            }
            // A timeout of zero would mean none.
            let wait = deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1));
            let timeout = TimeVal::microseconds(wait.as_micros() as i64);
            setsockopt(&self.socket, sockopt::ReceiveTimeout, &timeout).unwrap();
            let (length, from) = match recvfrom::<LinkAddr>(self.socket.as_raw_fd(), &mut buffer) {
                Err(Errno::EAGAIN) => return false,
                Err(Errno::EINTR) => continue,
                other => other.unwrap(),
            };
            // Until it was bound, the socket heard every interface.
            if from.is_some_and(|from| from.pkttype() != PACKET_OUTGOING && from.ifindex() == self.index) {
                self.frames.push(buffer[..length].to_vec());
                return true;
            }
        }
    }

    /// Waits for a frame, or finds it among those already heard.
    #[track_caller]
    pub fn expect(&mut self, what: &str, wanted: impl Fn(&[u8]) -> bool) -> &[u8] {
        let Some(index) = self.position(TIMEOUT, wanted) else { panic!("{} did not hear {what}", self.name) };
        &self.frames[index]
    }

    /// Whether such a frame has come, or comes within `wait`.
    pub fn receives(&mut self, wait: Duration, wanted: impl Fn(&[u8]) -> bool) -> bool {
        self.position(wait, wanted).is_some()
    }

    fn position(&mut self, wait: Duration, wanted: impl Fn(&[u8]) -> bool) -> Option<usize> {
        let (deadline, mut next) = (Instant::now() + wait, 0);
        loop {
            if let Some(offset) = self.frames[next..].iter().position(|frame| wanted(frame)) {
                return Some(next + offset);
            }
            next = self.frames.len();
            if Instant::now() >= deadline || !self.receive(deadline) {
                return None;
            }
        }
    }

    #[track_caller]
    pub fn expect_mark(&mut self, mark: &str) {
        self.expect(mark, |frame| frame::has_mark(frame, mark));
    }

    /// All that has arrived so far.
    pub fn received(&mut self) -> &[Vec<u8>] {
        let now = Instant::now();
        while self.receive(now) {}
        &self.frames
    }

    /// All that has arrived since the last call, which is then forgotten.
    pub fn take(&mut self) -> Vec<Vec<u8>> {
        self.received();
        std::mem::take(&mut self.frames)
    }

    /// How many frames with `mark` have arrived so far.
    pub fn count(&mut self, mark: &str) -> usize {
        self.received().iter().filter(|frame| frame::has_mark(frame, mark)).count()
    }

    /// Asserts that `mark` reaches each of `receivers` once, and none of `others`.
    #[track_caller]
    pub fn assert_delivered<'a>(mark: &str, receivers: &mut [&'a mut Link], others: &mut [&'a mut Link]) {
        receivers.iter_mut().for_each(|link| link.expect_mark(mark));
        std::thread::sleep(QUIET);
        for (links, copies) in [(receivers, 1), (others, 0)] {
            for link in links {
                assert_eq!(link.count(mark), copies, "copies of {mark} at {}", link.name);
            }
        }
    }
}

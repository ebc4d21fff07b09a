//! Traffic that runs while a test does something else.

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, setsockopt, socket, sockopt,
};

use crate::wait_until;

const INTERVAL: Duration = Duration::from_millis(10);
/// How long the last answers may take. Loss is counted only after this.
const LATE_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Does something every 10 ms, until finished or dropped.
pub struct Repeater {
    rounds: Arc<AtomicU32>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Repeater {
    /// Returns when some rounds are done. `action` gets the number of the round.
    pub fn start(mut action: impl FnMut(u32) + Send + 'static) -> Self {
        let (rounds, stop) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)));
        let (done, stopped) = (rounds.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                action(done.load(Ordering::Relaxed));
                done.fetch_add(1, Ordering::Relaxed);
                std::thread::sleep(INTERVAL);
            }
        });
        let repeater = Self { rounds, stop, thread: Some(thread) };
        repeater.let_run();
        repeater
    }

    /// Waits for twenty more rounds.
    pub fn let_run(&self) {
        let goal = self.rounds.load(Ordering::Relaxed) + 20;
        wait_until("the traffic has run", || self.rounds.load(Ordering::Relaxed) >= goal);
    }

    /// Stops after some more rounds, and returns how many there were in all.
    pub fn finish(mut self) -> u32 {
        self.let_run();
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap();
        self.rounds.load(Ordering::Relaxed)
    }
}

impl Drop for Repeater {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

#[derive(Debug)]
#[must_use]
pub struct PingCount {
    pub sent: u32,
    /// The sequence numbers that went unanswered.
    pub lost: Vec<u32>,
}

impl PingCount {
    #[track_caller]
    pub fn assert_none_lost(self) {
        assert!(self.lost.is_empty(), "{self:?}");
    }
}

/// A ping socket: the kernel fills in the id and the checksum, and hands back only our answers.
pub(crate) struct Pinger {
    socket: UdpSocket,
    target: IpAddr,
}

impl Pinger {
    /// Opens it in the calling thread's namespace.
    pub fn new(target: IpAddr) -> Self {
        let (family, protocol) = match target {
            IpAddr::V4(_) => (AddressFamily::Inet, SockProtocol::Icmp),
            IpAddr::V6(_) => (AddressFamily::Inet6, SockProtocol::IcmpV6),
        };
        let socket = socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol).unwrap();
        // A switch that was stalled delivers many answers at once.
        setsockopt(&socket, sockopt::RcvBufForce, &(64 << 20)).unwrap();
        Self { socket: socket.into(), target }
    }

    /// A request that cannot be sent counts as unanswered.
    fn send(&self, number: u32) {
        let echo_request = if self.target.is_ipv4() { 8 } else { 128 };
        let message = [[echo_request, 0, 0, 0], number.to_be_bytes(), number.to_be_bytes()].concat();
        let _ = self.socket.send_to(&message, (self.target, 0));
    }

    fn answer(&self, wait: Duration) -> Option<u32> {
        let mut message = [0; 12];
        self.socket.set_read_timeout(Some(wait)).unwrap();
        self.socket.recv(&mut message).ok()?;
        Some(number_in(message))
    }

    pub fn once(&self, wait: Duration) -> bool {
        self.send(0);
        self.answer(wait).is_some()
    }

    pub fn repeat(self) -> Pings {
        let sender = Self { socket: self.socket.try_clone().unwrap(), target: self.target };
        let unanswered = Arc::new(Mutex::new(BTreeSet::new()));
        let shared = unanswered.clone();
        let repeater = Repeater::start(move |number| {
            let (mut unanswered, mut message) = (shared.lock().unwrap(), [0; 12]);
            unanswered.insert(number);
            sender.send(number);
            while recv(sender.socket.as_raw_fd(), &mut message, MsgFlags::MSG_DONTWAIT).is_ok() {
                unanswered.remove(&number_in(message));
            }
        });
        Pings { repeater, unanswered, pinger: self }
    }
}

fn number_in(message: [u8; 12]) -> u32 {
    u32::from_be_bytes(message[8..].try_into().unwrap())
}

/// A ping every 10 ms.
#[must_use]
pub struct Pings {
    pinger: Pinger,
    repeater: Repeater,
    unanswered: Arc<Mutex<BTreeSet<u32>>>,
}

impl Pings {
    pub fn finish(self) -> PingCount {
        let sent = self.repeater.finish();
        let mut unanswered = std::mem::take(&mut *self.unanswered.lock().unwrap());
        while !unanswered.is_empty()
            && let Some(number) = self.pinger.answer(LATE_ANSWER_TIMEOUT)
        {
            unanswered.remove(&number);
        }
        PingCount { sent, lost: unanswered.into_iter().collect() }
    }
}

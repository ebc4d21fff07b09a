//! Servers that say who they are and who called, for when the cloud chooses where a connection ends.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};

use crate::{Host, QUIET, TIMEOUT};

/// How often an idle responder checks whether it should end.
const POLL: Duration = Duration::from_millis(50);
/// A port that the kernel handed out twice would make a new call part of an old one's connection.
static NEXT_UDP_PORT: AtomicU16 = AtomicU16::new(10_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

impl Transport {
    pub const BOTH: [Self; 2] = [Self::Tcp, Self::Udp];

    pub fn name(self) -> &'static str {
        if self == Self::Tcp { "tcp" } else { "udp" }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The responder's host, and the port that it listens on.
    pub host: String,
    pub port: u16,
    /// The caller's address, as it arrived.
    pub caller: IpAddr,
}

impl Answer {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        Some(Self {
            host: words.next()?.into(),
            port: words.next()?.parse().ok()?,
            caller: words.next()?.parse().ok()?,
        })
    }
}

struct State {
    host: String,
    port: u16,
    has_ended: AtomicBool,
    is_unhealthy: AtomicBool,
}

impl State {
    fn answer(&self, caller: SocketAddr) -> String {
        format!("{} {} {}\n", self.host, self.port, caller.ip().to_canonical())
    }

    fn converse(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(None)?;
        let (mut lines, mut writer) = (BufReader::new(stream).lines(), stream);
        while let Some(line) = lines.next().transpose()?
            && !self.has_ended.load(Ordering::Relaxed)
        {
            let mut answer = self.answer(stream.peer_addr()?);
            if line.contains(" HTTP/1.") {
                let headers = lines.by_ref().map_while(Result::ok).take_while(|line| !line.is_empty());
                answer.extend(headers.map(|header| header + "\n"));
                let fails = line.contains(" /health ") && self.is_unhealthy.load(Ordering::Relaxed);
                let status = if fails { "503 Sick" } else { "200 OK" };
                answer = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{answer}", answer.len());
            }
            writer.write_all(answer.as_bytes())?;
        }
        Ok(())
    }
}

/// Gives an [`Answer`] to each datagram, line of TCP and HTTP request. Its port closes when it is dropped.
pub struct Responder {
    state: Arc<State>,
    threads: Vec<JoinHandle<()>>,
}

impl Responder {
    /// While it is sick, `/health` gives 503 and all else works.
    pub fn set_unhealthy(&self, is_unhealthy: bool) {
        self.state.is_unhealthy.store(is_unhealthy, Ordering::Relaxed);
    }

    fn repeat(&mut self, job: impl Fn(&Arc<State>) + Send + 'static) {
        let state = self.state.clone();
        self.threads.push(std::thread::spawn(move || {
            while !state.has_ended.load(Ordering::Relaxed) {
                job(&state);
            }
        }));
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.state.has_ended.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// A connection to a [`Responder`].
pub enum Call {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl Call {
    fn ask_within(&self, wait: Duration) -> io::Result<Answer> {
        let mut line = String::new();
        match self {
            Self::Tcp(stream) => {
                stream.set_read_timeout(Some(wait))?;
                let mut writer = stream;
                writer.write_all(b"who\n")?;
                BufReader::new(stream).read_line(&mut line)?;
            }
            Self::Udp(socket) => {
                socket.set_read_timeout(Some(wait))?;
                socket.send(b"who\n")?;
                let mut buffer = [0; 200];
                let length = socket.recv(&mut buffer)?;
                line = String::from_utf8_lossy(&buffer[..length]).into();
            }
        }
        Answer::parse(&line).ok_or_else(|| io::Error::other(format!("the answer is {line:?}")))
    }

    #[track_caller]
    pub fn ask(&self) -> Answer {
        self.ask_within(TIMEOUT).expect("the connection is broken")
    }

    /// The answer, if it is prompt.
    pub fn try_ask(&self) -> Option<Answer> {
        self.ask_within(QUIET).ok()
    }

    /// An HTTP request, which leaves the connection open.
    pub fn get(&self, path: &str, headers: &[&str]) -> io::Result<Page> {
        let Self::Tcp(stream) = self else { panic!("HTTP needs TCP") };
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        let (mut reader, mut writer) = (BufReader::new(stream), stream);
        writer.write_all(format!("GET {path} HTTP/1.1\r\nHost: shop.test\r\n{headers}\r\n").as_bytes())?;
        let mut page = Page::default();
        while !page.head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut page.head)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        page.status = page.head[9..12].parse().unwrap();
        let length = page.header("content-length").map_or(0, |length| length.parse().unwrap());
        reader.take(length).read_to_string(&mut page.body)?;
        Ok(page)
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub status: u16,
    head: String,
    body: String,
}

fn find_header<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    let mut headers = lines.lines().filter_map(|line| line.split_once(": "));
    headers.find(|header| header.0.eq_ignore_ascii_case(name)).map(|header| header.1)
}

impl Page {
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.head, name)
    }

    /// As the responder got it.
    pub fn request_header(&self, name: &str) -> Option<&str> {
        find_header(&self.body, name)
    }

    /// The responder's host, or else the status and where it redirects to.
    pub fn outcome(&self) -> String {
        match (Answer::parse(&self.body), self.header("location")) {
            (Some(answer), _) => answer.host,
            (None, Some(location)) => format!("{} {location}", self.status),
            (None, None) => self.status.to_string(),
        }
    }
}

/// What becomes of a new connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    Answered,
    /// By a TCP reset, or ICMP's "port unreachable".
    Refused,
    Ignored,
}

impl Host {
    /// On all of its addresses.
    pub fn respond(&self, port: u16) -> Responder {
        self.respond_at((Ipv6Addr::UNSPECIFIED, port))
    }

    pub fn respond_at(&self, local: impl Into<SocketAddr>) -> Responder {
        let local = local.into();
        let (listener, socket) = (self.enter(|| TcpListener::bind(local)).unwrap(), self.udp(local));
        let poll = TimeVal::milliseconds(POLL.as_millis() as i64);
        setsockopt(&listener, sockopt::ReceiveTimeout, &poll).unwrap();
        socket.set_read_timeout(Some(POLL)).unwrap();
        let state = State {
            host: self.name.clone(),
            port: local.port(),
            has_ended: false.into(),
            is_unhealthy: false.into(),
        };
        let mut responder = Responder { state: state.into(), threads: Vec::new() };
        responder.repeat(move |state| {
            if let Ok((stream, _)) = listener.accept() {
                let state = state.clone();
                std::thread::spawn(move || state.converse(&stream));
            }
        });
        responder.repeat(move |state| {
            if let Ok((_, caller)) = socket.recv_from(&mut [0; 200]) {
                drop(socket.send_to(state.answer(caller).as_bytes(), caller));
            }
        });
        responder
    }

    fn call_within(&self, transport: Transport, target: SocketAddr, wait: Duration) -> io::Result<Call> {
        self.enter(|| match transport {
            Transport::Tcp => {
                let stream = TcpStream::connect_timeout(&target, wait)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                Ok(Call::Tcp(stream))
            }
            Transport::Udp => {
                let any: IpAddr = if target.is_ipv4() {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                };
                let socket = UdpSocket::bind((any, NEXT_UDP_PORT.fetch_add(1, Ordering::Relaxed)))?;
                socket.connect(target)?;
                Ok(Call::Udp(socket))
            }
        })
    }

    #[track_caller]
    pub fn call(&self, transport: Transport, target: impl Into<SocketAddr>) -> Call {
        let target = target.into();
        match self.call_within(transport, target, TIMEOUT) {
            Ok(call) => call,
            Err(error) => panic!("{transport:?} from {} to {target}: {error}", self.name),
        }
    }

    /// On a new connection.
    #[track_caller]
    pub fn ask(&self, transport: Transport, target: impl Into<SocketAddr>) -> Answer {
        let target = target.into();
        match self.call(transport, target).ask_within(TIMEOUT) {
            Ok(answer) => answer,
            Err(error) => panic!("{transport:?} from {} to {target}: {error}", self.name),
        }
    }

    /// An HTTP request on a new connection, unless that is not promptly accepted.
    pub fn fetch(&self, target: impl Into<SocketAddr>, path: &str, headers: &[&str]) -> Option<Page> {
        self.call_within(Transport::Tcp, target.into(), QUIET).ok()?.get(path, headers).ok()
    }

    #[track_caller]
    pub fn assert_call(&self, transport: Transport, target: impl Into<SocketAddr>, wanted: CallResult) {
        let (target, wait) = (target.into(), if wanted == CallResult::Ignored { QUIET } else { TIMEOUT });
        let answer = self.call_within(transport, target, wait).and_then(|call| call.ask_within(wait));
        let result = match answer.map_err(|error| error.kind()) {
            Ok(_) => Ok(CallResult::Answered),
            Err(ErrorKind::ConnectionRefused) => Ok(CallResult::Refused),
            Err(ErrorKind::TimedOut | ErrorKind::WouldBlock) => Ok(CallResult::Ignored),
            Err(other) => Err(other),
        };
        assert_eq!(result, Ok(wanted), "{transport:?} from {} to {target}", self.name);
    }
}

//! An HTTP client that costs little, since it shares the cores with the servers that it times.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use deuteron_tests::Value;

/// Neutron's first request of a kind can take long on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Keeps its connection for as long as the server does, as OpenStack's own clients do.
pub struct Client {
    port: u16,
    token: String,
    connection: Option<BufReader<TcpStream>>,
    body: Vec<u8>,
}

impl Client {
    pub fn new(port: u16, token: &str) -> Self {
        Self { port, token: token.into(), connection: None, body: Vec::new() }
    }

    pub fn twin(&self) -> Self {
        Self::new(self.port, &self.token)
    }

    /// From before connecting, if that is needed, to the answer's last byte. It must be a success.
    #[track_caller]
    pub fn time(&mut self, method: &str, path: &str, body: &str) -> Duration {
        let start = Instant::now();
        let status = self.send(method, path, body);
        let took = start.elapsed();
        let is_success = matches!(status, Ok(200..300));
        assert!(is_success, "{method} {path}: {status:?} {}", String::from_utf8_lossy(&self.body));
        took
    }

    #[track_caller]
    pub fn post(&mut self, path: &str, body: &Value) -> Value {
        self.time("POST", path, &body.to_string());
        self.answer()
    }

    /// The last one's body.
    #[track_caller]
    pub fn answer(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Returns the status.
    pub fn send(&mut self, method: &str, path: &str, body: &str) -> io::Result<u16> {
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{}\r\nX-Auth-Token: {}\r\nAccept: application/json\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            self.port,
            self.token,
            body.len()
        );
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        connection.get_mut().write_all(request.as_bytes())?;
        let head = Head::read(&mut connection)?;
        match head.length {
            Some(length) => {
                self.body.resize(length, 0);
                connection.read_exact(&mut self.body)?;
            }
            None => read_chunks(&mut connection, &mut self.body)?,
        }
        self.connection = head.stays_open.then_some(connection);
        Ok(head.status)
    }

    fn connect(&self) -> io::Result<BufReader<TcpStream>> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(BufReader::new(stream))
    }
}

fn read_chunks(connection: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
    body.clear();
    loop {
        let mut line = String::new();
        connection.read_line(&mut line)?;
        let length = u64::from_str_radix(line.trim_end(), 16).map_err(io::Error::other)?;
        connection.by_ref().take(length).read_to_end(body)?;
        connection.read_exact(&mut [0; 2])?;
        if length == 0 {
            return Ok(());
        }
    }
}

struct Head {
    status: u16,
    /// None if the body comes in chunks.
    length: Option<usize>,
    stays_open: bool,
}

impl Head {
    fn read(connection: &mut impl BufRead) -> io::Result<Self> {
        let mut line = String::new();
        connection.read_line(&mut line)?;
        let status = line.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| io::Error::other(format!("no status in {line:?}")))?;
        let mut head = Self { status, length: Some(0), stays_open: true };
        loop {
            line.clear();
            connection.read_line(&mut line)?;
            line.make_ascii_lowercase();
            match line.trim_end().split_once(": ") {
                Some(("content-length", length)) => {
                    head.length = Some(length.parse().map_err(io::Error::other)?)
                }
                Some(("connection", "close")) => head.stays_open = false,
                Some(("transfer-encoding", _)) => head.length = None,
                Some(_) => {}
                None => return Ok(head),
            }
        }
    }
}

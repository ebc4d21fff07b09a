//! Stands between the servers and their database, with a gate for each server. A shut gate holds bytes
//! back, as a broken network does, and so they arrive late when it opens.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};

use nix::sys::socket::{getsockopt, sockopt};
use tempfile::TempDir;

use super::SERVERS;
use super::backend::{Backend, SOCKET};

#[derive(Default)]
struct Gate {
    /// How many faults hold it shut.
    holds: Mutex<i32>,
    moved: Condvar,
}

pub struct Relay {
    pub url: String,
    gates: Arc<[Gate; SERVERS]>,
    _folder: TempDir,
}

impl Relay {
    /// On a unix socket, which tells who calls though all servers have one URL.
    pub fn to(backend: &Backend) -> Self {
        let (folder, gates) = (TempDir::new_in("/tmp").unwrap(), Arc::<[Gate; SERVERS]>::default());
        let listener = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
        let (port, shared) = (backend.port(), gates.clone());
        std::thread::spawn(move || {
            for server in listener.incoming().flatten() {
                let gates = shared.clone();
                std::thread::spawn(move || caller(&server).map(|index| carry(&server, port, &gates[index])));
            }
        });
        Self { url: backend.url_by_socket(folder.path()), gates, _folder: folder }
    }

    pub fn set_shut(&self, server: usize, is_shut: bool) {
        *self.gates[server].holds.lock().unwrap() += if is_shut { 1 } else { -1 };
        self.gates[server].moved.notify_all();
    }
}

/// A server's state folder bears its name. `None` if it has died since.
fn caller(stream: &UnixStream) -> Option<usize> {
    let process = getsockopt(stream, sockopt::PeerCredentials).ok()?.pid();
    let arguments = std::fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
    (0..SERVERS).find(|index| arguments.contains(&format!("/server{}\0", index + 1)))
}

fn carry(server: &UnixStream, port: u16, gate: &Gate) -> io::Result<()> {
    let database = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    database.set_nodelay(true)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            drop(copy(server, database, gate));
            database.shutdown(Shutdown::Write)
        });
        drop(copy(database, server, gate));
        server.shutdown(Shutdown::Both)
    })
}

fn copy(mut from: impl Read, mut to: impl Write, gate: &Gate) -> io::Result<()> {
    let mut bytes = [0; 16 << 10];
    loop {
        let length = from.read(&mut bytes);
        drop(gate.moved.wait_while(gate.holds.lock().unwrap(), |holds| *holds > 0));
        match length? {
            0 => return Ok(()),
            length => to.write_all(&bytes[..length])?,
        }
    }
}

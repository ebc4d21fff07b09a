//! The lab's own process. It lets sealed nodes reach the server, Nova and resolvers on the host's loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::daemon::Daemon;
use crate::{Lab, Part, tool};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const PARTITION_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_DATAGRAM: usize = 4096;
/// Datagrams beyond these wait in the socket, or are lost.
const EXCHANGES_AT_ONCE: usize = 4;

impl Lab {
    pub(crate) fn relay_daemon(&self) -> Daemon {
        Daemon::new(&self.dir.join("relay"), "relay")
    }

    pub(crate) fn start_relay(&self) -> Result<()> {
        let mut command = tool::command(std::env::current_exe()?);
        self.relay_daemon().start(command.args(["lab", "relay", "--dir"]).arg(&self.dir))?;
        let ready = self.dir.join("relay/ready");
        self.wait(&[self.relay_daemon()], || {
            Ok((!ready.exists()).then(|| "the relay is not listening".into()))
        })
    }

    /// Partitions a server from the nodes, or a node from the host, until the part is started again.
    /// Connections stay open and stall, as they do when a network breaks.
    pub fn cut(&self, part: Part) -> Result<()> {
        let Some(file) = self.partition_file(part) else {
            bail!("only a server or a whole node can be cut off")
        };
        Ok(std::fs::write(file, "")?)
    }

    /// The file that exists while a part is cut off.
    pub(crate) fn partition_file(&self, part: Part) -> Option<PathBuf> {
        match part {
            Part::Server(server) => Some(self.dir.join(&server.name).join("cut")),
            Part::Node(node) => Some(self.dir.join(&node.name).join("cut")),
            _ => None,
        }
    }

    /// Runs the relay for good.
    pub fn relay(&self) -> Result<()> {
        let (mut listeners, mut sockets) = (Vec::new(), Vec::new());
        for node in self.nodes() {
            let failed = |address| format!("cannot listen on {address} in {}", node.name);
            self.namespace(&node.name).enter(|| {
                for address in self.plan.relayed() {
                    listeners.push((
                        TcpListener::bind(address).with_context(|| failed(address))?,
                        address,
                        node,
                    ));
                }
                for &address in &self.plan.loopback_services {
                    sockets.push((UdpSocket::bind(address).with_context(|| failed(address))?, address));
                }
                anyhow::Ok(())
            })??;
        }
        std::fs::write(self.dir.join("relay/ready"), "")?;
        thread::scope(|scope| {
            for (listener, address, node) in listeners {
                let server = self.servers().iter().find(|it| it.addresses().contains(&address));
                let ends = server.map(Part::Server).into_iter().chain([Part::Node(node)]);
                let files: Vec<_> = ends.filter_map(|end| self.partition_file(end)).collect();
                let owner = server.map(|it| self.server(it));
                scope.spawn(move || accept(scope, &listener, address, owner, &files));
            }
            for (socket, address) in sockets.iter().flat_map(|each| [each; EXCHANGES_AT_ONCE]) {
                // The asker learns of a failure by its own timeout.
                scope.spawn(|| {
                    loop {
                        drop(exchange(socket, *address))
                    }
                });
            }
        });
        Ok(())
    }
}

/// While the `owner` of an address is stopped, any other program may listen there.
fn accept<'scope>(
    scope: &'scope Scope<'scope, '_>,
    listener: &TcpListener,
    address: SocketAddr,
    owner: Option<Daemon>,
    partition_files: &[PathBuf],
) {
    loop {
        match listener.accept() {
            Ok(_) if owner.as_ref().is_some_and(|owner| !owner.is_running()) => {}
            // A refusal upstream only drops `node`, which is how its owner learns of it.
            Ok((node, _)) => {
                let partition_files = partition_files.to_vec();
                scope.spawn(move || forward(&node, address, &partition_files));
            }
            Err(error) => {
                eprintln!("cannot accept on {address}: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }
}

fn forward(node: &TcpStream, address: SocketAddr, partition_files: &[PathBuf]) -> io::Result<()> {
    let host = &TcpStream::connect(address)?;
    node.set_nodelay(true)?;
    host.set_nodelay(true)?;
    // Either side may have closed already, so failures to copy and to shut down are all endings.
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = copy(node, host, partition_files);
            let _ = host.shutdown(Shutdown::Write);
        });
        let _ = copy(host, node, partition_files);
        let _ = node.shutdown(Shutdown::Both);
    });
    Ok(())
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, partition_files: &[PathBuf]) -> io::Result<()> {
    let mut bytes = [0; 16 << 10];
    loop {
        let length = from.read(&mut bytes);
        while partition_files.iter().any(|file| file.exists()) {
            thread::sleep(PARTITION_POLL_INTERVAL);
        }
        match length? {
            0 => return Ok(()),
            length => to.write_all(&bytes[..length])?,
        }
    }
}

/// Carries one datagram to the host, and one back.
fn exchange(node: &UdpSocket, address: SocketAddr) -> io::Result<usize> {
    let mut datagram = [0; MAX_DATAGRAM];
    let (length, client) = node.recv_from(&mut datagram)?;
    let host = UdpSocket::bind((address.ip(), 0))?;
    host.connect(address)?;
    host.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    host.send(&datagram[..length])?;
    let length = host.recv(&mut datagram)?;
    node.send_to(&datagram[..length], client)
}

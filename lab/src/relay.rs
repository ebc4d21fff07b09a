//! The lab's own process. It lets sealed nodes reach the server, Nova and resolvers on the host's loopback.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::daemon::Daemon;
use crate::{Datapath, Lab, tool};

const NEIGHBOUR_REFRESH: Duration = Duration::from_secs(300);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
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

    /// Runs the relay for good.
    pub fn relay(&self) -> Result<()> {
        let (mut listeners, mut sockets) = (Vec::new(), Vec::new());
        for node in self.nodes() {
            let failed = |address| format!("cannot listen on {address} in {}", node.name);
            self.namespace(&node.name).enter(|| {
                for address in self.plan.relayed() {
                    listeners.push((TcpListener::bind(address).with_context(|| failed(address))?, address));
                }
                for &address in &self.plan.loopback_services {
                    sockets.push((UdpSocket::bind(address).with_context(|| failed(address))?, address));
                }
                anyhow::Ok(())
            })??;
        }
        std::fs::write(self.dir.join("relay/ready"), "")?;
        thread::scope(|scope| {
            for (listener, address) in listeners {
                let owner = self
                    .servers()
                    .iter()
                    .find(|it| it.addresses().contains(&address))
                    .map(|it| self.server(it));
                scope.spawn(move || accept(scope, &listener, address, owner));
            }
            for (socket, address) in sockets.iter().flat_map(|each| [each; EXCHANGES_AT_ONCE]) {
                // The asker learns of a failure by its own timeout.
                scope.spawn(|| {
                    loop {
                        drop(exchange(socket, *address))
                    }
                });
            }
            if self.datapath() == Datapath::Userspace {
                self.refresh_neighbours();
            }
        });
        Ok(())
    }

    fn refresh_neighbours(&self) -> ! {
        loop {
            thread::sleep(NEIGHBOUR_REFRESH);
            let switches = self.nodes().iter().map(|node| self.switch(node));
            for switch in switches.filter(|switch| switch.vswitchd().is_running()) {
                if let Err(error) = switch.teach_neighbours() {
                    eprintln!("{error:#}");
                }
            }
        }
    }
}

/// While the `owner` of an address is stopped, any other program may listen there.
fn accept<'scope>(
    scope: &'scope Scope<'scope, '_>,
    listener: &TcpListener,
    address: SocketAddr,
    owner: Option<Daemon>,
) {
    loop {
        match listener.accept() {
            Ok(_) if owner.as_ref().is_some_and(|owner| !owner.is_running()) => {}
            // A refusal upstream only drops `node`, which is how its owner learns of it.
            Ok((node, _)) => drop(scope.spawn(move || forward(&node, address))),
            Err(error) => {
                eprintln!("cannot accept on {address}: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }
}

fn forward(node: &TcpStream, address: SocketAddr) -> io::Result<()> {
    let host = &TcpStream::connect(address)?;
    node.set_nodelay(true)?;
    host.set_nodelay(true)?;
    // Either side may have closed already, so failures to copy and to shut down are all endings.
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut { node }, &mut { host });
            let _ = host.shutdown(Shutdown::Write);
        });
        let _ = io::copy(&mut { host }, &mut { node });
        let _ = node.shutdown(Shutdown::Both);
    });
    Ok(())
}

/// Carries one datagram to the host, and one back.
fn exchange(node: &UdpSocket, address: SocketAddr) -> io::Result<usize> {
    let mut datagram = [0; MAX_DATAGRAM];
    let (length, asker) = node.recv_from(&mut datagram)?;
    let host = UdpSocket::bind((address.ip(), 0))?;
    host.connect(address)?;
    host.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    host.send(&datagram[..length])?;
    let length = host.recv(&mut datagram)?;
    node.send_to(&datagram[..length], asker)
}

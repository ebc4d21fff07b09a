//! The lab's own process. It lets sealed nodes reach the server on the host's loopback.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::daemon::Daemon;
use crate::{Datapath, Lab, tool};

const NEIGHBOUR_REFRESH: Duration = Duration::from_secs(300);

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
        let mut listeners = Vec::new();
        for node in self.nodes() {
            for port in self.plan.relayed_ports() {
                let listener = self
                    .namespace(&node.name)
                    .enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, port)))?
                    .with_context(|| format!("cannot listen on port {port} in {}", node.name))?;
                listeners.push((listener, port));
            }
        }
        std::fs::write(self.dir.join("relay/ready"), "")?;
        thread::scope(|scope| {
            for (listener, port) in listeners {
                scope.spawn(move || accept(scope, &listener, port));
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

fn accept<'scope>(scope: &'scope Scope<'scope, '_>, listener: &TcpListener, port: u16) {
    loop {
        match listener.accept() {
            // A refusal upstream only drops `node`, which is how its owner learns of it.
            Ok((node, _)) => drop(scope.spawn(move || forward(&node, port))),
            Err(error) => {
                eprintln!("cannot accept on port {port}: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }
}

fn forward(node: &TcpStream, port: u16) -> io::Result<()> {
    let host = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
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

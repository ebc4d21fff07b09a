//! The parts of a lab that can be stopped and started.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use crate::api::{Agent, SwitchState};
use crate::daemon::Daemon;
use crate::session::AccessDenied;
use crate::{Datapath, Lab, Node, Server, StopMode, tool};

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Server(&'a Server),
    /// A node's processes and links. Its guests keep running.
    Node(&'a Node),
    Agent(&'a Node),
    /// Both of Open vSwitch's daemons.
    Ovs(&'a Node),
    Ovsdb(&'a Node),
    Vswitchd(&'a Node),
}

impl Lab {
    pub fn part(&self, name: &str) -> Result<Part<'_>> {
        let (first, rest) = name.split_at(name.find('/').unwrap_or(name.len()));
        let part = match (self.node(first), rest) {
            (Err(_), "") => self.servers().iter().find(|server| server.name == first).map(Part::Server),
            (Ok(node), "") => Some(Part::Node(node)),
            (Ok(node), "/agent") => Some(Part::Agent(node)),
            (Ok(node), "/ovs") => Some(Part::Ovs(node)),
            (Ok(node), "/ovsdb") => Some(Part::Ovsdb(node)),
            (Ok(node), "/vswitchd") => Some(Part::Vswitchd(node)),
            _ => None,
        };
        part.with_context(|| {
            format!(
                "this lab has no part {name:?}: it has {}, and for N from 1 to {} nodeN, nodeN/agent, \
                 nodeN/ovs, nodeN/ovsdb and nodeN/vswitchd",
                Vec::from_iter(self.servers().iter().map(|server| server.name.as_str())).join(", "),
                self.nodes().len()
            )
        })
    }

    pub fn end(&self, part: Part, mode: StopMode) -> Result<()> {
        if let Part::Node(node) = part {
            self.set_links(node, false)?;
        }
        self.daemons(part).iter().try_for_each(|daemon| daemon.end(mode))
    }

    /// Stops its processes where they are, with their connections open, until [`start`](Self::start).
    pub fn freeze(&self, part: Part) {
        self.daemons(part).iter().for_each(|daemon| daemon.signal(Signal::SIGSTOP));
    }

    /// Starts what of `part` is not running, and waits for the bridges of every whole node.
    pub fn start(&self, part: Part) -> Result<()> {
        self.launch(part)?;
        self.wait_until_programmed(self.daemons(part))?;
        match part {
            Part::Server(_) => self.nodes().iter().try_for_each(|node| self.wait_for_neighbours(node)),
            Part::Node(node)
            | Part::Agent(node)
            | Part::Ovs(node)
            | Part::Ovsdb(node)
            | Part::Vswitchd(node) => self.wait_for_neighbours(node),
        }
    }

    pub fn restart_ovs(&self, node: &str) -> Result<()> {
        self.switch(self.node(node)?).restart_by_ovs_ctl()
    }

    /// Of those of its processes that run.
    pub fn pids(&self, part: Part) -> Vec<u32> {
        self.daemons(part).iter().filter_map(Daemon::pid).map(|pid| pid.as_raw().cast_unsigned()).collect()
    }

    /// A part's processes, in the order to end them.
    pub(crate) fn daemons(&self, part: Part) -> Vec<Daemon> {
        match part {
            Part::Server(server) => vec![self.server(server)],
            Part::Node(node) => {
                vec![self.agent(node), self.switch(node).vswitchd(), self.switch(node).ovsdb()]
            }
            Part::Agent(node) => vec![self.agent(node)],
            Part::Ovs(node) => vec![self.switch(node).vswitchd(), self.switch(node).ovsdb()],
            Part::Ovsdb(node) => vec![self.switch(node).ovsdb()],
            Part::Vswitchd(node) => vec![self.switch(node).vswitchd()],
        }
    }

    /// Like [`start`](Self::start), with no wait for the rest of the lab.
    pub fn launch(&self, part: Part) -> Result<()> {
        self.partition_file(part).filter(|file| file.exists()).map(std::fs::remove_file).transpose()?;
        match part {
            Part::Server(server) => self.launch_server(server),
            Part::Node(node) => {
                self.set_links(node, true)?;
                self.launch(Part::Ovs(node))?;
                self.launch_agent(node)
            }
            Part::Agent(node) => self.launch_agent(node),
            Part::Ovs(node) => {
                self.switch(node).start_ovsdb()?;
                self.switch(node).start_vswitchd()
            }
            Part::Ovsdb(node) => self.switch(node).start_ovsdb(),
            Part::Vswitchd(node) => self.switch(node).start_vswitchd(),
        }
    }

    pub(crate) fn server(&self, server: &Server) -> Daemon {
        Daemon::new(&self.dir.join(&server.name), "server")
    }

    pub(crate) fn running_servers(&self) -> impl Iterator<Item = &Server> {
        self.servers().iter().filter(|server| self.server(server).is_running())
    }

    fn agent(&self, node: &Node) -> Daemon {
        Daemon::new(&self.dir.join(&node.name), "agent")
    }

    fn launch_server(&self, server: &Server) -> Result<()> {
        let dir = self.dir.join(&server.name);
        let mut command = tool::command(std::env::current_exe()?);
        command
            .args(["serve", "--listen", &format!("127.0.0.1:{}", server.api_port)])
            .args(["--openflow-listen", &format!("127.0.0.1:{}", server.openflow_port)])
            .arg("--state-dir")
            .arg(&dir);
        // In the environment, which other users cannot read, and which wins over a real cloud's file.
        let own = format!("sqlite:///{}", dir.join("deuteron.sqlite").display());
        command
            .env("OS_DATABASE__CONNECTION", self.plan.database.as_ref().unwrap_or(&own).replace('$', "\\$"));
        // The lab and its agents call the server by plain HTTP, whatever a real cloud's file says.
        command.env("OS_DEFAULT__USE_SSL", "false");
        if !self.server(server).is_running() {
            // Otherwise whoever has the port would answer for ours, until ours fails to listen.
            for address in server.addresses() {
                TcpListener::bind(address).with_context(|| {
                    format!("{} needs {address}: end the program that has it", server.name)
                })?;
            }
        }
        self.configure(&mut command, &dir.join("server.ini"), &self.plan.server_config())?;
        self.server(server).start(&command)?;
        let api = self.api_of(server)?;
        self.wait(&[self.server(server)], || match api.switches() {
            Err(error) if error.is::<AccessDenied>() => Err(error),
            answer => Ok(answer.err().map(|error| format!("{error:#}"))),
        })
    }

    fn launch_agent(&self, node: &Node) -> Result<()> {
        let mut command = self.namespace(&node.name).command_sharing_mounts(std::env::current_exe()?);
        let server = self.running_servers().next().unwrap_or(&self.servers()[0]);
        // In the environment, where no file of the user's can give all nodes the same name.
        command
            .env("OS_DEUTERON__SERVICE_NAMESPACE", self.service_namespace(&node.name).name())
            .args(["agent", "--server", &server.url(), "--host", &node.name])
            .args(["--ovsdb", &format!("unix:{}", self.ovsdb_socket(node).display())])
            .args(["--local-ip", &node.tunnel_ip().to_string()])
            .args(node.is_gateway().then_some("--gateway"));
        let dir = self.dir.join(&node.name);
        let token_file = dir.join("join-token");
        if !token_file.exists() {
            let token = self.api()?.join_token(&node.name)?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&token_file)?
                .write_all(token.as_bytes())?;
        }
        command.arg("--state-dir").arg(dir.join("keys")).arg("--join-token-file").arg(token_file);
        self.configure(&mut command, &dir.join("agent.ini"), &node.agent_config(self.datapath()))?;
        self.agent(node).start(&command)
    }

    /// Gives a process the lab's settings, then the user's, which therefore win.
    fn configure(
        &self,
        command: &mut std::process::Command,
        file: &std::path::Path,
        text: &str,
    ) -> Result<()> {
        if !file.exists() {
            std::fs::write(file, text)?;
        }
        command.arg("--config-file").arg(file);
        for file in &self.plan.config_files {
            command.arg("--config-file").arg(file);
        }
        Ok(())
    }

    /// Until BFD is up, a standby gateway believes that the active one is dead, and a router's first packets
    /// are lost.
    pub(crate) fn wait_for_bfd(&self) -> Result<()> {
        self.wait(&self.all_daemons(), || {
            for node in self.nodes() {
                let is_peer =
                    |other: &&Node| other.name != node.name && (other.is_gateway() || node.is_gateway());
                let switch = self.switch(node);
                // One for the peer, and an echo for each of its uplinks.
                let sessions = self.nodes().iter().filter(is_peer).map(|peer| 1 + peer.physnets().count());
                let own = if self.nodes().len() > 1 { node.physnets().count() } else { 0 };
                if switch.live_bfd_sessions()? < sessions.sum::<usize>() + own && switch.has_tunnels()? {
                    return Ok(Some(format!("BFD of {} is not up", node.name)));
                }
            }
            Ok(None)
        })
    }

    /// Until its agent has resolved them, the userspace datapath loses the first packet to each other node.
    pub(crate) fn wait_for_neighbours(&self, node: &Node) -> Result<()> {
        if self.datapath() == Datapath::Kernel
            || !self.is_node_running(node)
            || self.running_servers().count() == 0
        {
            return Ok(());
        }
        self.wait(&self.daemons(Part::Node(node)), || {
            let (switch, mut others) = (self.switch(node), self.nodes().iter());
            let known = switch.neighbours()?;
            let unknown = others.find(|it| {
                it.name != node.name && !known.contains(&it.tunnel_ip()) && self.is_node_running(it)
            });
            Ok(match unknown {
                Some(other) if switch.has_tunnels()? => {
                    Some(format!("{} has not resolved {}", node.name, other.name))
                }
                _ => None,
            })
        })
    }

    fn is_node_running(&self, node: &Node) -> bool {
        self.daemons(Part::Node(node)).iter().all(Daemon::is_running)
    }

    /// Waits for each node whose processes all run. Without a server there is nothing to wait for.
    pub(crate) fn wait_until_programmed(&self, mut needed: Vec<Daemon>) -> Result<()> {
        let apis = self.running_servers().map(|server| self.api_of(server)).collect::<Result<Vec<_>>>()?;
        if apis.is_empty() {
            return needed.iter().try_for_each(Daemon::require_running);
        }
        let nodes: Vec<_> = self.nodes().iter().filter(|node| self.is_node_running(node)).collect();
        needed.extend(self.running_servers().map(|server| self.server(server)).chain([self.relay_daemon()]));
        needed.extend(nodes.iter().flat_map(|node| self.daemons(Part::Node(node))));
        self.wait(&needed, || {
            let views = apis.iter().map(|api| Ok((api.agents()?, api.switches()?)));
            let views = views.collect::<Result<Vec<_>>>()?;
            let late: Vec<_> = nodes.iter().flat_map(|node| pending_steps(node, &views)).collect();
            Ok((!late.is_empty()).then(|| late.join(", ")))
        })
    }
}

/// `views` holds what each server sees.
fn pending_steps(node: &Node, views: &[(Vec<Agent>, Vec<SwitchState>)]) -> Vec<String> {
    let name = &node.name;
    // Bridges stay programmed without their agent, but ports cannot be bound.
    if !views.iter().all(|(agents, _)| agents.iter().any(|agent| agent.host == *name && agent.alive)) {
        return vec![format!("the agent of {name} has not connected")];
    }
    let pending = |bridge: String| {
        let is_it =
            |switch: &&SwitchState| switch.node == *name && switch.bridge == bridge && switch.connected;
        let seen: Vec<_> = views.iter().filter_map(|(_, switches)| switches.iter().find(is_it)).collect();
        if seen.len() < views.len() {
            return Some(format!("{bridge} of {name} has not connected"));
        }
        let is_programmed = seen.iter().any(|switch| switch.in_sync && switch.server.is_none());
        (!is_programmed).then(|| format!("{bridge} of {name} is not programmed"))
    };
    node.bridges().into_iter().filter_map(pending).collect()
}

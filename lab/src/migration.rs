//! Live migration: Nova's calls in Nova's order, and what QEMU does to the network.
//!
//! A guest's `eth0` must outlive the move, and its tap must exist on both nodes at once. So from
//! its first migration on, a guest reaches its tap through a hub in a namespace of its own.

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use serde_json::Value;

use crate::api::{Api, Network, Port};
use crate::guest::Guest;
use crate::{Lab, Namespace, Node, fabric};

/// QEMU's pauses before each announcement, in milliseconds.
const ANNOUNCEMENTS: [u64; 5] = [0, 50, 150, 250, 350];
/// The EtherType of RARP, and the start of a request.
const RARP_REQUEST: [u8; 10] = [0x80, 0x35, 0, 1, 0x08, 0, 6, 4, 0, 3];

impl Lab {
    /// Moves a running guest. Unless `activates`, the bindings stay as they were when the guest
    /// resumed, and a second call finishes.
    pub fn migrate(&self, name: &str, node: &str, activates: bool) -> Result<()> {
        let (mut guest, destination, api) = (self.guest(name)?, self.node(node)?, self.api()?);
        let port: Port = api.show("port", guest.port())?;
        let source = guest.node()?;
        if source.name == node {
            ensure!(port.host != node, "{name} is on {node} already");
        } else {
            ensure!(
                port.host == source.name,
                "{name} is on {0}, and its port is not: run `deuteron lab migrate {name} --node {0}` first",
                source.name
            );
            for node in [source, destination] {
                ensure!(self.switch(node).vswitchd().is_running(), "{} is down: start it first", node.name);
            }
            api.add_binding(port.id, node).with_context(|| format!("{name} cannot go to {node}"))?;
            guest.prepare(&api, &port, destination).inspect_err(|_| {
                if let Err(also) = guest.roll_back(&api, &port, destination) {
                    eprintln!("Could not clean up: {also:#}");
                }
            })?;
            guest.switch_over(source, destination)?;
            guest.save_node(destination)?;
            guest.announce()?;
            guest.unplug_from(source)?;
        }
        if activates { self.finish_migration(&api, port, node) } else { Ok(()) }
    }

    fn finish_migration(&self, api: &Api, mut port: Port, node: &str) -> Result<()> {
        api.activate_binding(port.id, node)?;
        api.delete_binding(port.id, &port.host)?;
        port.profile.remove("migrating_to");
        api.set_profile(port.id, &port.profile)?;
        let network: Network = api.show("network", port.network_id)?;
        if port.admin_state_up && network.admin_state_up {
            self.wait_for_active(api, port.id)
        } else {
            Ok(())
        }
    }
}

impl Guest<'_> {
    pub fn hub(&self) -> Namespace {
        self.lab.namespace(&format!("{}:hub", self.name))
    }

    fn prepare(&self, api: &Api, port: &Port, destination: &Node) -> Result<()> {
        let mut profile = port.profile.clone();
        profile.insert("migrating_to".into(), Value::from(&*destination.name));
        api.set_profile(port.id, &profile)?;

        let (hub, tap, name) = (self.hub(), self.tap(), &destination.name);
        if !hub.exists() {
            hub.create(&fabric::BRIDGE_SYSCTLS)?;
            hub.ip(["link add hub up type bridge mcast_snooping 0 ageing_time 0".into()])?;
        }
        let Network { mtu, .. } = api.show("network", port.network_id)?;
        let node = self.lab.namespace(name);
        hub.ip([format!(
            "link add {name} up mtu {mtu} type veth peer name {tap} mtu {mtu} netns {}",
            node.name()
        )])?;
        node.ip([format!("link set {tap} up")])?;
        self.add_to_br_int(destination, &port.mac_address)?;

        // Nova would wait for its event. The lab has nowhere to receive one, and asks the switches.
        self.lab.wait(&[], || {
            if !self.lab.switch(destination).has_flows_from(&tap)? {
                return Ok(Some(format!("{name} has no flows for {tap}")));
            }
            let lagging = api.switches()?.into_iter().find(|it| it.node == *name && !it.in_sync);
            Ok(lagging.map(|switch| format!("{} of {name} is not programmed", switch.bridge)))
        })
    }

    fn roll_back(&self, api: &Api, port: &Port, destination: &Node) -> Result<()> {
        self.unplug_from(destination)?;
        api.delete_binding(port.id, &destination.name)?;
        api.set_profile(port.id, &port.profile)
    }

    /// The guest's pause: it is cut off from one node, and then joined to the other.
    fn switch_over(&self, source: &Node, destination: &Node) -> Result<()> {
        let (hub, tap) = (self.hub(), self.tap());
        let leave = if hub.has_link(&source.name) {
            format!("link set {} nomaster", source.name)
        } else {
            self.lab.namespace(&source.name).ip([format!("link set {tap} netns {}", hub.name())])?;
            format!("link set {tap} master hub up")
        };
        hub.ip([leave, format!("link set {} master hub", destination.name)])
    }

    fn announce(&self) -> Result<()> {
        self.namespace().enter(|| {
            let links = nix::ifaddrs::getifaddrs()?.filter(|link| link.interface_name == "eth0");
            let eth0 = links.filter_map(|link| link.address?.as_link_addr().copied()).next();
            let (eth0, mac) = eth0.and_then(|eth0| Some((eth0, eth0.addr()?))).context("it has no eth0")?;
            let mut frame = [&[0xff; 6][..], &mac, &RARP_REQUEST, &mac, &[0; 4], &mac].concat();
            frame.resize(60, 0);
            let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
            for pause in ANNOUNCEMENTS {
                std::thread::sleep(Duration::from_millis(pause));
                // Like QEMU, it does not care whether the link is up.
                let _ = sendto(socket.as_raw_fd(), &frame, &eth0, MsgFlags::empty());
            }
            Ok(())
        })?
    }
}

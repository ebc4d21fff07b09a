//! Guests: a namespace each, bound and plugged as Nova and os-vif would.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::api::{Api, Network, Port, Subnet};
use crate::{Datapath, Lab, Namespace, Node, OUTSIDE, StopMode, WIRE, fabric};

pub(crate) const FOLDER: &str = "guests";
const RECORD: &str = "guest.json";
const MAX_NAME_BYTES: usize = 63;

#[derive(Serialize, Deserialize)]
struct Record {
    node: String,
    port: Uuid,
    instance: Uuid,
}

/// What a guest was booted with. It is kept in the guest's folder, so that a reboot needs no server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Interface {
    pub addresses: Vec<(IpAddr, Subnet)>,
    pub mtu: u32,
    pub is_enabled: bool,
}

pub(crate) struct Guest<'a> {
    pub lab: &'a Lab,
    pub name: String,
    pub dir: PathBuf,
    record: Record,
}

impl Lab {
    /// Returns the guest's addresses when it has them. On failure, the port is free again.
    pub fn boot(&self, name: &str, node: &str, port: &str) -> Result<Vec<IpAddr>> {
        let dir = self.guest_dir(name)?;
        let node = self.node(node)?;
        let api = self.api()?;
        let port = api.find_port(port)?;
        if let Some(other) = self.guests().iter().find(|guest| guest.record.port == port.id) {
            bail!("port {} is in use: free it with `deuteron lab unplug {}`", port.id, other.name);
        }
        ensure!(
            !port.device_owner.starts_with("network:"),
            "port {} belongs to a {}",
            port.id,
            port.device_owner
        );
        ensure!(self.switch(node).vswitchd().is_running(), "{} is down: start it first", node.name);
        match fs::create_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("there is a guest {name} already")
            }
            other => other?,
        }
        let record = Record { node: node.name.clone(), port: port.id, instance: Uuid::new_v4() };
        fs::write(dir.join(RECORD), serde_json::to_vec_pretty(&record)?)?;
        let guest = Guest { lab: self, name: name.into(), dir, record };
        guest.boot(&api, node).with_context(|| format!("{name} did not boot")).inspect_err(|_| {
            if let Err(also) = guest.remove() {
                eprintln!("Could not clean up: {also:#}");
            }
        })
    }

    /// Removes a guest, and frees its port.
    pub fn unplug(&self, name: &str) -> Result<()> {
        self.guest(name)?.remove()
    }

    pub(crate) fn guest(&self, name: &str) -> Result<Guest<'_>> {
        let dir = self.guest_dir(name)?;
        let record = match fs::read(dir.join(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("this lab has no guest {name:?}"),
            other => serde_json::from_slice(&other?)?,
        };
        Ok(Guest { lab: self, name: name.into(), dir, record })
    }

    pub(crate) fn guests(&self) -> Vec<Guest<'_>> {
        let entries = fs::read_dir(self.dir.join(FOLDER)).into_iter().flatten().flatten();
        entries.filter_map(|entry| self.guest(entry.file_name().to_str()?).ok()).collect()
    }

    pub(crate) fn wait_for_active(&self, api: &Api, port: Uuid) -> Result<()> {
        self.wait(&[], || {
            let Port { status, .. } = api.show("port", port)?;
            Ok((status != "ACTIVE").then(|| format!("port {port} is {status}")))
        })
    }

    fn guest_dir(&self, name: &str) -> Result<PathBuf> {
        ensure!(
            name.len() <= MAX_NAME_BYTES
                && name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
            "a guest's name is a letter or digit, then more of them or `-_.`, {MAX_NAME_BYTES} at most"
        );
        ensure!(
            ![OUTSIDE, WIRE].contains(&name) && self.node(name).is_err(),
            "{name} is a part of the lab, and cannot name a guest"
        );
        Ok(self.dir.join(FOLDER).join(name))
    }
}

impl<'a> Guest<'a> {
    pub fn port(&self) -> Uuid {
        self.record.port
    }

    pub fn node(&self) -> Result<&'a Node> {
        self.lab.node(&self.record.node)
    }

    pub fn save_node(&mut self, node: &Node) -> Result<()> {
        self.record.node = node.name.clone();
        Ok(fs::write(self.dir.join(RECORD), serde_json::to_vec_pretty(&self.record)?)?)
    }

    pub fn namespace(&self) -> Namespace {
        self.lab.namespace(&self.name)
    }

    /// A command in the guest, with the guest's resolvers.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // `ip netns exec` gives each command its own mounts, so the host's file is untouched.
        let script = r#"[ ! -e /etc/resolv.conf ] || mount -n --bind "$0" /etc/resolv.conf && exec "$@""#;
        let mut command = self.namespace().command("sh");
        command.args(["-c", script]).arg(self.dir.join("resolv.conf")).arg(program);
        command
    }

    /// The node's end of the guest's veth, named as Nova names it.
    pub fn tap(&self) -> String {
        format!("tap{:.11}", self.record.port.to_string())
    }

    fn boot(&self, api: &Api, node: &Node) -> Result<Vec<IpAddr>> {
        let port = api.bind(self.record.port, &node.name, self.record.instance)?;
        ensure!(
            port.vif_type == "ovs",
            "the port's binding:vif_type is {}: is {}'s agent alive, and the node on that network?",
            port.vif_type,
            node.name
        );
        let network: Network = api.show("network", port.network_id)?;
        self.plug(node, &port, &network)?;
        let enabled = port.admin_state_up && network.admin_state_up;
        if enabled {
            self.lab.wait_for_active(api, port.id)?;
        }
        let addresses =
            port.fixed_ips.iter().map(|ip| Ok((ip.ip_address, api.show("subnet", ip.subnet_id)?)));
        let addresses = addresses.collect::<Result<_>>()?;
        self.configure(&Interface { addresses, mtu: network.mtu, is_enabled: enabled })?;
        Ok(port.fixed_ips.iter().map(|ip| ip.ip_address).filter(|_| enabled).collect())
    }

    fn plug(&self, node: &Node, port: &Port, network: &Network) -> Result<()> {
        let (tap, mac, namespace) = (self.tap(), &port.mac_address, self.namespace());
        ensure!(mac.chars().all(|c| c.is_ascii_hexdigit() || c == ':'), "{mac:?} is not a MAC address");
        namespace.create(&fabric::HOST_SYSCTLS)?;
        self.lab.namespace(&node.name).ip([format!(
            "link add {tap} up mtu {} type veth peer name eth0 address {mac} netns {}",
            network.mtu,
            namespace.name()
        )])?;
        // The userspace datapath cannot handle offloads, and only the guest can turn them off.
        if self.lab.datapath() == Datapath::Userspace && !self.lab.plan.tso {
            namespace.disable_offload("eth0")?;
        }
        self.add_to_br_int(node, mac)
    }

    pub fn add_to_br_int(&self, node: &Node, mac: &str) -> Result<()> {
        let tap = self.tap();
        let arguments = format!(
            "add-port br-int {tap} -- set interface {tap} external_ids:iface-id={} \
             external_ids:iface-status=active external_ids:attached-mac={mac} external_ids:vm-uuid={}",
            self.record.port, self.record.instance
        );
        self.lab.switch(node).vsctl(&arguments).map(drop)
    }

    pub fn unplug_from(&self, node: &Node) -> Result<()> {
        let (tap, namespace) = (self.tap(), self.lab.namespace(&node.name));
        self.lab.switch(node).vsctl(&format!("--no-wait --if-exists del-port {tap}"))?;
        // A namespace's interfaces outlive it for a moment, and the next boot may want this name.
        if namespace.has_link(&tap) { namespace.ip([format!("link delete {tap}")]) } else { Ok(()) }
    }

    fn remove(&self) -> Result<()> {
        let node = self.node()?;
        ensure!(self.lab.switch(node).ovsdb().is_running(), "{} is down: start it first", node.name);
        self.lab.api()?.unbind(self.record.port, self.record.instance)?;
        self.daemons().iter().try_for_each(|daemon| daemon.end(StopMode::Kill))?;
        self.unplug_from(node)?;
        self.hub().destroy()?;
        self.namespace().destroy()?;
        Ok(fs::remove_dir_all(&self.dir)?)
    }
}

//! One node's Open vSwitch, set up as its operator would before installing the agent.

use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::unistd::Pid;

use crate::daemon::Daemon;
use crate::fabric::UNDERLAY_UPLINK;
use crate::{Datapath, Lab, Node, tool};

/// The userspace datapath can only tunnel from an address on one of its bridges.
const UNDERLAY_BRIDGE: &str = "br-phy";
/// As the packages start it: it also listens where its database says.
const OVS_CTL: &str = "/usr/share/openvswitch/scripts/ovs-ctl";
const MANAGERS: &str = "--remote=db:Open_vSwitch,Open_vSwitch,manager_options";

pub(crate) struct Switch<'a> {
    lab: &'a Lab,
    node: &'a Node,
    dir: PathBuf,
}

impl Lab {
    pub(crate) fn switch<'a>(&'a self, node: &'a Node) -> Switch<'a> {
        Switch { lab: self, node, dir: self.dir.join(&node.name) }
    }

    /// Where a node's `ovsdb-server` listens.
    pub fn ovsdb_socket(&self, node: &Node) -> PathBuf {
        self.dir.join(&node.name).join("db.sock")
    }
}

impl Switch<'_> {
    pub fn ovsdb(&self) -> Daemon {
        Daemon::new(&self.dir, "ovsdb-server")
    }

    pub fn vswitchd(&self) -> Daemon {
        Daemon::new(&self.dir, "ovs-vswitchd")
    }

    /// A command in the node, where Open vSwitch's tools find this switch and not the machine's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.with_ovs_environment(self.lab.namespace(&self.node.name).command(program))
    }

    fn with_ovs_environment(&self, mut command: Command) -> Command {
        for variable in ["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"] {
            command.env(variable, &self.dir);
        }
        command
    }

    fn run(&self, program: &str, arguments: &str) -> Result<String> {
        let timeout = format!("--timeout={}", self.lab.timeout.as_secs());
        tool::run(
            self.with_ovs_environment(tool::command(program)).arg(timeout).args(arguments.split_whitespace()),
        )
    }

    /// Runs `ovs-vsctl`. The arguments are split at spaces, so they must hold no user's text.
    pub fn vsctl(&self, arguments: &str) -> Result<String> {
        self.run("ovs-vsctl", arguments)
    }

    /// How many BFD sessions are up, echoes included. The slow one that shows the uptime is left out.
    pub fn live_bfd_sessions(&self) -> Result<usize> {
        let find = "--bare --columns=name find interface name!=echo-up bfd_status:forwarding=true";
        Ok(self.vsctl(find)?.split_whitespace().count())
    }

    /// The nodes whose MAC addresses the userspace datapath knows.
    pub fn neighbours(&self) -> Result<Vec<Ipv4Addr>> {
        let table = self.run("ovs-appctl", "tnl/neigh/show")?;
        let known = table.lines().filter(|line| line.ends_with(UNDERLAY_BRIDGE));
        Ok(known.filter_map(|line| line.split(' ').next()?.parse().ok()).collect())
    }

    /// Whether br-int does anything with the frames of that interface.
    pub fn has_flows_from(&self, interface: &str) -> Result<bool> {
        let query = format!("-O OpenFlow13 --no-stats dump-flows br-int table=0,in_port={interface}");
        Ok(!self.run("ovs-ofctl", &query)?.trim().is_empty())
    }

    /// The user's configuration may have switched them off.
    pub fn has_tunnels(&self) -> Result<bool> {
        Ok(!self.vsctl("--bare --columns=name find Interface options:remote_ip=flow")?.trim().is_empty())
    }

    /// Creates the database, with the bridges of the physical networks.
    pub fn install(&self) -> Result<()> {
        tool::run(
            self.with_ovs_environment(tool::command("ovsdb-tool"))
                .arg("create")
                .arg(self.dir.join("conf.db")),
        )?;
        self.start_ovsdb()?;
        let datapath = self.lab.datapath().ovs_name();
        let bridge = |name: &str, uplink: &str| {
            format!(
                " -- add-br {name} -- set bridge {name} datapath_type={datapath} -- add-port {name} {uplink}"
            )
        };
        let mut arguments = String::from("--no-wait init");
        for physnet in self.node.physnets() {
            arguments += &bridge(&physnet.bridge(), &physnet.uplink());
        }
        if self.lab.datapath() == Datapath::Userspace {
            arguments += &bridge(UNDERLAY_BRIDGE, UNDERLAY_UPLINK);
            if self.lab.plan.tso {
                arguments += " -- set open_vswitch . other_config:userspace-tso-enable=true";
            }
        }
        self.vsctl(&arguments).map(drop)
    }

    pub fn start_ovsdb(&self) -> Result<()> {
        let socket = self.lab.ovsdb_socket(self.node);
        let remote = format!("--remote=punix:{}", socket.display());
        self.ovsdb().start(self.command("ovsdb-server").arg(self.dir.join("conf.db")).args([
            &remote,
            MANAGERS,
            "--pidfile",
        ]))?;
        self.lab.wait(&[self.ovsdb()], || {
            Ok(UnixStream::connect(&socket).err().map(|error| format!("{}: {error}", socket.display())))
        })
    }

    /// Restarts both daemons by Open vSwitch's own script, as an upgrade of its package does.
    pub fn restart_by_ovs_ctl(&self) -> Result<()> {
        let mut command = self.command("env");
        let is_userspace = self.lab.datapath() == Datapath::Userspace;
        if is_userspace {
            // The script insists on loading the kernel's module, which this datapath does not use.
            let programs = self.dir.join("bin");
            fs::create_dir_all(&programs)?;
            fs::copy("/bin/true", programs.join("modprobe"))?;
            command.arg(format!("PATH={}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display()));
        }
        command.args([OVS_CTL, "restart", "--no-monitor", "--no-mlockall", "--no-record-hostname"]);
        command.arg(format!("--system-id={}", self.node.name));
        command.args(is_userspace.then_some("--ovs-vswitchd-options=--disable-system"));
        let outcome = tool::run(&mut command);
        for (daemon, name) in [(self.ovsdb(), "ovsdb-server"), (self.vswitchd(), "ovs-vswitchd")] {
            if let Ok(pid) = fs::read_to_string(self.dir.join(format!("{name}.pid"))) {
                daemon.adopt(Pid::from_raw(pid.trim().parse()?))?;
            }
        }
        outcome.map(drop)
    }

    /// Also gives the node its tunnel address, as its network configuration would.
    pub fn start_vswitchd(&self) -> Result<()> {
        self.ovsdb().require_running()?;
        let mut command = self.command("ovs-vswitchd");
        command.arg("--pidfile");
        let interface = match self.lab.datapath() {
            Datapath::Kernel => {
                self.vswitchd().start(&command)?;
                UNDERLAY_UPLINK
            }
            Datapath::Userspace => {
                self.vswitchd().start(command.arg("--disable-system"))?;
                let socket = self.dir.join(format!("{UNDERLAY_BRIDGE}.mgmt"));
                self.lab.wait(&[self.vswitchd()], || {
                    let absent = |_| format!("{} has no {UNDERLAY_BRIDGE}", self.node.name);
                    Ok(UnixStream::connect(&socket).err().map(absent))
                })?;
                UNDERLAY_BRIDGE
            }
        };
        let (namespace, address) = (self.lab.namespace(&self.node.name), self.node.tunnel_ip());
        // Even the same address makes the userspace datapath forget its tunnel endpoint for a moment.
        if !namespace.has_address(interface, address)? {
            namespace.ip([format!("address replace {address}/24 dev {interface}")])?;
        }
        namespace.ip([format!("link set {interface} up")])
    }
}

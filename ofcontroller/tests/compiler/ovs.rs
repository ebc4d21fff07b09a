//! A real Open vSwitch with a dummy datapath, which says what it would do with a frame. No packet is sent.

use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub const BRIDGE_OPTIONS: &str = "datapath_type=dummy fail_mode=secure protocols=OpenFlow13";

pub struct Ovs {
    daemons: Vec<Child>,
    dir: TempDir,
}

impl Ovs {
    /// Its tunnels lead from 192.0.2.1 to the nodes' addresses.
    pub fn start() -> Self {
        let mut ovs = Self { daemons: Vec::new(), dir: TempDir::new().unwrap() };
        ovs.run("ovsdb-tool create");
        ovs.spawn("ovsdb-server --remote=punix:db.sock");
        ovs.run("ovs-vsctl --timeout=60 --retry --no-wait init");
        ovs.spawn("ovs-vswitchd --enable-dummy=system --disable-system --disable-system-route");
        ovs.run(
            "ovs-vsctl --timeout=60 add-br phy -- set bridge phy datapath_type=dummy \
             -- add-port phy uplink -- set interface uplink type=dummy",
        );
        ovs.run("ovs-appctl netdev-dummy/ip4addr phy 192.0.2.1/24");
        ovs.run("ovs-appctl ovs/route/add 198.18.0.0/15 phy 192.0.2.2");
        ovs.run("ovs-appctl tnl/neigh/set phy 192.0.2.2 02:00:00:00:00:02");
        ovs.run("ovs-ofctl add-flow phy priority=1,actions=output:uplink");
        ovs
    }

    /// Each line starts with a command, such as `add` or `delete`.
    pub fn change_flows(&self, bridge: &str, lines: &str) {
        std::fs::write(self.dir.path().join("flows"), lines).unwrap();
        self.run(&format!("ovs-ofctl -O OpenFlow13 --no-names --bundle add-flows {bridge} flows"));
    }

    fn command(&self, line: &str) -> Command {
        let (mut words, dir) = (line.split_whitespace(), self.dir.path());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(dir);
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command.envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, dir)));
        command
    }

    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().expect("install openvswitch-switch");
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn spawn(&mut self, line: &str) {
        let mut command = self.command(&format!("{line} --pidfile -vconsole:off -vsyslog:off"));
        let daemon = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        self.daemons.push(daemon.expect("install openvswitch-switch"));
    }
}

impl Drop for Ovs {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}

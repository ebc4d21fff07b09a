//! A node's Open vSwitch, with the dummy datapath. As with the kernel's, its daemon carries no packets.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use deuteron_ovsdb::{Mutation, Operation, Outcome, table};
use deuteron_tests::ovsdb::{self, Database, Transaction, map, named};
use deuteron_tests::{Daemon, run};

use crate::cloud::Guest;

table!(Bridge = "Bridge" { name: String });
table!(Port = "Port" { name: String });
table!(Interface = "Interface" { name: String });

pub struct Switch {
    pub name: String,
    pub tunnel_ip: Ipv4Addr,
    pub dir: PathBuf,
    pub daemon: Daemon,
    pub database: Database,
}

impl Switch {
    /// Its br-int has an interface for each of `guests` that is on this node, but none names a port yet.
    pub fn start<'a>(root: &Path, node: usize, guests: impl Iterator<Item = &'a Guest>) -> Self {
        let name = format!("node{}", node + 1);
        let dir = root.join(&name);
        std::fs::create_dir(&dir).unwrap();
        let database = Database::start(&dir, "db", "Open_vSwitch", None);
        let setup = "--no-wait init -- add-br br-int -- set bridge br-int fail_mode=secure";
        run(ovsdb::command(&dir, "ovs-vsctl").args(setup.split(' '))).succeeds();

        let mut plugs = Transaction::default();
        for Guest { station, .. } in guests.filter(|guest| guest.node == node) {
            let interface = plugs.insert::<Interface>(named(&station.name));
            let port = plugs.insert::<Port>(named(&station.name).with("interfaces", interface));
            plugs.0.push(Operation::mutate::<Bridge>(named("br-int"), &[Mutation::insert("ports", port)]));
        }
        database.transact(&plugs.0);
        let tunnel_ip = Ipv4Addr::new(192, 0, 2, u8::try_from(node + 1).expect("there are too many nodes"));
        Self { name, tunnel_ip, daemon: start_daemon(&dir), dir, database }
    }

    /// Gives a switch with the same bridges and ports, that has never held a flow.
    pub fn restart(self) -> Self {
        drop(self.daemon);
        Self { daemon: start_daemon(&self.dir), ..self }
    }

    pub fn command(&self, program: &str) -> Command {
        ovsdb::command(&self.dir, program)
    }

    pub fn bridges(&self) -> Vec<String> {
        run(self.command("ovs-vsctl").arg("list-br")).succeeds().lines().map(String::from).collect()
    }

    /// On all of its bridges.
    pub fn flows(&self) -> usize {
        let count = |bridge: &String| {
            let text =
                run(self.command("ovs-ofctl").args(["-OOpenFlow13", "dump-aggregate", bridge])).succeeds();
            text.split_once("flow_count=").unwrap().1.trim().parse::<usize>().unwrap()
        };
        self.bridges().iter().map(count).sum()
    }
}

/// Returns when it has made its bridges and ports.
fn start_daemon(dir: &Path) -> Daemon {
    let flags = "--enable-dummy=system --disable-system --disable-system-route --pidfile -vsyslog:off";
    let daemon = Daemon::start(
        ovsdb::command(dir, "ovs-vswitchd").args(flags.split(' ')),
        dir.join("ovs-vswitchd.log"),
    );
    // `ovs-vsctl` waits for the daemon only if it has changed something.
    let change = format!("external_ids:daemon={}", daemon.pid());
    run(ovsdb::command(dir, "ovs-vsctl").args(["--timeout=90", "set", "Open_vSwitch", ".", &change]))
        .succeeds();
    daemon
}

/// Tells each guest's node which port its interface is, as os-vif does. One transaction a node.
pub fn plug(switches: &[Switch], guests: &[Guest], port_ids: &[&str]) {
    for (node, switch) in switches.iter().enumerate() {
        let here = guests.iter().zip(port_ids).filter(|(guest, _)| guest.node == node);
        let label = |(guest, id): (&Guest, &&str)| {
            let ids = Mutation::insert("external_ids", map([("iface-id", id)]));
            Operation::mutate::<Interface>(named(&guest.station.name), &[ids])
        };
        let labels = Vec::from_iter(here.map(label));
        if !labels.is_empty() {
            assert!(switch.database.transact(&labels).iter().all(|outcome| *outcome == Outcome::Matched(1)));
        }
    }
}

//! OVN, as the peer of benchmarks: whichever is first on the `PATH`, with its default options.
//! Its parts talk over unix sockets alone.

mod northbound;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use deuteron_ovsdb::{Mutation, Operation, Row, table};

use crate::ovsdb::{Database, Transaction, command, search_path};
use crate::{Daemon, run, wait_until};
pub use northbound::{Changes, Station};
use northbound::{Global, SwitchPort};

table!(Chassis = "Chassis_Private" { name: String });

/// Such as `23.03.1`.
pub fn version() -> String {
    let text = run(Command::new(northd()).arg("--version")).succeeds();
    text.split_whitespace().nth(1).unwrap().into()
}

fn northd() -> PathBuf {
    let found =
        std::env::split_paths(&search_path()).map(|dir| dir.join("ovn-northd")).find(|it| it.is_file());
    found.expect("OVN is missing: run `scripts/install-packages ovn`").canonicalize().unwrap()
}

/// The two databases, `ovn-northd`, and an `ovn-controller` for each chassis.
pub struct Ovn {
    dir: PathBuf,
    controllers: Vec<Daemon>,
    northd: Daemon,
    north: Database,
    south: Database,
    /// The last value of `nb_cfg`.
    round: i64,
}

impl Ovn {
    /// Makes `dir`, and keeps its files there.
    pub fn start(dir: &Path) -> Self {
        std::fs::create_dir(dir).unwrap();
        let schema = |name| Some(northd().parent().unwrap().with_file_name("share/ovn").join(name));
        let north = Database::start(dir, "nb", "OVN_Northbound", schema("ovn-nb.ovsschema"));
        let south = Database::start(dir, "sb", "OVN_Southbound", schema("ovn-sb.ovsschema"));
        let mut first = Transaction::default();
        first.insert::<Global>(Row::new());
        north.transact(&first.0);
        let mut program = command(dir, northd());
        program.args(["--ovnnb-db", &north.endpoint(), "--ovnsb-db", &south.endpoint(), "-vsyslog:off"]);
        let northd = Daemon::start(&mut program, dir.join("northd.log"));
        Self { dir: dir.into(), controllers: Vec::new(), northd, north, south, round: 0 }
    }

    /// `on_node` gives commands that find the node's Open vSwitch. Its br-int must exist.
    pub fn add_chassis(&mut self, name: &str, tunnel_ip: Ipv4Addr, on_node: impl Fn(&str) -> Command) {
        let settings = [
            format!("system-id={name}"),
            format!("ovn-remote={}", self.south.endpoint()),
            format!("ovn-encap-ip={tunnel_ip}"),
            "ovn-encap-type=geneve".into(),
        ];
        let settings = settings.map(|setting| format!("external_ids:{setting}"));
        run(on_node("ovs-vsctl").args(["set", "Open_vSwitch", "."]).args(settings)).succeeds();
        let mut program = on_node("ovn-controller");
        program.arg("-vsyslog:off").env("OVN_RUNDIR", &self.dir);
        self.controllers.push(Daemon::start(&mut program, self.dir.join(format!("{name}.log"))));
        wait_until(&format!("{name} registers"), || {
            self.south.count::<Chassis>(Row::new()) == self.controllers.len()
        });
    }

    /// Returns when the northbound database has them.
    pub fn write(&self, changes: Changes) {
        self.north.transact(&changes.into_operations());
    }

    /// Returns when every switch has confirmed these and all before, like `ovn-nbctl --wait=hv`.
    pub fn write_and_sync(&mut self, changes: Changes) {
        self.round += 1;
        let mut operations = changes.into_operations();
        operations.push(Operation::mutate::<Global>(Row::new(), &[Mutation::add("nb_cfg", 1)]));
        self.north.transact(&operations);
        self.north.transact(&[Operation::wait::<Global>(Row::new(), Row::new().with("hv_cfg", self.round))]);
    }

    pub fn sync(&mut self) {
        self.write_and_sync(Changes::default());
    }

    /// Waits until the guest's port of that name is up, or with `None` every guest's.
    pub fn wait_until_up(&self, port: Option<&str>) {
        let ports = port.map_or(Row::new().with("type", ""), crate::ovsdb::named);
        self.north.transact(&[Operation::wait::<SwitchPort>(ports, Row::new().with("up", true))]);
    }

    pub fn guests_up(&self) -> usize {
        self.north.count::<SwitchPort>(Row::new().with("type", "").with("up", true))
    }

    pub fn central_pids(&self) -> [u32; 3] {
        [&self.north.server, &self.south.server, &self.northd].map(Daemon::pid)
    }

    pub fn controller_pids(&self) -> Vec<u32> {
        self.controllers.iter().map(Daemon::pid).collect()
    }
}

//! OVSDB without its command-line tools, whose start takes longer than what benchmarks measure.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use deuteron_ovsdb::{Client, Endpoint, Limits, NewRow, Operation, Outcome, Row, Table};
use tokio::runtime::{Builder, Runtime};

use crate::{Daemon, run, wait_until};

/// A transaction may wait for a whole cloud to be programmed.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(600);

/// `PATH`, and the folders that it tends to lack after `su`.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default())
}

/// A program of Open vSwitch or OVN that keeps to `dir`, and does not find the machine's own.
pub fn command(dir: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for project in ["OVS", "OVN"] {
        command.envs(["RUN", "LOG", "DB", "SYSCONF"].map(|kind| (format!("{project}_{kind}DIR"), dir)));
    }
    command.env("PATH", search_path());
    command
}

pub fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn named(name: &str) -> Row {
    Row::new().with("name", name)
}

#[derive(Default)]
pub struct Transaction(pub Vec<Operation>);

impl Transaction {
    pub fn insert<T: Table>(&mut self, row: Row) -> NewRow {
        let id = NewRow(self.0.len());
        self.0.push(Operation::insert::<T>(id, row));
        id
    }
}

/// An `ovsdb-server` with one new database, and a connection to it.
pub struct Database {
    name: &'static str,
    socket: PathBuf,
    client: Client,
    runtime: Runtime,
    pub server: Daemon,
}

impl Database {
    /// Its files are `STEM.db`, `STEM.sock` and `STEM.log`. The default schema is Open vSwitch's.
    pub fn start(dir: &Path, stem: &str, name: &'static str, schema: Option<PathBuf>) -> Self {
        let [file, socket, log] = ["db", "sock", "log"].map(|kind| dir.join(format!("{stem}.{kind}")));
        run(command(dir, "ovsdb-tool").arg("create").arg(&file).args(schema)).succeeds();
        let remote = format!("--remote=punix:{}", socket.display());
        let server =
            Daemon::start(command(dir, "ovsdb-server").arg(file).args([&remote, "-vsyslog:off"]), log);
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (probe_interval, request_timeout) = (LONGEST_TRANSACTION, LONGEST_TRANSACTION);
        let limits = Limits { probe_interval, request_timeout, ..Limits::default() };
        let mut client = None;
        wait_until(&format!("{name} listens"), || {
            client = runtime.block_on(Client::connect(&Endpoint::Unix(socket.clone()), limits)).ok();
            client.is_some()
        });
        Self { name, socket, client: client.unwrap(), runtime, server }
    }

    pub fn endpoint(&self) -> String {
        format!("unix:{}", self.socket.display())
    }

    #[track_caller]
    pub fn transact(&self, operations: &[Operation]) -> Vec<Outcome> {
        self.runtime.block_on(self.client.transact(self.name, operations)).unwrap()
    }

    #[track_caller]
    pub fn count<T: Table>(&self, filter: Row) -> usize {
        match &self.transact(&[Operation::select::<T>(filter)])[..] {
            [Outcome::Selected(rows)] => rows.len(),
            other => panic!("a selection gave {other:?}"),
        }
    }
}

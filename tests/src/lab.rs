//! A lab that lives as long as a test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::RwLock;

use deuteron_lab::{Lease, OUTSIDE};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::{
    Api, FreePort, Guest, Host, Outcome, Record, TIMEOUT, deuteron_at, deuteron_path, run, wait_for,
};

const LOG_LINES_SHOWN: usize = 25;
/// Marks the flows that stay for a moment after a port has left, until conntrack is flushed.
const PENDING_FLUSH: &str = "cookie=0xdeb7000000000000";

/// Goes down when dropped, and first prints its logs if the test is failing.
pub struct Lab {
    pub api: Api,
    /// What the command line does not show: namespaces, sockets and ports.
    pub parts: deuteron_lab::Lab,
    binary: RwLock<PathBuf>,
    dir: TempDir,
    _port: FreePort,
    config: Option<NamedTempFile>,
    token: Option<String>,
}

impl Lab {
    /// `deuteron lab up`, with these arguments.
    #[track_caller]
    pub fn up(arguments: &str) -> Self {
        Self::up_as(None, arguments)
    }

    /// With an admin's token, if a configuration file among the arguments turns Keystone on.
    #[track_caller]
    pub fn up_as(token: Option<&str>, arguments: &str) -> Self {
        Self::start(deuteron_path(), token, arguments)
    }

    /// With another build than the one under test, until [`install`](Self::install).
    #[track_caller]
    pub fn up_by(binary: &Path, arguments: &str) -> Self {
        Self::start(binary.into(), None, arguments)
    }

    /// Later commands run this build, and so do the parts that they start. Running parts keep theirs.
    pub fn install(&self, binary: &Path) {
        *self.binary.write().unwrap() = binary.into();
    }

    #[track_caller]
    fn start(binary: PathBuf, token: Option<&str>, arguments: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("deuteron-").tempdir().unwrap();
        let port = FreePort::take();
        let mut up = deuteron_at(&binary);
        up.env("DEUTERON_LAB", dir.path()).args(["lab", "up", "--port", &port.number.to_string()]);
        run(up.envs(token.map(|it| ("OS_TOKEN", it))).args(arguments.split_whitespace())).succeeds();
        let parts = deuteron_lab::Lab::open(dir.path(), TIMEOUT).unwrap();
        let api = Api::new(parts.url());
        let api = token.map(|token| api.with_token(token)).unwrap_or(api);
        let lab = Self {
            api,
            parts,
            binary: binary.into(),
            dir,
            _port: port,
            config: None,
            token: token.map(Into::into),
        };
        lab.check_datapath();
        lab
    }

    /// With `config` as a further configuration file of the server and the agents.
    #[track_caller]
    pub fn up_with(arguments: &str, config: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let mut lab = Self::up(&format!("{arguments} --config-file {}", file.path().display()));
        lab.config = Some(file);
        lab
    }

    /// A run that is meant for one datapath must not quietly test the other.
    fn check_datapath(&self) {
        let wanted = std::env::var("DEUTERON_LAB_DATAPATH").map(|name| name.parse().unwrap());
        let wanted = wanted.unwrap_or(self.parts.datapath()).ovs_name();
        for node in self.parts.nodes() {
            let datapaths = self.exec(&node.name, "ovs-appctl dpctl/dump-dps");
            assert_eq!(datapaths.trim(), format!("{wanted}@ovs-{wanted}"), "the datapaths of {}", node.name);
        }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The `deuteron` command, aimed at this lab.
    pub fn command(&self) -> Command {
        let mut command = deuteron_at(&self.binary.read().unwrap());
        command.env("DEUTERON_LAB", self.dir()).env("DEUTERON_URL", &self.api.url);
        command.envs(self.token.as_ref().map(|token| ("OS_TOKEN", token)));
        command
    }

    /// Runs `deuteron` with these words.
    pub fn deuteron(&self, arguments: &str) -> Outcome {
        run(self.command().args(arguments.split_whitespace()))
    }

    /// `deuteron lab`, with words such as `kill node1/agent`.
    #[track_caller]
    pub fn control(&self, arguments: &str) {
        self.deuteron(&format!("lab {arguments}")).succeeds();
    }

    /// Runs a shell command in a guest, a node, `outside` or `wire`, and returns what it printed.
    #[track_caller]
    pub fn exec(&self, name: &str, script: &str) -> String {
        run(self.parts.command(name, "sh").unwrap().args(["-ec", script])).succeeds()
    }

    /// No table of the node's br-int takes a new flow, until its `flow_tables` are cleared.
    pub fn refuse_flows(&self, node: &str) {
        let tables = Vec::from_iter((0..200).map(|table| format!("flow_tables:{table}=@t"))).join(" ");
        let full = "--id=@t create Flow_Table flow_limit=0 overflow_policy=refuse";
        self.exec(node, &format!("ovs-vsctl -- {full} -- set Bridge br-int {tables}"));
    }

    #[track_caller]
    pub fn boot(&self, name: &str, node: &str, port: &Record) -> Guest {
        self.control(&format!("boot {name} --node {node} --port {}", port.id()));
        Guest::new(self.host(name), self.api.show(port))
    }

    /// Boots a guest on a new port.
    #[track_caller]
    pub fn guest(&self, name: &str, node: &str, network: &Record) -> Guest {
        self.boot(name, node, &self.api.port(network, json!({})))
    }

    /// A guest, a node, `outside` or `wire`.
    pub fn host(&self, name: &str) -> Host {
        Host::new(name, self.parts.namespace(name))
    }

    pub fn outside(&self) -> Host {
        self.host(OUTSIDE)
    }

    #[track_caller]
    pub fn lease(&self, guest: &Guest) -> Lease {
        self.parts.lease(&guest.name).unwrap()
    }

    /// Waits until every switch holds what the controller wants now.
    #[track_caller]
    pub fn settle(&self) {
        let complaint = |diff: Outcome| (diff.code != Some(0)).then_some(diff.stdout + &diff.stderr);
        wait_for(|| complaint(self.deuteron("ofctl diff")), None);
    }

    /// Waits until the datapaths' caches follow the flows, as they do a moment after each change.
    pub fn wait_for_caches(&self) {
        // The round that is under way may have begun before the change.
        let script = "ovs-appctl revalidator/wait; ovs-appctl revalidator/wait";
        let nodes = self.parts.nodes().iter().map(|node| self.parts.command(&node.name, "sh").unwrap());
        std::thread::scope(|scope| {
            for mut shell in nodes {
                scope.spawn(move || run(shell.args(["-ec", script])).succeeds());
            }
        });
    }

    /// Runs `ovs-ofctl` in a node.
    #[track_caller]
    pub fn ovs_ofctl(&self, node: &str, arguments: &str) -> String {
        self.exec(node, &format!("ovs-ofctl -O OpenFlow13 --no-names {arguments}"))
    }

    /// Each of a node's bridges, with its flows and groups as Open vSwitch prints them, in order.
    #[track_caller]
    pub fn flows(&self, node: &str) -> BTreeMap<String, Vec<String>> {
        let dump = |bridge: String| {
            let flows = self.ovs_ofctl(node, &format!("--no-stats dump-flows {bridge}"));
            let groups = self.ovs_ofctl(node, &format!("dump-groups {bridge}"));
            let groups = groups.lines().filter(|line| !line.starts_with("OFPST"));
            let flows = flows.lines().filter(|flow| !flow.contains(PENDING_FLUSH));
            let mut lines: Vec<_> = flows.chain(groups).map(|line| line.trim().to_owned()).collect();
            lines.sort();
            (bridge, lines)
        };
        self.parts.node(node).unwrap().bridges().into_iter().map(dump).collect()
    }

    /// A bridge's meters as Open vSwitch prints them, each on one line, in order.
    #[track_caller]
    pub fn meters(&self, node: &str, bridge: &str) -> Vec<String> {
        let dump = self.ovs_ofctl(node, &format!("dump-meters {bridge}"));
        let lines = dump.lines().filter(|line| !line.starts_with("OFPST"));
        let words = Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ");
        let mut meters =
            Vec::from_iter(words.split("meter=").skip(1).map(|rest| format!("meter={}", rest.trim())));
        meters.sort();
        meters
    }

    /// Whether the node's br-int has a flush of conntrack pending.
    pub fn is_flushing(&self, node: &str) -> bool {
        self.ovs_ofctl(node, &format!("dump-flows br-int {PENDING_FLUSH}/-1")).contains(PENDING_FLUSH)
    }

    /// The [`flows`](Self::flows) of every node.
    pub fn all_flows(&self) -> BTreeMap<String, BTreeMap<String, Vec<String>>> {
        self.parts.nodes().iter().map(|node| (node.name.clone(), self.flows(&node.name))).collect()
    }

    /// Of a part that is one running process, such as `server1` or `node1/agent`.
    #[track_caller]
    pub fn pid(&self, part: &str) -> u32 {
        self.parts.pids(self.parts.part(part).unwrap())[0]
    }

    /// A log, such as `node1/agent.log`.
    pub fn log(&self, path: &str) -> String {
        std::fs::read_to_string(self.dir().join(path)).unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let failing = std::thread::panicking();
        if failing {
            print_logs(self.dir());
        }
        let down = self.deuteron("lab down");
        if !failing {
            down.succeeds();
        }
    }
}

fn print_logs(dir: &Path) {
    let mut paths: Vec<PathBuf> =
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    for path in paths {
        if path.is_dir() {
            print_logs(&path);
        } else if path.extension().is_some_and(|extension| extension == "log") {
            let log = std::fs::read_to_string(&path).unwrap_or_default();
            // Open vSwitch says a great deal at this level.
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("|INFO|")).collect();
            if !lines.is_empty() {
                let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
                eprintln!("--- {}\n{}", path.display(), tail.join("\n"));
            }
        }
    }
}

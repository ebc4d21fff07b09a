//! Appliances with the real programs and real packets, on a node that has namespaces of its own.

mod namespaces;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use deuteron_agent::{ApplianceSettings, Settings, installed_programs};
use deuteron_protocol::appliance::{
    ApplianceNetwork, AppliancePlan, ApplianceRoute, ApplianceStatus, ApplianceStatuses,
};
use deuteron_protocol::{AgentMessage, ServerMessage, ServiceUpdate};
use deuteron_topology::{Appliance, Datapath, Id, Mac};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::controllers_set;
use crate::rig::{Agent, Ovs, Server, Session, until};

/// The test's own addresses on br-int, which switches like any bridge.
pub const WORLD: &str = "198.51.100.1";
pub const WORLD_V6: &str = "2001:db8::1";

/// Runs the test in namespaces that all that its thread starts inherits.
pub fn sealed(test: impl AsyncFnOnce() + Send + 'static) {
    let inside = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).expect("this test needs root");
        shell("mount --make-rprivate / && mount -t tmpfs none /run && ip link set lo up");
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test());
    };
    std::thread::spawn(inside).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[track_caller]
pub fn shell(line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn succeeds(line: &str) -> bool {
    Command::new("sh").args(["-c", line]).output().unwrap().status.success()
}

/// With default routes to the test. Its port is `guest(report, name)`.
pub fn network(name: &str, addresses: &[&str]) -> ApplianceNetwork {
    let port = Id::derived("guest", name);
    let [a, b, c, d, e, ..] = *port.uuid().as_bytes();
    ApplianceNetwork {
        port,
        mac: Mac([2, a, b, c, d, e]),
        mtu: 1500,
        addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
        routes: vec![route("0.0.0.0/0", WORLD, None), route("::/0", WORLD_V6, None)],
        uses_low_ports: false,
        forwards: true,
    }
}

pub fn route(destination: &str, nexthop: &str, mtu: Option<u16>) -> ApplianceRoute {
    ApplianceRoute { destination: destination.parse().unwrap(), nexthop: nexthop.parse().unwrap(), mtu }
}

/// The processes in an appliance's namespace.
pub fn pids(id: Id<Appliance>) -> BTreeSet<Pid> {
    let listed = shell(&format!("ip netns pids test-{id}"));
    let all = listed.lines().map(|pid| Pid::from_raw(pid.parse().unwrap()));
    all.filter(|&pid| pid != Pid::this()).collect()
}

pub fn signal(id: Id<Appliance>, signal: Signal) -> BTreeSet<Pid> {
    let pids = pids(id);
    // A worker may have ended with its master.
    pids.iter().for_each(|&pid| _ = kill(pid, signal));
    pids
}

/// A zombie has no namespace.
pub fn is_alive(pid: &Pid) -> bool {
    Path::new(&format!("/proc/{pid}/ns/net")).exists()
}

pub struct Node {
    pub agent: Option<Agent>,
    pub session: Session,
    pub settings: Settings,
    pub server: Server,
    pub ovs: Ovs,
    pub folder: TempDir,
}

/// The programs would outlive the test, as they do an agent.
impl Drop for Node {
    fn drop(&mut self) {
        for name in fs::read_dir("/run/netns").into_iter().flatten().flatten().map(|it| it.file_name()) {
            let id = name.to_str().and_then(|name| name.strip_prefix("test-")?.parse().ok()).unwrap();
            if std::thread::panicking() {
                let logs = format!("tail -n 60 {}/*.log; true", self.folder_of(id).display());
                eprintln!("{id}:\n{}", shell(&logs));
            }
            signal(id, Signal::SIGKILL);
        }
    }
}

impl Node {
    pub async fn start() -> Self {
        let (ovs, server, folder) = (Ovs::start_forwarding(), Server::start(), TempDir::new().unwrap());
        let (namespace_prefix, programs) = ("test".into(), installed_programs());
        let own = ApplianceSettings { namespace_prefix, folder: folder.path().join("appliances"), programs };
        let settings =
            Settings { appliances: Some(own), datapath: Some(Datapath::Netdev), ..server.settings(&ovs) };
        let agent = Some(Agent::start(&settings));
        let (session, report) = server.accept().await;
        assert_eq!(report.facts.capabilities.programs.len(), 2, "this test needs haproxy and strongSwan");
        controllers_set(&ovs, &server).await;
        ovs.run("ovs-ofctl add-flow br-int actions=normal");
        shell(&format!(
            "ip address add {WORLD}/24 dev br-int && ip address add {WORLD_V6}/64 dev br-int nodad &&
             ip link set br-int up"
        ));
        let mut node = Self { agent, session, settings, server, ovs, folder };
        node.assign(true, vec![]).await;
        node
    }

    /// In place of the one before. It has been told of no appliance yet.
    pub async fn start_agent(&mut self) {
        self.agent = Some(Agent::start(&self.settings));
        self.session = self.server.accept().await.0;
    }

    pub async fn assign(&mut self, is_full: bool, appliances: Vec<(Id<Appliance>, Option<AppliancePlan>)>) {
        let update = ServiceUpdate { is_full, appliances, ..ServiceUpdate::default() };
        self.session.send(&serde_json::to_string(&ServerMessage::Services(update)).unwrap()).await;
    }

    pub async fn statuses_where(&mut self, holds: impl Fn(&ApplianceStatuses) -> bool) -> ApplianceStatuses {
        // They are repeated with each heartbeat.
        self.session.skip_backlog();
        let mut last = ApplianceStatuses::new();
        let search = async {
            loop {
                let AgentMessage::Appliances(all) = self.session.next().await else { continue };
                last = all;
                if holds(&last) {
                    return;
                }
            }
        };
        let outcome = timeout(Duration::from_secs(90), search).await;
        assert!(outcome.is_ok(), "the statuses stay {last:#?}");
        last
    }

    pub async fn status_where(
        &mut self,
        id: Id<Appliance>,
        holds: impl Fn(&ApplianceStatus) -> bool,
    ) -> ApplianceStatus {
        self.statuses_where(|all| all.get(&id).is_some_and(&holds)).await.remove(&id).unwrap()
    }

    pub fn folder_of(&self, id: Id<Appliance>) -> PathBuf {
        self.folder.path().join(format!("appliances/{id}"))
    }

    pub fn has(&self, id: Id<Appliance>) -> bool {
        self.folder_of(id).exists() || Path::new(&format!("/run/netns/test-{id}")).exists()
    }

    pub async fn remove(&mut self, id: Id<Appliance>) {
        let pids = pids(id);
        self.assign(false, vec![(id, None)]).await;
        until(|| !self.has(id)).await;
        assert!(!pids.iter().any(is_alive));
    }
}

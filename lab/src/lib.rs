//! A whole cloud on one machine, for users, tests and benchmarks alike.
//!
//! The server runs on the host's loopback. Every node and guest, and the physical network between them, is a
//! network namespace with no route out. A relay carries each node's connections to the server. A lab keeps
//! all its state in its folder, so each command opens it again.

mod api;
mod daemon;
mod fabric;
mod guest;
mod guest_network;
mod lifecycle;
mod migration;
mod namespace;
mod part;
mod plan;
mod relay;
mod session;
mod switch;
mod tool;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use api::plain_http;
use daemon::Daemon;
pub use daemon::StopMode;
pub use guest_network::Lease;
pub use namespace::Namespace;
pub use part::Part;
use plan::Plan;
pub use plan::{Datapath, METADATA_ADDRESS, Node, Options, Server};
pub use session::Session;

const PLAN_FILE: &str = "lab.json";
/// The host on `physnet1` that stands for the rest of the world.
pub const OUTSIDE: &str = "outside";
/// The namespace that holds the underlay and the physical networks.
pub const WIRE: &str = "wire";

#[derive(Debug, thiserror::Error)]
#[error("gave up after {seconds} s (see --timeout): {pending}")]
struct TimedOut {
    seconds: u64,
    pending: String,
}

/// A lab that is up, or on its way.
pub struct Lab {
    dir: PathBuf,
    plan: Plan,
    /// How long any one wait may last.
    timeout: Duration,
    session: Arc<Session>,
}

impl Lab {
    pub fn open(dir: &Path, timeout: Duration) -> Result<Self> {
        Self::find(dir, timeout)?.with_context(|| {
            format!(
                "there is no lab in {}: start one with `deuteron lab up`, or name its folder with --dir",
                dir.display()
            )
        })
    }

    /// The lab in `dir`, if there is one.
    pub fn find(dir: &Path, timeout: Duration) -> Result<Option<Self>> {
        tool::require_root()?;
        let dir = std::path::absolute(dir)?;
        let file = dir.join(PLAN_FILE);
        let text = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let plan = serde_json::from_slice(&text)
            .with_context(|| format!("{} does not describe a lab", file.display()))?;
        Ok(Some(Self { dir, plan, timeout, session: Arc::default() }))
    }

    pub fn with_session(self, session: Session) -> Self {
        Self { session: session.into(), ..self }
    }

    /// There is at least one.
    pub fn servers(&self) -> &[Server] {
        &self.plan.servers
    }

    /// Of the first server.
    pub fn url(&self) -> String {
        self.servers()[0].url()
    }

    pub fn datapath(&self) -> Datapath {
        self.plan.datapath
    }

    pub fn nodes(&self) -> &[Node] {
        &self.plan.nodes
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        self.nodes().iter().find(|node| node.name == name).with_context(|| {
            format!("this lab has no node {name:?}: its nodes are node1 to node{}", self.nodes().len())
        })
    }

    /// The namespace of a node, a guest, [`OUTSIDE`] or [`WIRE`].
    pub fn namespace(&self, name: &str) -> Namespace {
        Namespace::named(format!("{}{name}", self.plan.namespace_prefix))
    }

    /// The namespace that a node's agent makes. No guest's name has a colon.
    pub fn service_namespace(&self, node: &str) -> Namespace {
        self.namespace(&format!("{node}:services"))
    }

    /// A command that runs `program` in a guest, a node, [`OUTSIDE`] or [`WIRE`].
    pub fn command(&self, name: &str, program: impl AsRef<std::ffi::OsStr>) -> Result<Command> {
        if let Ok(node) = self.node(name) {
            return Ok(self.switch(node).command(program));
        }
        if [OUTSIDE, WIRE].contains(&name) {
            return Ok(self.namespace(name).command(program));
        }
        let guest = self
            .guest(name)
            .with_context(|| format!("{name:?} is not a guest, a node, `{OUTSIDE}` or `{WIRE}`"))?;
        Ok(guest.command(program))
    }

    /// Polls `obstacle` until it finds none. Fails at once if one of `needed` has ended.
    fn wait(&self, needed: &[Daemon], mut pending: impl FnMut() -> Result<Option<String>>) -> Result<()> {
        let start = Instant::now();
        let mut next_report = Duration::from_secs(5);
        loop {
            let found = pending();
            needed.iter().try_for_each(Daemon::require_running)?;
            let Some(pending) = found? else { return Ok(()) };
            let waited = start.elapsed();
            if waited > self.timeout {
                bail!(TimedOut { seconds: self.timeout.as_secs(), pending });
            }
            if waited > next_report {
                eprintln!("Still waiting: {pending}");
                next_report *= 2;
            }
            std::thread::sleep((waited / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)));
        }
    }
}

/// Runs `job` for every item at once, and returns the first error when all have ended.
fn in_parallel<T: Sync>(items: &[T], job: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| job(item))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

//! A program that outlives the agent. It leads a process group, by which the next agent finds it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use deuteron_topology::Program;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use tokio::time::{Instant, sleep};

use super::log::{Log, open_pipe};
use super::sandbox::Sandbox;
use crate::ApplianceSettings;
use crate::linux::namespace::Namespace;

/// How long a program may take to start, to answer or to end.
pub const TIMEOUT: Duration = Duration::from_secs(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A program that has not answered for this long is ended, and so started again.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// Tenants decide how busy the programs are, so the switch and the agent go first.
const NICENESS: &str = "5";

/// Where distributions put a program.
pub struct Executable {
    pub program: Program,
    /// Also the name of its process.
    pub file_name: &'static str,
    pub folders: &'static [&'static str],
}

impl Executable {
    pub fn find(&self) -> Option<PathBuf> {
        self.folders.iter().map(|folder| Path::new(folder).join(self.file_name)).find(|path| path.is_file())
    }
}

pub struct Daemon {
    program: Program,
    file_name: &'static str,
    path: Option<PathBuf>,
    process: Process,
    log: Option<Log>,
    silent_since: Option<Instant>,
}

enum Process {
    /// An earlier agent may have left one.
    Unknown,
    Absent,
    Adopted(Pid),
    Own(Child),
}

impl Daemon {
    pub fn new(&Executable { program, file_name, .. }: &Executable, settings: &ApplianceSettings) -> Self {
        let path = settings.programs.get(&program).cloned();
        Self { program, file_name, path, process: Process::Unknown, log: None, silent_since: None }
    }

    pub async fn is_running(&mut self, sandbox: &Sandbox) -> Result<bool> {
        Ok(self.leader(sandbox).await?.is_some())
    }

    pub async fn start(
        &mut self,
        sandbox: &Sandbox,
        arguments: &[&str],
        environment: &[(&str, &str)],
    ) -> Result<()> {
        let (title, name) = (self.program.name, self.file_name);
        let path = self.path.as_ref().with_context(|| format!("this node has no {title}"))?;
        let mut command = Command::new("nice");
        command.args(["-n", NICENESS]).arg(path);
        command.args(arguments).env_clear().envs(environment.iter().copied());
        command.current_dir("/").process_group(0).stdin(Stdio::null());
        self.log = Some(Log::open(&sandbox.folder, name).context("cannot open the log")?);
        let child = sandbox.inside(move || {
            let pipe = open_pipe(Path::new("/run"), name)?;
            Ok(command.stdout(pipe.try_clone()?).stderr(pipe).spawn()?)
        });
        self.process = Process::Own(child.await.with_context(|| format!("cannot start {title}"))?);
        self.silent_since = None;
        tracing::debug!("started {title} for the appliance {}", sandbox.id);
        Ok(())
    }

    pub async fn stop(&mut self, sandbox: &Sandbox) -> Result<()> {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let Some(leader) = self.leader(sandbox).await? else { return Ok(()) };
            _ = killpg(leader, signal);
            let deadline = Instant::now() + TIMEOUT;
            while self.is_running(sandbox).await? && Instant::now() < deadline {
                sleep(POLL_INTERVAL).await;
            }
        }
        if self.is_running(sandbox).await? {
            bail!("{} does not end", self.program.name);
        }
        Ok(())
    }

    /// Stops one of its worker processes.
    pub async fn stop_worker(&mut self, sandbox: &Sandbox, worker: Pid) -> Result<()> {
        if self.leader(sandbox).await?.is_some_and(|leader| getpgid(Some(worker)) == Ok(leader)) {
            _ = kill(worker, Signal::SIGTERM);
        }
        Ok(())
    }

    /// Returns the result of a request to the program, and stops a program that has long failed to answer.
    pub async fn check_response<T>(&mut self, sandbox: &Sandbox, answer: Result<T>) -> Result<T> {
        if answer.is_ok() {
            self.silent_since = None;
        } else if self.silent_since.get_or_insert_with(Instant::now).elapsed() > MAX_SILENCE {
            self.stop(sandbox).await?;
        }
        answer.with_context(|| format!("{} does not answer", self.program.name))
    }

    /// What it has written since the last call.
    pub fn output(&mut self) -> String {
        self.log.as_mut().map(Log::drain).unwrap_or_default()
    }

    async fn leader(&mut self, sandbox: &Sandbox) -> Result<Option<Pid>> {
        let name = self.file_name;
        if let Process::Unknown = self.process {
            let namespace = sandbox.namespace.clone();
            let found = tokio::task::spawn_blocking(move || find(&namespace, name)).await?;
            self.log = found.and_then(|_| Log::open(&sandbox.folder, name).ok());
            self.process = found.map_or(Process::Absent, Process::Adopted);
        }
        let leader = match &mut self.process {
            Process::Adopted(pid) => is_leader(&sandbox.namespace, name, *pid).then_some(*pid),
            Process::Own(child) => {
                matches!(child.try_wait(), Ok(None)).then(|| Pid::from_raw(child.id().cast_signed()))
            }
            Process::Unknown | Process::Absent => None,
        };
        if leader.is_none() {
            self.process = Process::Absent;
        }
        Ok(leader)
    }
}

fn find(namespace: &Namespace, name: &str) -> Option<Pid> {
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut processes =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    processes.find(|&process| is_leader(namespace, name, process))
}

fn is_leader(namespace: &Namespace, name: &str, process: Pid) -> bool {
    getpgid(Some(process)) == Ok(process)
        && namespace.holds(process)
        && fs::read_to_string(format!("/proc/{process}/comm")).is_ok_and(|found| found.trim_end() == name)
}

//! Processes that outlive the command that started them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::tool;

const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const LOG_LINES_SHOWN: usize = 15;

#[derive(Clone, Copy)]
pub enum StopMode {
    /// SIGTERM, then SIGKILL if that is not obeyed.
    Stop,
    Kill,
}

/// A process known by two files: `NAME.process` identifies it, and `NAME.log` takes its output.
pub(crate) struct Daemon {
    record: PathBuf,
    log: PathBuf,
}

impl Daemon {
    pub fn new(dir: &Path, name: &str) -> Self {
        Self { record: dir.join(format!("{name}.process")), log: dir.join(format!("{name}.log")) }
    }

    /// Starts `command` in a session of its own, unless the daemon already runs. A frozen one is thawed.
    pub fn start(&self, command: &Command) -> Result<()> {
        if self.is_running() {
            self.signal(Signal::SIGCONT);
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(&self.log)?;
        let child = tool::command("setsid")
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))))
            .env("NO_COLOR", "1")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot run setsid")?;
        self.adopt(Pid::from_raw(child.id().try_into()?))
    }

    /// Takes a process that another program has started for this daemon.
    pub fn adopt(&self, pid: Pid) -> Result<()> {
        Ok(fs::write(&self.record, format!("{pid} {}", identity(pid).unwrap_or_default()))?)
    }

    pub fn pid(&self) -> Option<Pid> {
        let record = fs::read_to_string(&self.record).ok()?;
        let (pid, recorded) = record.split_once(' ')?;
        let pid = Pid::from_raw(pid.parse().ok()?);
        (identity(pid)? == recorded).then_some(pid)
    }

    pub fn has_started(&self) -> bool {
        self.record.exists()
    }

    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    pub fn require_running(&self) -> Result<()> {
        ensure!(self.is_running(), "a process of the lab has ended. {}", self.log_tail());
        Ok(())
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
        format!("The end of {}:\n{}", self.log.display(), tail.join("\n"))
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid() {
            // It may have ended since it was looked up.
            let _ = kill(pid, signal);
        }
    }

    /// Returns when the process is gone.
    pub fn end(&self, mode: StopMode) -> Result<()> {
        let signals: &[_] = match mode {
            StopMode::Stop => &[Signal::SIGTERM, Signal::SIGKILL],
            StopMode::Kill => &[Signal::SIGKILL],
        };
        for &signal in signals {
            self.signal(signal);
            self.signal(Signal::SIGCONT);
            let start = Instant::now();
            while start.elapsed() < STOP_TIMEOUT {
                if !self.is_running() {
                    return Ok(());
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        bail!("the process in {} outlived SIGKILL", self.record.display())
    }
}

/// What tells a live process from any other that gets its id: the boot, and its start time in it.
fn identity(pid: Pid) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads, started) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    // A zombie keeps its sockets until its last thread has gone.
    if matches!(state, "Z" | "X") && threads.parse::<u32>().ok()? <= 1 {
        return None;
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{} {started}", boot.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_another_process_with_the_same_id_is_not_believed() {
        let dir = tempfile::tempdir().unwrap();
        let daemon = Daemon::new(dir.path(), "sleeper");
        daemon.start(Command::new("sleep").arg("600")).unwrap();
        let record = fs::read_to_string(&daemon.record).unwrap();

        fs::write(&daemon.record, format!("{record}0")).unwrap();
        daemon.end(StopMode::Kill).unwrap();
        fs::write(&daemon.record, record).unwrap();
        assert!(daemon.is_running());

        daemon.end(StopMode::Stop).unwrap();
        assert!(!daemon.is_running());
    }
}

//! Named network namespaces.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::tool;

const NAMES: &str = "/run/netns";

#[derive(Clone)]
pub struct Namespace {
    name: String,
}

impl Namespace {
    pub(crate) fn named(name: String) -> Self {
        Self { name }
    }

    pub(crate) fn all_starting_with(prefix: &str) -> Vec<Self> {
        let entries = fs::read_dir(NAMES).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.starts_with(prefix)).map(Self::named).collect()
    }

    /// Its name for `ip netns`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn exists(&self) -> bool {
        Path::new(NAMES).join(&self.name).exists()
    }

    /// Runs `job` on a thread inside the namespace. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, job: impl FnOnce() -> T + Send) -> Result<T> {
        let inside = || {
            setns(File::open(Path::new(NAMES).join(&self.name))?, CloneFlags::CLONE_NEWNET)?;
            anyhow::Ok(job())
        };
        std::thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .with_context(|| format!("cannot enter the network namespace {}", self.name))
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = tool::command("ip");
        command.args(["netns", "exec", &self.name]).arg(program);
        command
    }

    /// For a program that names namespaces: under `ip netns exec`, those names would end with it.
    pub fn command_sharing_mounts(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = tool::command("nsenter");
        command.arg(format!("--net={NAMES}/{}", self.name)).arg(program);
        command
    }

    /// Creates it with loopback up, and with `settings` for the interfaces to come.
    pub(crate) fn create(&self, settings: &[(&str, &str)]) -> Result<()> {
        tool::run(tool::command("ip").args(["netns", "add", &self.name]))?;
        // A new namespace inherits these from the host, and a lab should not.
        self.set(&[
            ("ipv4/ip_forward", "0"),
            ("ipv4/conf/all/rp_filter", "0"),
            ("ipv4/conf/default/rp_filter", "0"),
        ])?;
        self.set(settings)?;
        self.ip(["link set lo up".into()])
    }

    /// Writes settings under `/proc/sys/net`, passing over those that this kernel lacks.
    pub(crate) fn set(&self, settings: &[(&str, &str)]) -> Result<()> {
        self.enter(|| {
            settings.iter().try_for_each(|(key, value)| {
                match fs::write(format!("/proc/sys/net/{key}"), value) {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                    other => other.with_context(|| format!("cannot set {key} in {}", self.name)),
                }
            })
        })?
    }

    /// Runs each line as an `ip` command.
    pub(crate) fn ip(&self, lines: impl IntoIterator<Item = String>) -> Result<()> {
        let batch: String = lines.into_iter().map(|line| line + "\n").collect();
        self.enter(|| tool::run_with_input(tool::command("ip").args(["-batch", "-"]), &batch))?.map(drop)
    }

    pub(crate) fn has_link(&self, name: &str) -> bool {
        self.enter(|| nix::net::if_::if_nametoindex(name).is_ok()).unwrap_or(false)
    }

    pub(crate) fn has_address(&self, interface: &str, address: Ipv4Addr) -> Result<bool> {
        let show = ["address", "show", "dev", interface, "to", &address.to_string()];
        Ok(!self.enter(|| tool::run(tool::command("ip").args(show)))??.trim().is_empty())
    }

    /// Makes it finish checksums and cut segments before it sends.
    pub(crate) fn disable_offload(&self, interface: &str) -> Result<()> {
        self.enter(|| tool::run(tool::command("ethtool").args(["-K", interface, "tx", "off"])))?.map(drop)
    }

    /// Deletes it, with its interfaces and whatever still runs in it.
    pub(crate) fn destroy(&self) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        let pids = tool::run(tool::command("ip").args(["netns", "pids", &self.name]))?;
        for pid in pids.lines().filter_map(|line| line.parse().ok()).map(Pid::from_raw) {
            if pid != Pid::this() {
                // It may have ended since it was listed.
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
        tool::run(tool::command("ip").args(["netns", "delete", &self.name])).map(drop)
    }
}

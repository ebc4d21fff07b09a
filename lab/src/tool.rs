//! The system's programs that a lab is built with.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::Datapath;

/// Each program that every lab needs, with its Debian package.
const NEEDED: [(&str, &str); 10] = [
    ("ip", "iproute2"),
    ("ethtool", "ethtool"),
    ("nsenter", "util-linux"),
    ("setsid", "util-linux"),
    ("ovs-vswitchd", "openvswitch-switch"),
    ("ovs-vsctl", "openvswitch-switch"),
    ("ovs-ofctl", "openvswitch-switch"),
    ("ovs-appctl", "openvswitch-switch"),
    ("ovsdb-server", "openvswitch-switch"),
    ("ovsdb-tool", "openvswitch-switch"),
];

/// `PATH`, and the folders that it tends to lack after `su`.
pub fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path());
    command
}

pub fn require_root() -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "a lab is made of network namespaces: run this with sudo");
    Ok(())
}

pub fn require(programs: &[(&str, &str)]) -> Result<()> {
    let path = search_path();
    let missing: Vec<_> = programs
        .iter()
        .filter(|(program, _)| !std::env::split_paths(&path).any(|dir| dir.join(program).is_file()))
        .map(|(program, package)| format!("{program} (package {package})"))
        .collect();
    ensure!(missing.is_empty(), "the lab needs programs that are not installed: {}", missing.join(", "));
    Ok(())
}

/// Checks that this machine can hold a lab, and says on which datapath.
pub fn check_machine(wanted: Option<Datapath>) -> Result<Datapath> {
    require(&NEEDED)?;
    // Asking for the netlink family also makes the kernel load the module.
    let has_module = run(command("genl").args(["ctrl", "get", "name", "ovs_datapath"]))
        .is_ok_and(|answer| answer.contains("ovs_datapath"));
    let datapath = wanted.unwrap_or(if has_module { Datapath::Kernel } else { Datapath::Userspace });
    match datapath {
        Datapath::Kernel => ensure!(has_module, "the kernel datapath needs the openvswitch module"),
        Datapath::Userspace => {
            ensure!(Path::new("/dev/net/tun").exists(), "the userspace datapath needs /dev/net/tun");
        }
    }
    Ok(datapath)
}

/// Runs `command` to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    run_with_input(command, "")
}

pub fn run_with_input(command: &mut Command, input: &str) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run `{line}`"))?;
    let written = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` failed: {}", format!("{stderr}{input}").trim());
    written.transpose()?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

//! Finding, crashing and moving the program that a feature runs on a gateway node.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use deuteron_tests::{Lab, Record, run, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub fn appliance_namespaces(lab: &Lab, node: &str) -> Vec<String> {
    let prefix = format!("{}-", lab.parts.service_namespace(node).name());
    let names = fs::read_dir("/run/netns").unwrap().flatten().flat_map(|it| it.file_name().into_string());
    names.filter(|name| name.starts_with(&prefix)).collect()
}

/// The only appliance of a lab.
pub struct Appliance<'a> {
    pub lab: &'a Lab,
    pub device_owner: &'a str,
    pub process: &'a str,
}

impl Appliance<'_> {
    pub fn port(&self) -> Record {
        let mut ports = self.lab.api.list("port");
        ports.retain(|port| port["device_owner"] == self.device_owner);
        assert_eq!(ports.len(), 1, "{ports:?}");
        ports.remove(0)
    }

    pub fn node(&self) -> String {
        self.port().text("binding:host_id").into()
    }

    pub fn pids(&self) -> BTreeSet<i32> {
        let inside = |name| run(Command::new("ip").args(["netns", "pids"]).arg(name)).stdout;
        let all = String::from_iter(appliance_namespaces(self.lab, &self.node()).into_iter().map(inside));
        let is_it = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == self.process)
        };
        all.lines().filter(is_it).map(|pid| pid.parse().unwrap()).collect()
    }

    /// Kills its program, and waits for another to start.
    #[track_caller]
    pub fn crash(&self) {
        let old = self.pids();
        assert!(!old.is_empty(), "{} does not run on {}", self.process, self.node());
        for &pid in &old {
            // A worker may have ended with its master.
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        wait_until("it is restarted", || !self.pids().is_subset(&old));
    }

    /// Its program must go on, and `works` is called with and without the agent.
    #[track_caller]
    pub fn restart_agent(&self, works: impl Fn()) {
        let (node, pids) = (self.node(), self.pids());
        for verb in ["stop", "start"] {
            self.lab.control(&format!("{verb} {node}/agent"));
            works();
        }
        self.lab.settle();
        works();
        assert_eq!((self.node(), self.pids()), (node, pids));
    }

    /// Kills its node, and waits for it to run on another.
    #[track_caller]
    pub fn lose_node(&self) {
        let old = self.node();
        self.lab.control(&format!("kill {old}"));
        wait_until("it moves", || self.node() != old && !self.pids().is_empty());
    }
}

//! The service plugins, each with what `trace`, `doctor` and the topology make of it.

mod balancer;
mod clients;
mod firewall;
mod kubernetes;
mod logging;
mod port_forwarding;
mod proxy;
mod qos;
mod refusals;
mod trunks;
mod vpn;

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;

use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, Record, Value, json, run, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Returns when the next packet will meet every change so far.
#[track_caller]
fn apply(lab: &Lab) {
    lab.settle();
    lab.wait_for_caches();
}

fn v6(guest: &Guest) -> IpAddr {
    guest.addresses().find(IpAddr::is_ipv6).unwrap()
}

/// A network behind `router`, with 10.N.0.0/24 and 2001:db8:N::/64. Returns it and its IPv6 subnet.
fn dual_stack(site: &Site, router: &Record, network_type: &str, n: u8) -> (Record, Record) {
    let network = site.behind(router, network_type, &format!("10.{n}.0.0/24"));
    let modes = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    let subnet = site.api.subnet(&network, &format!("2001:db8:{n}::/64"), modes);
    site.api.add_interface(router, &subnet);
    (network, subnet)
}

/// `port` is an id, or null.
fn floating_ip(site: &Site, port: &Value) -> (Record, Ipv4Addr) {
    let fields = json!({"floating_network_id": site.external.id(), "port_id": port});
    let record = site.api.create("floatingip", fields);
    let address = record.text("floating_ip_address").parse().unwrap();
    (record, address)
}

#[track_caller]
fn trace_delivers(lab: &Lab, words: &str) -> String {
    lab.deuteron(&format!("trace {words} --json")).succeeds()
}

/// Returns the loss.
#[track_caller]
fn trace_drops(lab: &Lab, words: &str, cause: &str) -> Value {
    let mut answer: Value = lab.deuteron(&format!("trace {words} --json")).exits(1).parse().unwrap();
    assert_eq!(answer["drop"]["cause"], cause, "{answer}");
    answer["drop"].take()
}

fn doctor_finds(lab: &Lab, check: &str) -> bool {
    let outcome = lab.deuteron("doctor --json");
    let answer: Value = outcome.stdout.parse().expect(&outcome.stderr);
    answer["findings"].as_array().unwrap().iter().any(|finding| finding["check"] == check)
}

/// Returns the whole export.
#[track_caller]
fn assert_exported(lab: &Lab, kind: &str, record: &Record) -> String {
    let text = lab.deuteron("topology export --format json").succeeds();
    let picture: Value = text.parse().unwrap();
    let is_it = |vertex: &Value| vertex["kind"] == kind && vertex["id"] == record.id();
    assert!(picture["vertices"].as_array().unwrap().iter().any(is_it), "no {kind} is in {text}");
    text
}

fn appliance_namespaces(lab: &Lab, node: &str) -> Vec<String> {
    let prefix = format!("{}-", lab.parts.service_namespace(node).name());
    let names = fs::read_dir("/run/netns").unwrap().flatten().flat_map(|it| it.file_name().into_string());
    names.filter(|name| name.starts_with(&prefix)).collect()
}

/// The only appliance of a lab.
struct Appliance<'a> {
    lab: &'a Lab,
    device_owner: &'a str,
    process: &'a str,
}

impl Appliance<'_> {
    fn port(&self) -> Record {
        let mut ports = self.lab.api.list("port");
        ports.retain(|port| port["device_owner"] == self.device_owner);
        assert_eq!(ports.len(), 1, "{ports:?}");
        ports.remove(0)
    }

    fn node(&self) -> String {
        self.port().text("binding:host_id").into()
    }

    fn pids(&self) -> BTreeSet<i32> {
        let inside = |name| run(Command::new("ip").args(["netns", "pids"]).arg(name)).stdout;
        let all = String::from_iter(appliance_namespaces(self.lab, &self.node()).into_iter().map(inside));
        let is_it = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == self.process)
        };
        all.lines().filter(is_it).map(|pid| pid.parse().unwrap()).collect()
    }

    /// Kills its program, and waits for another to start.
    #[track_caller]
    fn crash(&self) {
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
    fn restart_agent(&self, works: impl Fn()) {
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
    fn lose_node(&self) {
        let old = self.node();
        self.lab.control(&format!("kill {old}"));
        wait_until("it moves", || self.node() != old && !self.pids().is_empty());
    }
}

//! One control plane's turn: the same work under the same clock, whichever it is.

use std::path::Path;
use std::time::{Duration, Instant};

use deuteron_tests::measure::{Usage, cpu_time};
use deuteron_tests::wait_until;

use crate::cloud::{Cloud, Guest};
use crate::switch::Switch;

/// Processes are at rest once they use under a tenth of a core for this long.
const REST: Duration = Duration::from_millis(200);
const FIRST_TCP_PORT: u16 = 1000;

/// Each change returns when its ports are up, and every switch has confirmed it.
pub trait ControlPlane {
    /// Returns when every node is connected.
    fn start(dir: &Path, switches: &[Switch]) -> Self;
    fn build(&mut self, switches: &[Switch], cloud: Cloud, guests: &[Guest]);
    fn add_port(&mut self, switches: &[Switch], guest: &Guest);
    fn add_rule(&mut self, tenant: usize, tcp_port: u16);
    /// Panics if the cloud is not as it was told to be.
    fn verify(&self, guests: usize);
    fn central_pids(&self) -> Vec<u32>;
    fn agent_pids(&self) -> Vec<u32>;
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: Duration,
    /// Of the control plane, until it is at rest again.
    pub cpu: Duration,
    pub switches_cpu: Duration,
}

pub struct Round {
    /// Its `cpu` includes starting the control plane.
    pub cold: Cost,
    pub ports: Vec<Cost>,
    pub rules: Vec<Cost>,
    /// At the end.
    pub central: Usage,
    pub agents: Usage,
    pub switches: Usage,
    /// On the fullest node, after the cold start.
    pub flows: usize,
}

/// Also returns the switches as they are after it, with the control plane gone.
pub fn play<P: ControlPlane>(dir: &Path, cloud: Cloud) -> (Round, Vec<Switch>) {
    let (first, later) = (cloud.first_guests(), cloud.later_guests());
    let switches =
        Vec::from_iter((0..cloud.nodes).map(|node| Switch::start(dir, node, first.iter().chain(&later))));
    let mut plane = P::start(&dir.join("control"), &switches);
    let meter = Meter {
        plane: [plane.central_pids(), plane.agent_pids()].concat(),
        switches: switches.iter().map(|switch| switch.daemon.pid()).collect(),
    };
    meter.wait_for_rest();

    let starting = total_cpu(&meter.plane);
    let mut cold = meter.cost(|| plane.build(&switches, cloud, &first));
    cold.cpu += starting;
    let flows = switches.iter().map(Switch::flows).max().unwrap();
    let ports = later.iter().map(|guest| meter.cost(|| plane.add_port(&switches, guest))).collect();
    let rule = |n| meter.cost(|| plane.add_rule(n * 7 % cloud.tenants(), FIRST_TCP_PORT + n as u16));
    let rules = (0..cloud.changes).map(rule).collect();

    let usage = |pids: &[u32]| pids.iter().copied().map(Usage::of).sum();
    let (central, agents) = (usage(&plane.central_pids()), usage(&plane.agent_pids()));
    let round = Round { cold, ports, rules, central, agents, switches: usage(&meter.switches), flows };
    plane.verify(first.len() + later.len());
    (round, switches)
}

/// Watches processes.
pub struct Meter {
    pub plane: Vec<u32>,
    pub switches: Vec<u32>,
}

impl Meter {
    pub fn cost(&self, change: impl FnOnce()) -> Cost {
        let (cpu, switches_cpu) = (total_cpu(&self.plane), total_cpu(&self.switches));
        let start = Instant::now();
        change();
        let wall = start.elapsed();
        self.wait_for_rest();
        Cost {
            wall,
            cpu: total_cpu(&self.plane) - cpu,
            switches_cpu: total_cpu(&self.switches) - switches_cpu,
        }
    }

    pub fn wait_for_rest(&self) {
        let used = || total_cpu(&self.plane) + total_cpu(&self.switches);
        wait_until("the control plane and the switches are at rest", || {
            let before = used();
            std::thread::sleep(REST);
            used() - before < REST / 10
        });
    }
}

fn total_cpu(pids: &[u32]) -> Duration {
    pids.iter().copied().map(cpu_time).sum()
}

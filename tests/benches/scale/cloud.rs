//! A lab whose server also has many simulated nodes.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use deuteron_tests::measure::cpu_time;
use deuteron_tests::{Lab, Record, Value, json, wait_for, wait_until};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::simulator::{self, Simulator};

/// They come last among the hosts, and have tunnels alone.
pub const REAL_NODES: [&str; 3] = ["node1", "node2", "node3"];
const NODES_TO_A_GATEWAY: usize = 50;
/// As many as one router uses.
const FEWEST_GATEWAYS: usize = 3;
const POLL: Duration = Duration::from_millis(20);
const IDLE_SAMPLE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub struct Cloud {
    pub simulator: Simulator,
    pub lab: Lab,
    /// Real ones included.
    pub nodes: usize,
    random: StdRng,
}

/// A port, and the number of the node that it is or will be bound to.
pub type Placed = (Record, usize);

impl Cloud {
    pub fn start(nodes: usize) -> Self {
        let lab = Lab::up(&format!("--nodes {0} --compute-only {0}", REAL_NODES.len()));
        let gateways = FEWEST_GATEWAYS.max(nodes / NODES_TO_A_GATEWAY);
        let mut simulator = Simulator::join(&lab.api, nodes - REAL_NODES.len(), gateways);
        simulator.connect();
        let cloud = Self { simulator, lab, nodes, random: StdRng::seed_from_u64(7) };
        cloud.wait_for_every_switch();
        cloud
    }

    pub fn simulated_nodes(&self) -> usize {
        self.nodes - REAL_NODES.len()
    }

    /// One of the first `among`.
    pub fn random(&mut self, among: usize) -> usize {
        self.random.random_range(0..among)
    }

    /// The fields that bind a port.
    pub fn binding(&self, node: usize) -> Value {
        json!({"binding:host_id": self.host(node), "device_owner": "compute:nova"})
    }

    fn host(&self, node: usize) -> String {
        node.checked_sub(self.simulated_nodes())
            .map_or_else(|| simulator::host_name(node), |real| REAL_NODES[real].into())
    }

    pub fn plug(&self, ports: &[Placed]) {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        ports.iter().for_each(|(port, node)| by_node.entry(*node).or_default().push(port.id()));
        for (node, ports) in by_node {
            if node < self.simulated_nodes() {
                self.simulator.plug(node, ports);
                continue;
            }
            let add = |id: &&str| {
                format!(
                    " -- add-port br-int tap{id:.11} -- set interface tap{id:.11} type=internal external_ids:iface-id={id}"
                )
            };
            self.lab
                .exec(&self.host(node), &format!("ovs-vsctl{}", String::from_iter(ports.iter().map(add))));
        }
    }

    pub fn wait_until_active(&self, ports: &[Placed]) {
        let query = "/v2.0/ports?device_owner=compute:nova&status=DOWN&status=ERROR&limit=1";
        // Asking after one port costs the server nothing, and looking for any takes a scan.
        ports
            .iter()
            .step_by(1 + ports.len() / 100)
            .for_each(|(port, _)| self.lab.api.wait_for_status(port, "ACTIVE"));
        wait_for(|| self.lab.api.get(query)["ports"].take(), json!([]));
    }

    /// Returns when the last one confirmed.
    pub fn wait_for_every_switch(&self) -> Instant {
        let start = Instant::now();
        let bridges = self.simulator.bridges() + 2 * REAL_NODES.len();
        loop {
            if self.simulator.counts.bridges_read.load(Relaxed) >= self.simulator.bridges() {
                self.lab.api.synchronise();
                let confirmed = Instant::now();
                let switches = self.lab.api.get("/deuteron/v1/switches");
                let in_sync =
                    switches["switches"].as_array().unwrap().iter().filter(|it| it["in_sync"] == true);
                if in_sync.count() == bridges {
                    return confirmed;
                }
            }
            assert!(start.elapsed() < LONGEST_WAIT, "some switches were never programmed");
            std::thread::sleep(POLL);
        }
    }

    /// Until the server has finished what it does after a change, such as announcing addresses.
    pub fn wait_until_quiet(&self) {
        self.lab.api.synchronise();
        wait_until("the server is idle", || {
            let before = cpu_time(self.server_pid());
            std::thread::sleep(IDLE_SAMPLE);
            cpu_time(self.server_pid()) - before < IDLE_SAMPLE / 5
        });
    }

    /// Flows and meters that simulated switches were told to add or delete.
    pub fn edits(&self) -> usize {
        self.simulator.counts.edits.load(Relaxed)
    }

    /// Simulated connections that have broken.
    pub fn losses(&self) -> usize {
        self.simulator.counts.losses.load(Relaxed)
    }

    pub fn server_pid(&self) -> u32 {
        self.lab.pid("server1")
    }
}

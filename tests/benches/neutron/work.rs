//! The requests, which are the same for either server.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use deuteron_tests::{Value, json};

use crate::client::Client;

pub const CLIENTS: usize = 8;
const PORTS: &str = "/v2.0/ports";

/// A network with a /16, and a member of its project. Its ports are unbound, in the default security group.
pub struct Network {
    client: Client,
    id: String,
}

impl Network {
    pub fn create(mut client: Client) -> Self {
        let id = id_of(&client.post("/v2.0/networks", &json!({"network": {}}))["network"]);
        let subnet = json!({"network_id": id, "ip_version": 4, "cidr": "10.0.0.0/16"});
        client.post("/v2.0/subnets", &json!({"subnet": subnet}));
        Self { client, id }
    }

    pub fn reconnect(&mut self, client: Client) {
        self.client = client;
    }

    fn new_port(&self) -> Value {
        json!({"network_id": self.id})
    }

    pub fn create_port(&mut self) -> Duration {
        let took = self.client.time("POST", PORTS, &json!({"port": self.new_port()}).to_string());
        check(&self.client.answer()["port"]);
        took
    }

    /// Returns the ports made in a second. Each client sends its next request when it has its answer.
    pub fn create_ports_at_once(&self, count: usize) -> f64 {
        let body = json!({"port": self.new_port()}).to_string();
        let (taken, ready) = (AtomicUsize::new(0), Barrier::new(CLIENTS));
        let work = || {
            let mut client = self.client.twin();
            ready.wait();
            let start = Instant::now();
            while taken.fetch_add(1, Ordering::Relaxed) < count {
                client.time("POST", PORTS, &body);
            }
            (start, Instant::now())
        };
        let spans = std::thread::scope(|scope| {
            [(); CLIENTS].map(|()| scope.spawn(work)).map(|it| it.join().unwrap())
        });
        let (start, end) = spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap();
        count as f64 / (end - start).as_secs_f64()
    }

    /// In one request. Returns their ids.
    pub fn create_ports_in_bulk(&mut self, count: usize) -> Vec<String> {
        let ports = vec![self.new_port(); count];
        self.client.post(PORTS, &json!({"ports": ports}))["ports"]
            .as_array()
            .unwrap()
            .iter()
            .map(id_of)
            .collect()
    }

    /// Returns how long it took, and the ports' ids.
    pub fn list_ports(&mut self) -> (Duration, Vec<String>) {
        let took = self.client.time("GET", &format!("{PORTS}?network_id={}", self.id), "");
        let answer = self.client.answer();
        let ports = answer["ports"].as_array().unwrap();
        ports.iter().for_each(check);
        (took, ports.iter().map(id_of).collect())
    }

    pub fn show_port(&mut self, id: &str) -> Duration {
        let took = self.client.time("GET", &format!("{PORTS}/{id}"), "");
        assert_eq!(self.client.answer()["port"]["id"], id);
        took
    }

    pub fn delete_port(&mut self, id: &str) {
        self.client.time("DELETE", &format!("{PORTS}/{id}"), "");
    }
}

fn id_of(record: &Value) -> String {
    record["id"].as_str().unwrap().into()
}

/// Both servers must have done the whole job.
#[track_caller]
fn check(port: &Value) {
    for list in ["fixed_ips", "security_groups", "dns_assignment"] {
        assert_eq!(port[list].as_array().map(Vec::len), Some(1), "{list} of {port}");
    }
}

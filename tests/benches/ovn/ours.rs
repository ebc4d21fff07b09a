//! Deuteron's side: the server with its defaults, and agents that join with tokens and speak TLS.

use std::path::Path;
use std::time::{Duration, Instant};

use deuteron_tests::{Api, Daemon, TIMEOUT, Value, deuteron, json, run, wait_for, wait_until};
use reqwest::Method;

use crate::cloud::{Cloud, Guest, cidr, tenant_of};
use crate::round::ControlPlane;
use crate::switch::{Switch, plug};

/// The defaults are free, since the benchmark has its namespace to itself.
const API_ADDRESS: &str = "127.0.0.1:9696";
const SERVER_CONFIG: &str = "[ml2]\ntenant_network_types = geneve\n[quotas]\nquota_network = -1\n\
    quota_subnet = -1\nquota_port = -1\nquota_router = -1\nquota_security_group = -1\n\
    quota_security_group_rule = -1\n";
const AGENT_CONFIG: &str = "[agent]\ntunnel_types = geneve\n";
const BRIDGES_A_NODE: usize = 2;

pub struct Deuteron {
    api: Api,
    agents: Vec<Daemon>,
    server: Daemon,
    networks: Vec<String>,
    groups: Vec<String>,
}

impl Deuteron {
    /// In one request. Returns their ids.
    fn create(&self, kind: &str, records: impl Iterator<Item = Value>) -> Vec<String> {
        let (key, path) = (format!("{kind}s"), format!("/v2.0/{}s", kind.replace('_', "-")));
        let body = json!({&key: Vec::from_iter(records)});
        let (status, answer) = self.api.request(Method::POST, &path, Some(body));
        assert_eq!(status, 201, "{answer}");
        answer[&key].as_array().unwrap().iter().map(|record| record["id"].as_str().unwrap().into()).collect()
    }

    fn add_guests(&self, switches: &[Switch], guests: &[Guest]) {
        let port = |Guest { network, node, station }: &Guest| {
            json!({
                "network_id": self.networks[*network],
                "mac_address": station.mac,
                "fixed_ips": [{"ip_address": station.ip}],
                "security_groups": [self.groups[tenant_of(*network)]],
                "device_owner": "compute:nova",
                "binding:host_id": switches[*node].name,
            })
        };
        let ids = self.create("port", guests.iter().map(port));
        plug(switches, guests, &Vec::from_iter(ids.iter().map(String::as_str)));
        match &ids[..] {
            [id] => poll(|| {
                self.api.get(&format!("/v2.0/ports/{id}?fields=status"))["port"]["status"] == "ACTIVE"
            }),
            _ => poll(|| self.api.get("/v2.0/ports?status=DOWN&fields=id&limit=1")["ports"] == json!([])),
        }
        self.sync();
    }

    fn sync(&self) {
        let answer = self.api.get("/deuteron/v1/sync");
        assert_eq!(answer["confirmed"], true, "{answer}");
    }

    fn switches_in_sync(&self) -> usize {
        let answer = self.api.get("/deuteron/v1/switches");
        let is_ready = |switch: &&Value| switch["connected"] == true && switch["in_sync"] == true;
        answer["switches"].as_array().unwrap().iter().filter(is_ready).count()
    }
}

/// The API cannot wait for a status. What asking costs, and how late it notices, count against us.
fn poll(is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < TIMEOUT, "the ports did not become ACTIVE");
        std::thread::sleep((start.elapsed() / 20).max(Duration::from_micros(500)));
    }
}

impl ControlPlane for Deuteron {
    fn start(dir: &Path, switches: &[Switch]) -> Self {
        std::fs::create_dir(dir).unwrap();
        let file = |name: &str, text: &str| {
            std::fs::write(dir.join(name), text).unwrap();
            dir.join(name)
        };
        let mut serve = deuteron();
        serve.args(["serve", "--listen", API_ADDRESS, "--state-dir"]).arg(dir.join("server"));
        serve.arg("--config-file").arg(file("server.ini", SERVER_CONFIG));
        let server = Daemon::start(&mut serve, dir.join("server.log"));
        wait_until("the server listens", || std::net::TcpStream::connect(API_ADDRESS).is_ok());
        let api = Api::new(format!("http://{API_ADDRESS}"));

        let config = file("agent.ini", AGENT_CONFIG);
        let agent = |Switch { name, tunnel_ip, database, .. }: &Switch| {
            let (_, answer) = api.request(
                Method::POST,
                "/deuteron/v1/join-tokens",
                Some(json!({"host": name, "seconds": 600})),
            );
            let mut agent = deuteron();
            agent
                .env("DEUTERON_JOIN_TOKEN", answer["token"].as_str().unwrap())
                .env("OS_DEUTERON__SERVICE_NAMESPACE", name)
                .args(["agent", "--server", &api.url, "--host", name, "--ovsdb", &database.endpoint()])
                .args(["--local-ip", &tunnel_ip.to_string(), "--config-file"])
                .arg(&config)
                .arg("--state-dir")
                .arg(dir.join(name));
            Daemon::start(&mut agent, dir.join(format!("{name}.log")))
        };
        let agents = switches.iter().map(agent).collect();
        let started = Self { api, agents, server, networks: Vec::new(), groups: Vec::new() };
        wait_for(|| started.switches_in_sync(), BRIDGES_A_NODE * switches.len());
        started
    }

    fn build(&mut self, switches: &[Switch], cloud: Cloud, guests: &[Guest]) {
        let unnamed = |count| std::iter::repeat_n(json!({}), count);
        self.networks = self.create("network", unnamed(cloud.networks));
        let subnet =
            |(n, id)| json!({"network_id": id, "cidr": cidr(n), "ip_version": 4, "enable_dhcp": false});
        let subnets = self.create("subnet", self.networks.iter().enumerate().map(subnet));
        // A new group allows all egress already.
        self.groups = self.create("security_group", unnamed(cloud.tenants()));
        let from_members = |id| {
            ["IPv4", "IPv6"].map(|ip| {
                json!({"security_group_id": id, "direction": "ingress", "ethertype": ip, "remote_group_id": id})
            })
        };
        self.create("security_group_rule", self.groups.iter().flat_map(from_members));
        let routers = self.create("router", unnamed(cloud.tenants()));
        for (network, subnet) in subnets.iter().enumerate() {
            let path = format!("/v2.0/routers/{}/add_router_interface", routers[tenant_of(network)]);
            let (status, answer) = self.api.request(Method::PUT, &path, Some(json!({"subnet_id": subnet})));
            assert_eq!(status, 200, "{answer}");
        }
        self.add_guests(switches, guests);
    }

    fn add_port(&mut self, switches: &[Switch], guest: &Guest) {
        self.add_guests(switches, std::slice::from_ref(guest));
    }

    fn add_rule(&mut self, tenant: usize, tcp_port: u16) {
        let rule = json!({
            "security_group_id": self.groups[tenant],
            "direction": "ingress",
            "protocol": "tcp",
            "port_range_min": tcp_port,
            "port_range_max": tcp_port,
        });
        self.api.create("security_group_rule", rule);
        self.sync();
    }

    fn verify(&self, guests: usize) {
        let active = self.api.get("/v2.0/ports?status=ACTIVE&device_owner=compute:nova&fields=id");
        assert_eq!(active["ports"].as_array().unwrap().len(), guests, "the ports that are ACTIVE");
        assert_eq!(self.switches_in_sync(), BRIDGES_A_NODE * self.agents.len());
        run(deuteron().args(["ofctl", "diff"]).env("DEUTERON_URL", &self.api.url)).succeeds();
    }

    fn central_pids(&self) -> Vec<u32> {
        vec![self.server.pid()]
    }

    fn agent_pids(&self) -> Vec<u32> {
        self.agents.iter().map(Daemon::pid).collect()
    }
}

//! What the tenants have: for each node, five projects of a router, two networks and twenty ports.

use deuteron_tests::{Record, Value, json, merged};

use crate::cloud::{Cloud, Placed};
use crate::in_parallel;

const ROUTERS_TO_A_NODE: usize = 5;
const NETWORKS_TO_A_ROUTER: usize = 2;
const PORTS_TO_A_NETWORK: usize = 10;
const PORTS_TO_A_FLOATING_IP: usize = 10;

pub struct Tenants {
    pub external: Record,
    pub networks: Vec<Record>,
}

impl Tenants {
    /// Each port is in its project's default group, which names itself. Returns when all are `ACTIVE`.
    pub fn move_in(cloud: &mut Cloud) -> Self {
        let api = cloud.lab.api.clone();
        let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
        let external = api.create("network", merged(flat, json!({"router:external": true})));
        api.subnet(&external, "100.64.0.0/16", json!({"enable_dhcp": false}));

        let projects: Vec<_> =
            (0..cloud.nodes * ROUTERS_TO_A_NODE).map(|number| format!("{number:032x}")).collect();
        let project_of = |network: usize| &projects[network / NETWORKS_TO_A_ROUTER];
        let count = projects.len() * NETWORKS_TO_A_ROUTER;
        println!("Making {count} networks and {} routers", projects.len());
        let networks = api.create_all("network", (0..count).map(|n| json!({"project_id": project_of(n)})));
        let subnet = |(n, network): (usize, &Record)| {
            let cidr = format!("10.0.{}.0/24", n % NETWORKS_TO_A_ROUTER);
            merged(on(network), json!({"cidr": cidr, "ip_version": 4}))
        };
        let subnets = api.create_all("subnet", networks.iter().enumerate().map(subnet));
        let tenants = Self { external, networks };
        let routers = api.create_all("router", projects.iter().map(|project| tenants.router(project)));
        in_parallel(0..count, |n| api.add_interface(&routers[n / NETWORKS_TO_A_ROUTER], &subnets[n]));

        println!("Making and plugging {} ports", count * PORTS_TO_A_NETWORK);
        let hosts: Vec<_> = (0..count * PORTS_TO_A_NETWORK).map(|_| cloud.random(cloud.nodes)).collect();
        let port = |(n, &node): (usize, _)| {
            merged(on(&tenants.networks[n / PORTS_TO_A_NETWORK]), cloud.binding(node))
        };
        let ports: Vec<Placed> =
            api.create_all("port", hosts.iter().enumerate().map(port)).into_iter().zip(hosts).collect();
        tenants.give_floating_ips(cloud, &ports);
        cloud.plug(&ports);
        cloud.wait_until_active(&ports);
        tenants
    }

    pub fn router(&self, project: &str) -> Value {
        json!({"project_id": project, "external_gateway_info": {"network_id": self.external.id()}})
    }

    /// On random networks, and meant for random simulated nodes.
    pub fn unbound_ports(&self, cloud: &mut Cloud, count: usize) -> Vec<Placed> {
        let fields: Vec<_> =
            (0..count).map(|_| on(&self.networks[cloud.random(self.networks.len())])).collect();
        let ports = cloud.lab.api.create_all("port", fields);
        let ports: Vec<_> =
            ports.into_iter().map(|port| (port, cloud.random(cloud.simulated_nodes()))).collect();
        self.give_floating_ips(cloud, &ports);
        ports
    }

    fn give_floating_ips(&self, cloud: &Cloud, ports: &[Placed]) {
        let floating = |(port, _): &Placed| json!({"project_id": port["project_id"], "floating_network_id": self.external.id(), "port_id": port.id()});
        cloud.lab.api.create_all("floatingip", ports.iter().step_by(PORTS_TO_A_FLOATING_IP).map(floating));
    }
}

/// The fields that put a record on a network, in its project.
pub fn on(network: &Record) -> Value {
    json!({"network_id": network.id(), "project_id": network["project_id"]})
}

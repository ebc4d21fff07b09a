//! The cloud that both control planes build: each pair of networks has a router and a security group.

use std::net::Ipv4Addr;

use deuteron_tests::ovn::Station;

#[derive(Clone, Copy, PartialEq)]
pub struct Cloud {
    pub nodes: usize,
    pub networks: usize,
    pub ports_a_network: usize,
    /// How many ports, and how many rules, are added one at a time afterwards.
    pub changes: usize,
}

pub struct Guest {
    pub network: usize,
    pub node: usize,
    /// Its name is that of its interface.
    pub station: Station,
}

/// Which router and security group a network has.
pub fn tenant_of(network: usize) -> usize {
    network / 2
}

pub fn cidr(network: usize) -> String {
    format!("{}/24", station(network, 0).ip)
}

pub fn router_interface(network: usize) -> Station {
    station(network, 1)
}

fn station(network: usize, host: usize) -> Station {
    let [high, low] = u16::try_from(network).expect("there are too many networks").to_be_bytes();
    let host = u8::try_from(host).expect("a network has too many ports");
    Station {
        name: format!("n{network}h{host}"),
        mac: format!("fa:16:3e:{high:02x}:{low:02x}:{host:02x}"),
        ip: Ipv4Addr::new(10, high, low, host),
    }
}

impl Cloud {
    pub fn tenants(self) -> usize {
        self.networks.div_ceil(2)
    }

    /// They go round the nodes, so every node has guests on every network.
    pub fn first_guests(self) -> Vec<Guest> {
        let guest = |n| self.guest(n / self.ports_a_network, n % self.ports_a_network, n);
        (0..self.networks * self.ports_a_network).map(guest).collect()
    }

    pub fn later_guests(self) -> Vec<Guest> {
        (0..self.changes).map(|n| self.guest(n * 7 % self.networks, self.ports_a_network + n, n)).collect()
    }

    fn guest(self, network: usize, place: usize, turn: usize) -> Guest {
        Guest { network, node: turn % self.nodes, station: station(network, place + 2) }
    }
}

//! One small cloud with real guests, and how to hand its switches over to OVN.

use std::net::Ipv4Addr;

use deuteron_tests::ovn::{Changes, Ovn, Station};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Guest, Host, Lab, Record, json};
use tempfile::TempDir;

/// Is let in from anywhere. Between guests, it is the group's rule for its members that allows.
pub const PUBLIC_PORT: u16 = 443;
/// Leaves room for the option that OVN adds to Geneve.
const CONFIG: &str = "[ml2_type_geneve]\nmax_header_size = 38\n";
const MTU: u64 = 1442;
const CIDRS: [&str; 2] = ["10.0.1.0/24", "10.0.2.0/24"];
/// Each guest's name, node and network. Only node1 is on the external network.
const GUESTS: [(&str, &str, usize); 5] =
    [("a", "node2", 0), ("b", "node2", 0), ("c", "node1", 0), ("d", "node1", 1), ("public", "node1", 1)];

pub struct Path {
    pub name: &'static str,
    pub client: Host,
    pub server: Host,
    pub address: Ipv4Addr,
    pub port: u16,
}

pub struct Cloud {
    /// With its folder, once it has taken over.
    ovn: Option<(Ovn, TempDir)>,
    pub site: Site,
    guests: [Guest; GUESTS.len()],
    floating_ip: Ipv4Addr,
}

impl Cloud {
    pub fn up() -> Self {
        let site = Site::on(Lab::up_with("--nodes 2 --compute-only 1", CONFIG), json!({}));
        let networks = CIDRS.map(|cidr| site.inside("geneve", cidr));
        let group = site.api.create("security_group", json!({}));
        for ip in ["IPv4", "IPv6"] {
            site.api.rule(&group, json!({"ethertype": ip, "remote_group_id": group.id()}));
        }
        let public = json!({"protocol": "tcp", "port_range_min": PUBLIC_PORT, "port_range_max": PUBLIC_PORT});
        site.api.rule(&group, public);
        let guests = GUESTS.map(|(name, node, network)| {
            site.boot(
                name,
                node,
                &site.api.port(&networks[network], json!({"security_groups": [group.id()]})),
            )
        });
        let (_, floating_ip) = site.floating_ip(&guests[4].port);
        site.settle();
        Self { ovn: None, site, guests, floating_ip }
    }

    pub fn paths(&self) -> Vec<Path> {
        let path = |name, client, server, address, port| Path {
            name,
            client: self.site.host(client),
            server: self.site.host(server),
            address,
            port,
        };
        let [_, b, c, d, _] = self.guests.each_ref().map(Guest::ip);
        vec![
            path("Switched on one node", "a", "b", b, 5201),
            path("Switched between nodes", "a", "c", c, 5201),
            path("Routed between nodes", "a", "d", d, 5201),
            path("Out by SNAT on another node", "a", "outside", INTERNET, 5201),
            path("In by a floating IP", "outside", "public", self.floating_ip, PUBLIC_PORT),
        ]
    }

    /// The same guests, links and addresses, on restarted switches that keep nothing of Deuteron's.
    pub fn hand_to_ovn(mut self) -> Self {
        let (site, changes) = (&self.site, self.northbound());
        site.control("kill server1");
        let dir = tempfile::tempdir().unwrap();
        let mut ovn = Ovn::start(&dir.path().join("ovn"));
        for node in site.parts.nodes() {
            let name = &node.name;
            site.control(&format!("kill {name}/agent"));
            let script = format!(
                "ovs-vsctl del-br br-tun -- del-controller br-int -- clear bridge br-int protocols \
                     -- set Open_vSwitch . external_ids:ovn-bridge-datapath-type={}
                 for port in $(ovs-vsctl --bare --columns=name find port external_ids:deuteron-managed=true)
                 do ovs-vsctl del-port $port; done
                 if ovs-vsctl br-exists br-ex; then
                     ovs-vsctl del-controller br-ex -- del-fail-mode br-ex \
                         -- set Open_vSwitch . external_ids:ovn-bridge-mappings=physnet1:br-ex
                 fi",
                site.parts.datapath().ovs_name()
            );
            site.exec(name, &script);
            site.control(&format!("kill {name}/vswitchd"));
            site.control(&format!("start {name}/vswitchd --no-wait"));
            ovn.add_chassis(name, node.tunnel_ip(), |program| site.parts.command(name, program).unwrap());
        }
        ovn.write(changes);
        ovn.wait_until_up(None);
        ovn.sync();
        self.ovn = Some((ovn, dir));
        self
    }

    fn northbound(&self) -> Changes {
        let ports = self.site.api.list("port");
        let at = |ip: Ipv4Addr| station(ports.iter().find(|port| station(port).ip == ip).unwrap());
        let gateway = at(gateway_ip(&self.site.router));
        let mut changes = Changes::default();
        changes.drop_by_default();
        changes.security_group("group");
        changes.let_in_tcp("group", PUBLIC_PORT);
        changes.router("router");
        changes.flat_network("external", "physnet1");
        changes.gateway("router", "external", &gateway, "node1", UPSTREAM);
        changes.gateway_mtu(&gateway, MTU);
        for cidr in CIDRS {
            let first_address = cidr.parse::<ipnet::Ipv4Net>().unwrap().hosts().next().unwrap();
            changes.network(cidr);
            changes.interface("router", cidr, &at(first_address));
            changes.snat("router", cidr, gateway.ip);
        }
        for ((.., network), guest) in GUESTS.iter().zip(&self.guests) {
            changes.guest(CIDRS[*network], "group", &station(&guest.port));
        }
        changes.floating_ip("router", &station(&self.guests[4].port), &at(self.floating_ip));
        changes
    }

    /// Runs `job` while Deuteron's controller can answer no packet.
    pub fn without_controller(&self, job: impl FnOnce()) {
        self.site.control("freeze server1");
        job();
        self.site.control("start server1");
    }
}

fn station(port: &Record) -> Station {
    let ip = port["fixed_ips"][0]["ip_address"].as_str().unwrap().parse().unwrap();
    Station { name: port.id().into(), mac: port.text("mac_address").into(), ip }
}

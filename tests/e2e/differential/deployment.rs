//! Makes a lab hold a [`Cloud`], through the API. A guest is only a bare veth in its node.

use std::any::Any;
use std::collections::HashMap;
use std::net::IpAddr;

use deuteron_tests::frame::{mac_text, parse_mac};
use deuteron_tests::{Lab, Mac, Record, Value, json, wait_until};
use reqwest::Method;

use super::cloud::*;
use super::feature::Records;

pub fn mac(station: Station) -> Mac {
    [2, 0, 0, 0xd1, station.is_virtual.into(), station.port as u8]
}

/// Binds a port, and gives the node an interface `name` that stands for the guest's.
pub fn plug(lab: &Lab, port: &Record, node: &str, name: &str) {
    lab.api.update(port, json!({"binding:host_id": node, "device_owner": "compute:nova"}));
    let script = format!(
        "ip link show {name} || ip link add tap-{name} type veth peer name {name}
         for end in {name} tap-{name}; do ip link set $end addrgenmode none arp off; ip link set $end up; done
         ovs-vsctl add-port br-int tap-{name} -- set interface tap-{name} external_ids:iface-id={}",
        port.id()
    );
    lab.exec(node, &script);
    lab.api.wait_for_status(port, "ACTIVE");
}

pub fn interface_name(port: usize) -> String {
    format!("port{port}")
}

pub struct Deployment<'a> {
    pub lab: &'a Lab,
    pub cloud: Cloud,
    pub external: Record,
    pub networks: Vec<(Record, [Record; 2])>,
    pub ports: Vec<Record>,
    /// For each port, the one that is bound: itself, or its parent.
    plugged: Vec<Record>,
    pub groups: Vec<Record>,
    rules: HashMap<(usize, Rule), Record>,
    address_groups: Vec<Record>,
    routers: Vec<Record>,
    pub floating_ips: Vec<Record>,
    features: Vec<Box<dyn Records>>,
}

impl<'a> Deployment<'a> {
    /// `cloud` must be bare.
    pub fn new(lab: &'a Lab, cloud: Cloud) -> Self {
        let api = &lab.api;
        let network = |kind: &str, is_external: bool, addresses: [IpAddr; 2]| {
            let mut fields = json!({"provider:network_type": kind, "router:external": is_external});
            if ["flat", "vlan"].contains(&kind) {
                fields["provider:physical_network"] = "physnet1".into();
            }
            let network = api.create("network", fields);
            let subnets = addresses.map(|gateway| {
                let fields = json!({"enable_dhcp": false, "gateway_ip": gateway});
                api.subnet(&network, &subnet_of(gateway).to_string(), fields)
            });
            (network, subnets)
        };
        let external = network("flat", true, FAMILIES.map(|family| family.external(1))).0;
        let tenant =
            |it: &Network| network(it.kind, false, FAMILIES.map(|family| family.tenant(it.block, 1)));
        let networks: Vec<_> = cloud.networks.iter().map(tenant).collect();
        let port = |(index, port): (usize, &Port)| {
            let fields = json!({
                "name": interface_name(index),
                "mac_address": mac_text(mac(Station::own(index))),
                "fixed_ips": FAMILIES.map(|family| json!({"ip_address": cloud.fixed_ip(index, family)})),
                "security_groups": [],
            });
            let record = api.port(&networks[port.network].0, fields);
            let parent = cloud.features.iter().find_map(|it| it.create_parent(api, index, &record));
            let plugged = parent.unwrap_or_else(|| record.clone());
            plug(lab, &plugged, NODES[port.node], &interface_name(index));
            api.wait_for_status(&record, "ACTIVE");
            (record, plugged)
        };
        let group = |group: &Group| api.create("security_group", json!({"stateful": group.stateful}));
        let groups: Vec<_> = cloud.groups.iter().map(group).collect();
        let first_rule = |rule: Record| {
            let group = groups.iter().position(|group| rule["security_group_id"] == group.id())?;
            let family = if rule["ethertype"] == "IPv4" { Family::V4 } else { Family::V6 };
            Some(((group, Rule::all_out(family)), rule))
        };
        let (ports, plugged) = cloud.ports.iter().enumerate().map(port).unzip();
        let mut deployment = Self {
            ports,
            plugged,
            features: Vec::new(),
            rules: api.list("security_group_rule").into_iter().filter_map(first_rule).collect(),
            address_groups: cloud
                .address_groups
                .iter()
                .map(|_| api.create("address_group", json!({})))
                .collect(),
            routers: cloud.routers.iter().map(|_| api.create("router", json!({}))).collect(),
            floating_ips: Vec::new(),
            lab,
            cloud,
            external,
            networks,
            groups,
        };
        let addresses = (0..deployment.cloud.floating_ips.len()).map(floating_address);
        deployment.floating_ips = addresses.map(|address| deployment.create_floating_ip(address)).collect();
        deployment.features =
            deployment.cloud.features.iter().filter_map(|it| it.deploy(&deployment)).collect();
        deployment
    }

    pub fn create_floating_ip(&self, address: IpAddr) -> Record {
        self.lab.api.create(
            "floatingip",
            json!({"floating_network_id": self.external.id(), "floating_ip_address": address}),
        )
    }

    pub fn record_of(&self, place: Place) -> &Record {
        match place {
            Place::Port(index) => &self.ports[index],
            Place::Network(index) => &self.networks[index].0,
            Place::FloatingIp(index) => &self.floating_ips[index],
        }
    }

    /// Those of another feature.
    pub fn records<T: Records>(&self) -> &T {
        self.features.iter().find_map(|it| (&**it as &dyn Any).downcast_ref()).unwrap()
    }

    /// Makes one change of the generator's. What depends on a record goes before it does.
    pub fn change(&mut self, change: impl FnOnce(&mut Cloud)) {
        let old = self.cloud.clone();
        change(&mut self.cloud);
        for index in 0..self.features.len() {
            let mut records = self.features.remove(index);
            records.update(self, &old);
            self.features.insert(index, records);
        }
        for (index, &port) in self.cloud.floating_ips.iter().enumerate() {
            if port != old.floating_ips[index] {
                let fields = json!({"port_id": port.map(|port| self.ports[port].id())});
                self.lab.api.update(&self.floating_ips[index], fields);
            }
        }
        self.update_routers(&old);
        self.update_interfaces(&old);
        self.update_address_groups(&old);
        self.update_rules(&old);
        self.update_ports(&old);
    }

    fn put(&self, path: String, body: Value) {
        let (status, answer) = self.lab.api.request(Method::PUT, &format!("/v2.0/{path}"), Some(body));
        assert_eq!(status, 200, "{path}: {answer}");
    }

    fn update_routers(&self, old: &Cloud) {
        for (index, (router, old)) in self.cloud.routers.iter().zip(&old.routers).enumerate() {
            let update = |fields| drop(self.lab.api.update(&self.routers[index], fields));
            if router.routes != old.routes {
                let routes = router.routes.iter().map(|&(destination, port)| {
                    let next_hop = self.cloud.fixed_ip(port, Family::of(destination.addr()));
                    json!({"destination": destination, "nexthop": next_hop})
                });
                update(json!({"routes": routes.collect::<Value>()}));
            }
            if router.enabled != old.enabled {
                update(json!({"admin_state_up": router.enabled}));
            }
            if router.gateway != old.gateway {
                let addresses = FAMILIES.map(|family| json!({"ip_address": gateway_address(index, family)}));
                let info = router.gateway.map(|Gateway { snat }| {
                    json!({"network_id": self.external.id(), "enable_snat": snat, "external_fixed_ips": addresses})
                });
                update(json!({"external_gateway_info": info}));
            }
        }
    }

    fn update_interfaces(&self, old: &Cloud) {
        for ((network, old), (_, subnets)) in
            self.cloud.networks.iter().zip(&old.networks).zip(&self.networks)
        {
            for (verb, router) in [("remove", old.router), ("add", network.router)] {
                let Some(router) = router.filter(|_| network.router != old.router) else { continue };
                for subnet in subnets {
                    let path = format!("routers/{}/{verb}_router_interface", self.routers[router].id());
                    self.put(path, json!({"subnet_id": subnet.id()}));
                }
            }
        }
    }

    fn update_address_groups(&self, old: &Cloud) {
        for (index, record) in self.address_groups.iter().enumerate() {
            let (old, new) = (&old.address_groups[index], &self.cloud.address_groups[index]);
            for (verb, these, those) in [("remove", old, new), ("add", new, old)] {
                for prefix in these.iter().filter(|prefix| !those.contains(prefix)) {
                    self.put(
                        format!("address-groups/{}/{verb}_addresses", record.id()),
                        json!({"addresses": [prefix]}),
                    );
                }
            }
        }
    }

    fn update_rules(&mut self, old: &Cloud) {
        for (index, (group, old)) in self.cloud.groups.iter().zip(&old.groups).enumerate() {
            for &rule in old.rules.iter().filter(|rule| !group.rules.contains(rule)) {
                self.lab.api.delete(&self.rules.remove(&(index, rule)).unwrap());
            }
            for &rule in group.rules.iter().filter(|rule| !old.rules.contains(rule)) {
                let mut fields = json!({
                    "direction": if rule.direction == Direction::Ingress { "ingress" } else { "egress" },
                    "ethertype": rule.family.pick("IPv4", "IPv6"),
                    "protocol": rule.protocol.map(|number| number.to_string()),
                    "port_range_min": rule.min,
                    "port_range_max": rule.max,
                });
                match rule.remote {
                    Remote::Anyone => {}
                    Remote::Prefix(prefix) => fields["remote_ip_prefix"] = json!(prefix),
                    Remote::Group(group) => fields["remote_group_id"] = self.groups[group].id().into(),
                    Remote::AddressGroup(group) => {
                        fields["remote_address_group_id"] = self.address_groups[group].id().into();
                    }
                }
                self.rules.insert((index, rule), self.lab.api.rule(&self.groups[index], fields));
            }
        }
    }

    fn update_ports(&self, old: &Cloud) {
        for (index, (port, old)) in self.cloud.ports.iter().zip(&old.ports).enumerate() {
            let (record, name) = (&self.ports[index], interface_name(index));
            if port.node != old.node {
                self.lab.exec(NODES[old.node], &format!("ovs-vsctl del-port tap-{name}"));
                self.lab.api.wait_for_status(record, "DOWN");
                plug(self.lab, &self.plugged[index], NODES[port.node], &name);
                self.lab.api.wait_for_status(record, "ACTIVE");
            } else if port != old {
                let pair = |pair: &Pair| {
                    let is_host = pair.prefix.prefix_len() == pair.prefix.max_prefix_len();
                    let address = if is_host { json!(pair.prefix.addr()) } else { json!(pair.prefix) };
                    json!({"ip_address": address, "mac_address": mac_text(mac(pair.station))})
                };
                let fields = json!({
                    "port_security_enabled": port.secured,
                    "security_groups": port.groups.iter().map(|&group| self.groups[group].id()).collect::<Value>(),
                    "allowed_address_pairs": port.pairs.iter().map(pair).collect::<Value>(),
                });
                self.lab.api.update(record, fields);
            }
        }
    }

    /// Waits until the switches hold what is wanted, know their gateways, and have no stale cached flow.
    pub fn settle(&self) {
        self.features.iter().for_each(|records| records.settle(self));
        self.lab.settle();
        for node in NODES {
            wait_until("BFD is up", || {
                !self.lab.exec(node, "ovs-appctl bfd/show").contains("Forwarding: false")
            });
        }
        self.lab.wait_for_caches();
    }

    /// The MACs of the ports that the server made, by network (none for the external one) and address.
    pub fn router_macs(&self) -> HashMap<(Option<usize>, IpAddr), Mac> {
        let mut macs = HashMap::new();
        for port in
            self.lab.api.list("port").iter().filter(|it| it.text("device_owner").starts_with("network:"))
        {
            let network = self.networks.iter().position(|(network, _)| port["network_id"] == network.id());
            for fixed in port["fixed_ips"].as_array().unwrap() {
                let address = fixed["ip_address"].as_str().unwrap().parse().unwrap();
                macs.insert((network, address), parse_mac(port.text("mac_address")));
            }
        }
        macs
    }
}

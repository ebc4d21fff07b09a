//! Large, regular clouds, and what one change to them costs.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use deuteron_ofcontroller::compiler::{BridgeId, Compiler, Item, Program, Subject};
use deuteron_ofcontroller::port_map::{PortMap, PortState};
use deuteron_protocol::*;
use deuteron_topology::*;
use ipnet::IpNet;

/// The first nodes, which are every router's gateways.
pub const GATEWAYS: usize = 3;
/// On br-tun.
pub const PATCH_PORT: u32 = 1;
pub const TUNNEL_PORT: u32 = 2;

pub struct Deployment {
    pub model: Model,
    pub compiler: Compiler,
    pub nodes: Vec<Id<Node>>,
    /// Every record's key is the next of these.
    numbers: u32,
    slots: HashMap<Id<Node>, u16>,
    attached: BTreeMap<BridgeId, Vec<Attachment>>,
    changed_bridges: Vec<BridgeId>,
    programs: HashMap<BridgeId, Program>,
}

#[derive(Debug, PartialEq)]
pub struct Cost {
    pub subjects: Vec<Subject>,
    /// The flows that each bridge is sent. One that is sent none is absent.
    pub sent: BTreeMap<BridgeId, Vec<Item>>,
}

impl Cost {
    pub fn flows(&self) -> usize {
        self.sent.values().map(Vec::len).sum()
    }

    pub fn by_node(&self) -> BTreeMap<Id<Node>, usize> {
        let mut nodes = BTreeMap::new();
        self.sent.iter().for_each(|(bridge, items)| *nodes.entry(bridge.0).or_default() += items.len());
        nodes
    }
}

#[derive(Clone, Copy)]
pub struct Net {
    pub id: Id<Network>,
    pub key: Key,
    pub subnet: Id<Subnet>,
}

pub fn flat() -> Segment {
    Segment::Flat { physnet: "wire".into() }
}

impl Deployment {
    pub fn new(nodes: usize) -> Self {
        let (model, numbers, slots, attached, changed_bridges, programs) = Default::default();
        let compiler = crate::compiler();
        let mut deployment =
            Self { model, compiler, nodes: vec![], numbers, slots, attached, changed_bridges, programs };
        (0..nodes).for_each(|_| deployment.node());
        deployment
    }

    /// Compiles all that was changed since the last call.
    pub fn cost(&mut self) -> Cost {
        let (subjects, changed) = self.compile();
        let edits = |(bridge, older): (BridgeId, Program)| {
            let edits = self.compiler.program(&bridge).edits_since(&older);
            (!edits.is_empty()).then(|| (bridge, [edits.add, edits.remove].concat()))
        };
        Cost { subjects, sent: changed.into_iter().filter_map(edits).collect() }
    }

    /// Returns what it recomputed, and the bridges that changed with their former programs.
    pub fn compile(&mut self) -> (Vec<Subject>, Vec<(BridgeId, Program)>) {
        self.compiler.set_model(self.model.clone());
        self.changed_bridges.sort();
        self.changed_bridges.dedup();
        for bridge in std::mem::take(&mut self.changed_bridges) {
            let port = |(attachment, ofport)| SwitchPort { name: String::new(), ofport, attachment };
            let ports: Vec<_> = self.attached[&bridge].iter().cloned().zip(1..).map(port).collect();
            let seen = || PortState { name: String::new(), is_live: true, is_blocked: false };
            let seen = ports.iter().map(|port| (port.ofport, seen())).collect();
            let (role, datapath_id) = (bridge.1.clone(), DatapathId(0));
            let report = BridgeReport { role, name: String::new(), datapath_id, ports };
            self.compiler.set_port_map(bridge, PortMap::agreed(&report, &seen));
        }
        let compiled = self.compiler.compile();
        assert!(self.compiler.faults().is_empty(), "{:?}", self.compiler.faults());
        let former = |bridge: BridgeId| {
            let older = self.programs.insert(bridge.clone(), self.compiler.program(&bridge));
            (bridge, older.unwrap_or_default())
        };
        (compiled.recomputed.into_iter().collect(), compiled.changed.into_iter().map(former).collect())
    }

    pub fn tunnel_address(&self, node: Id<Node>) -> IpAddr {
        self.model.get(node).unwrap().facts.local_ip.unwrap()
    }

    pub fn name<T: Record>(&mut self) -> (Id<T>, Key) {
        self.numbers += 1;
        (Id::derived(T::KIND.name, &self.numbers.to_string()), Key(self.numbers))
    }

    pub fn attach(&mut self, bridge: BridgeId, attachments: impl IntoIterator<Item = Attachment>) {
        self.attached.entry(bridge.clone()).or_default().extend(attachments);
        self.changed_bridges.push(bridge);
    }

    fn place(&mut self, node: Id<Node>) -> NodeBinding {
        let slot = self.slots.entry(node).or_default();
        *slot += 1;
        NodeBinding { node, slot: *slot }
    }

    fn node(&mut self) {
        let (id, key) = self.name();
        let address = |number: u32| IpAddr::from(Ipv4Addr::from_bits(0xc612_0000 + number));
        let facts = NodeFacts {
            local_ip: Some(address(key.0)),
            tunnel_types: [TunnelType::Vxlan].into(),
            vxlan_udp_port: NodeFacts::default_vxlan_port(),
            bridge_mappings: [("wire".into(), "br-ex".into())].into(),
            integration_bridge: "br-int".into(),
            datapath: Datapath::System,
            gateway: self.nodes.len() < GATEWAYS,
            availability_zone: NodeFacts::default_zone(),
            capabilities: deuteron_topology::Capabilities { serves_dhcp: true, ..Default::default() },
        };
        self.model
            .put(Node {
                id,
                meta: Meta::default(),
                key,
                admin_state_up: true,
                facts,
                is_draining: false,
                copied: Default::default(),
                is_down: false,
                dead_physnets: Default::default(),
                failed: Default::default(),
            })
            .unwrap();
        self.nodes.push(id);
        let (br_ex, to_br_int) = (Bridge::Physical("wire".into()), Attachment::Patch(Bridge::Integration));
        self.attach((id, Bridge::Integration), [Bridge::Tunnel, br_ex.clone()].map(Attachment::Patch));
        self.attach((id, br_ex), [to_br_int.clone()]);
        self.attach((id, Bridge::Tunnel), [to_br_int, Attachment::Tunnel(TunnelType::Vxlan)]);
        let gateways = (1..=GATEWAYS as u32).filter(|&number| number != key.0);
        let peers = gateways.map(|it| Attachment::Peer { address: address(it), kind: TunnelType::Vxlan });
        self.attach((id, Bridge::Tunnel), peers);
    }

    /// On VXLAN, with its key as its tunnel id.
    pub fn overlay(&mut self, external: bool) -> Net {
        self.network(Segment::Tunnel { kind: TunnelType::Vxlan, id: self.numbers + 1 }, external)
    }

    pub fn network(&mut self, segment: Segment, external: bool) -> Net {
        let ((id, key), (subnet, subnet_key)) = (self.name(), self.name());
        let network = Network {
            id,
            meta: Meta::default(),
            key,
            admin_state_up: true,
            shared: false,
            external,
            is_default: false,
            mtu: 1450,
            segment,
            more_segments: Vec::new(),
            zone_hints: Vec::new(),
            port_security_enabled: true,
            dns_domain: String::new(),
            attached: Default::default(),
        };
        self.model.put(network).unwrap();
        let cidr: IpNet = if external { "100.64.0.0/16" } else { "10.0.0.0/16" }.parse().unwrap();
        let record = Subnet {
            id: subnet,
            meta: Meta::default(),
            key: subnet_key,
            network: id,
            pool: None,
            cidr,
            gateway_ip: cidr.hosts().next(),
            allocation_pools: Vec::new(),
            enable_dhcp: true,
            dns_nameservers: Vec::new(),
            host_routes: Vec::new(),
            ipv6_ra_mode: None,
            ipv6_address_mode: None,
            service_types: Vec::new(),
        };
        self.model.put(record).unwrap();
        Net { id, key, subnet }
    }

    pub fn port(&mut self, network: Net, owner: &str, device_id: String) -> Port {
        let ((id, key), cidr) = (self.name(), self.model.get(network.subnet).unwrap().cidr);
        let ip_address = number_address(address_number(cidr.addr()) + u128::from(key), cidr.addr());
        let port = Port {
            id,
            meta: Meta::default(),
            key,
            network: network.id,
            mac: Mac::from_number(0xfa16_3e00_0000 + u128::from(key)),
            fixed_ips: vec![FixedIp { subnet_id: network.subnet, ip_address }],
            ip_allocation: IpAllocation::Immediate,
            admin_state_up: true,
            status: PortStatus::Down,
            device_id,
            device_owner: owner.into(),
            binding: Binding::default(),
            inactive_bindings: Vec::new(),
            has_moved: false,
            ofport: None,
            parent_port: None,
            attached: Default::default(),
            extra_dhcp_opts: Vec::new(),
            security: PortSecurity::default(),
            dns_name: String::new(),
        };
        self.model.put(port.clone()).unwrap();
        port
    }

    /// Bound and plugged. With no group, it is open.
    pub fn guest(&mut self, network: Net, node: usize, group: Option<Id<SecurityGroup>>) -> Port {
        let (mut port, node) = (self.port(network, "compute:nova", String::new()), self.nodes[node]);
        port.binding.node_binding = Some(self.place(node));
        (port.security.enabled, port.security.groups) = (group.is_some(), group.into_iter().collect());
        self.model.put(port.clone()).unwrap();
        self.attach((node, Bridge::Integration), [Attachment::Guest(port.id)]);
        port
    }

    /// It names itself.
    pub fn group(&mut self) -> Id<SecurityGroup> {
        let (id, key) = self.name();
        self.model.put(SecurityGroup { id, meta: Meta::default(), key, stateful: true }).unwrap();
        self.rule(id, None);
        id
    }

    /// Lets in the group's members, to one TCP port or to everything.
    pub fn rule(&mut self, group: Id<SecurityGroup>, port: Option<u16>) {
        let (id, key) = self.name();
        let rule = SecurityRule {
            id,
            meta: Meta::default(),
            key,
            group,
            direction: Direction::Ingress,
            family: Family::V4,
            protocol: port.map(|_| Protocol { name: "tcp".into(), number: 6 }),
            port_range_min: port,
            port_range_max: port,
            remote: Remote::Group(group),
            is_built_in: false,
        };
        self.model.put(rule).unwrap();
    }

    pub fn router(&mut self, inside: Net) -> Id<Router> {
        let ((id, key), (meta, options)) = (self.name(), Default::default());
        let router = Router { id, meta, key, admin_state_up: true, routes: vec![], gateway: None, options };
        self.model.put(router).unwrap();
        self.interface(id, inside);
        id
    }

    pub fn interface(&mut self, router: Id<Router>, inside: Net) {
        self.port(inside, Router::INTERFACE_OWNERS[0], router.to_string());
    }

    pub fn gateway(&mut self, router: Id<Router>, outside: Net) {
        let port = self.port(outside, Router::GATEWAY_OWNER, router.to_string()).id;
        let nodes = (0..GATEWAYS).map(|node| self.place(self.nodes[node])).collect();
        let gateway = Some(Gateway { network: outside.id, port, enable_snat: true, nodes });
        self.model.put(Router { gateway, ..self.model.get(router).unwrap().clone() }).unwrap();
    }

    pub fn floating_ip(&mut self, router: Id<Router>, outside: Net, guest: &Port) -> Port {
        let (id, key) = self.name::<FloatingIp>();
        let own = self.port(outside, FloatingIp::PORT_OWNER, id.to_string());
        let address = |port: &Port| Ipv4Addr::from_bits(address_number(port.fixed_ips[0].ip_address) as u32);
        let floating = FloatingIp {
            id,
            meta: Meta::default(),
            key,
            network: outside.id,
            own_port: own.id,
            attached: Default::default(),
            address: address(&own),
            target: Some(FloatingTarget { port: guest.id, address: address(guest), router }),
        };
        self.model.put(floating).unwrap();
        own
    }
}

//! The smallest cloud that the responder has something to say to.

use deuteron_protocol::{Attachment, Bridge, BridgeReport, DatapathId, SwitchPort};
use deuteron_topology::{Ipv6Mode, Mac, Model, Node, NodeBinding, Port, Settings, Subnet};
use serde_json::json;

use crate::compiler::{Compiler, Rules};
use crate::port_map::{PortMap, PortState};
use deuteron_packet::frame::FrameAddresses;

pub(super) const MAC: Mac = Mac([0xfa, 0x16, 0x3e, 0, 0, 1]);

/// One port, with an address of each family to lease.
pub(super) fn cloud() -> Model {
    let id = |number: u8| format!("00000000-0000-4000-8000-0000000000{number:02}");
    let record = |kind: &str, number: u8, mut fields: serde_json::Value| {
        (fields["id"], fields["key"]) = (id(number).into(), number.into());
        fields["meta"] = json!(deuteron_topology::Meta::default());
        let kind = deuteron_topology::KINDS.iter().find(|known| known.name == kind).unwrap();
        kind.decode(&fields.to_string()).unwrap()
    };
    let subnet = |cidr| json!({"network": id(1), "cidr": cidr, "enable_dhcp": true, "allocation_pools": [], "dns_nameservers": [], "host_routes": []});
    let network = json!({"admin_state_up": true, "shared": false, "external": false, "mtu": 1450, "segment": "local", "port_security_enabled": true, "dns_domain": ""});
    let port = json!({
        "network": id(1), "mac": MAC, "ip_allocation": "immediate", "admin_state_up": true, "status": "DOWN",
        "fixed_ips": [{"subnet_id": id(2), "ip_address": "10.0.0.5"}, {"subnet_id": id(3), "ip_address": "fd00::5"}],
        "device_id": "", "device_owner": "", "binding": deuteron_topology::Binding::default(), "extra_dhcp_opts": [],
        "security": deuteron_topology::PortSecurity::default(), "dns_name": "",
    });
    let mut model = Model::default();
    for stored in [
        record("network", 1, network),
        record("subnet", 2, subnet("10.0.0.0/24")),
        record("subnet", 3, subnet("fd00::/64")),
        record("port", 4, port),
    ] {
        model.put_stored(stored).unwrap();
    }
    model
}

pub(super) fn addresses(from: &str, to: &str) -> FrameAddresses {
    FrameAddresses {
        from: (MAC, from.parse().unwrap()),
        to: (Mac::BROADCAST, to.parse().unwrap()),
        hop_limit: 1,
    }
}

/// The port is plugged into a node, and is owed router advertisements.
pub(super) fn plugged() -> (Compiler, Port) {
    let (mut model, node) = (cloud(), Node::id_of("node"));
    let facts = json!({"local_ip": null, "tunnel_types": [], "bridge_mappings": {}, "integration_bridge": "", "datapath": "system", "gateway": false});
    let meta = deuteron_topology::Meta::default();
    let record = json!({"id": node, "meta": meta, "key": 1, "admin_state_up": true, "facts": facts});
    model.put(serde_json::from_value::<Node>(record).unwrap()).unwrap();
    let mut port = model.all::<Port>().next().unwrap().clone();
    (port.binding.host, port.binding.node_binding) = ("node".into(), Some(NodeBinding { node, slot: 1 }));
    let subnet = model.get(port.fixed_ips[1].subnet_id).unwrap().clone();
    model.put(Subnet { ipv6_ra_mode: Some(Ipv6Mode::Dhcpv6Stateful), ..subnet }).unwrap();
    model.put(port.clone()).unwrap();
    let ports = vec![SwitchPort { name: String::new(), ofport: 1, attachment: Attachment::Guest(port.id) }];
    let report =
        BridgeReport { role: Bridge::Integration, name: String::new(), datapath_id: DatapathId(1), ports };
    let seen = [(1, PortState { name: String::new(), is_live: true, is_blocked: false })].into();
    let mut compiler = Compiler::new(Rules::default(), Settings::default());
    compiler.set_model(model);
    compiler.set_port_map((node, Bridge::Integration), PortMap::agreed(&report, &seen));
    (compiler, port)
}

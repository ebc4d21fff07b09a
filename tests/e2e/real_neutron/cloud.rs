//! The cloud that is built in Neutron. With no Keystone, each request names its project in its body.

use deuteron_tests::{Api, Record, Value, json};
use reqwest::Method;

pub const BLUE: &str = "b10e0000000040008000000000000001";
const RED: &str = "4ed00000000040008000000000000002";

pub struct Built {
    /// The first two are on one network, and the third behind the router. The last is another project's.
    pub ports: [Record; 4],
    pub floating: Record,
}

fn of(project: &str, mut fields: Value) -> Value {
    fields["project_id"] = project.into();
    fields
}

fn blue(fields: Value) -> Value {
    of(BLUE, fields)
}

#[track_caller]
fn write(api: &Api, method: Method, path: &str, body: Value) -> Value {
    let (status, answer) = api.request(method, &format!("/v2.0/{path}"), Some(body));
    assert!(status < 300, "{path}: {answer}");
    answer
}

fn vlan(id: u16) -> Value {
    json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1", "provider:segmentation_id": id})
}

pub fn build(api: &Api) -> Built {
    let flat = json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let outside = api.create("network", flat);
    api.subnet(&outside, "203.0.113.0/24", json!({"enable_dhcp": false}));
    let tunnel = json!({"provider:network_type": "vxlan", "provider:segmentation_id": 1777});
    api.create("network", json!({"segments": [tunnel, vlan(177)]}));

    let front = api.create("network", blue(json!({"name": "blå", "description": "The front", "mtu": 1400})));
    write(api, Method::PUT, &format!("networks/{}/tags", front.id()), json!({"tags": ["a", "b"]}));
    let grant = json!({"object_type": "network", "object_id": front.id(), "action": "access_as_shared", "target_tenant": RED});
    write(api, Method::POST, "rbac-policies", json!({"rbac_policy": blue(grant)}));
    let back = api.create("network", blue(vlan(123)));
    route(api, &outside, &subnets(api, &front, &back));

    let ports = ports(api, &front, &back);
    let floating = json!({"floating_network_id": outside.id(), "port_id": ports[0].id()});
    write(api, Method::PUT, &format!("quotas/{BLUE}"), json!({"quota": {"network": 7}}));
    Built { floating: api.create("floatingip", blue(floating)), ports }
}

fn subnets(api: &Api, front: &Record, back: &Record) -> [Record; 3] {
    let scope = api.create("address_scope", json!({"name": "v6", "ip_version": 6, "shared": true}));
    let pool =
        json!({"name": "v6", "prefixes": ["fd00::/48"], "address_scope_id": scope.id(), "shared": true});
    let pool = api.create("subnetpool", pool);
    let slaac = json!({"subnetpool_id": pool.id(), "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    // Neutron picks addresses at random, and must miss those that are named in this file.
    let pools = json!([{"start": "10.1.0.100", "end": "10.1.0.199"}]);
    let narrow = json!({"allocation_pools": pools, "dns_nameservers": ["10.9.9.9", "10.8.8.8"]});
    [
        api.subnet(front, "10.1.0.0/24", blue(narrow)),
        api.subnet(front, "fd00:0:0:1::/64", blue(slaac)),
        api.subnet(back, "10.2.0.0/24", blue(json!({}))),
    ]
}

fn route(api: &Api, outside: &Record, subnets: &[Record]) {
    // This driver has Neutron add an HA network and SNAT ports.
    let profile = json!({"driver": "neutron.services.l3_router.service_providers.dvrha.DvrHaDriver"});
    let profile = write(api, Method::POST, "service_profiles", json!({"service_profile": profile}));
    let profile = json!({"service_profile": {"id": profile["service_profile"]["id"]}});
    let flavor = api.create("flavor", json!({"name": "sturdy", "service_type": "L3_ROUTER_NAT"}));
    write(api, Method::POST, &format!("flavors/{}/service_profiles", flavor.id()), profile);

    let router = json!({"external_gateway_info": {"network_id": outside.id()}, "flavor_id": flavor.id(), "distributed": true, "ha": true});
    let router = api.create("router", blue(router));
    let add = format!("routers/{}/add_router_interface", router.id());
    for subnet in subnets {
        write(api, Method::PUT, &add, json!({"subnet_id": subnet.id()}));
    }
    api.update(&router, json!({"routes": [{"destination": "10.5.0.0/16", "nexthop": "10.1.0.77"}]}));
}

fn ports(api: &Api, front: &Record, back: &Record) -> [Record; 4] {
    let port = |network: &Record, owner: &str, host: &str, mut fields: Value| {
        (fields["network_id"], fields["binding:host_id"]) = (network.id().into(), host.into());
        fields["device_owner"] = owner.into();
        api.create("port", fields)
    };
    let policy = json!({"policy": {"name": "slow", "shared": true}});
    let options = json!({
        "allowed_address_pairs": [{"ip_address": "10.1.0.200"}],
        "extra_dhcp_opts": [{"opt_name": "ntp-server", "opt_value": "10.1.0.9"}],
        "qos_policy_id": write(api, Method::POST, "qos/policies", policy)["policy"]["id"],
    });
    let guests = [
        port(front, "compute:nova", "node1", blue(json!({}))),
        port(front, "compute:nova", "node2", blue(options)),
        port(back, "compute:nova", "node2", blue(json!({}))),
        port(front, "compute:nova", "node1", of(RED, json!({}))),
    ];
    for network in [front, back] {
        port(network, "network:dhcp", "network1", blue(json!({"device_id": "dhcp-1"})));
    }
    let parent = port(back, "", "", blue(json!({})));
    api.create("trunk", blue(json!({"port_id": parent.id()})));

    let visitors =
        api.create("address_group", blue(json!({"name": "visitors", "addresses": ["203.0.113.1/32"]})));
    let public = api.create("security_group", blue(json!({"name": "public"})));
    api.rule(&public, blue(json!({"protocol": "icmp", "remote_address_group_id": visitors.id()})));
    let ssh = json!({"protocol": "tcp", "port_range_min": 22, "port_range_max": 22, "remote_ip_prefix": "0.0.0.0/0"});
    api.rule(&public, blue(ssh));
    api.update(&guests[0], json!({"security_groups": [guests[0]["security_groups"][0], public.id()]}));
    guests
}

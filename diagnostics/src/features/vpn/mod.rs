//! VPNs: a trace runs to the router's strongSwan, or starts there, and the doctor finds tunnels that are down.

mod drops;
mod export;
mod health;

use std::net::IpAddr;

use deuteron_topology::features::vpn::SiteConnection;
use deuteron_topology::{Appliance, Id, Network, Port, RecordRef, Router};

use crate::Feature;
use crate::doctor::{Check, CloudState, Finding};
use crate::export::GraphBuilder;
use crate::health::Estate;
use crate::trace::{ApplianceAction, Context, DropReport, Headers};

const VPN_DOWN: Check = Check::feature("vpn-down");

pub struct Vpn;

impl Feature for Vpn {
    fn internal_network(&self, context: &Context, network: Id<Network>) -> Option<(&'static str, RecordRef)> {
        let interfaces = context.model.referrers::<Port>(Router::interfaces_on(network));
        let mut routers = interfaces.filter_map(Port::interface_of);
        let router =
            routers.find(|&it| context.appliance_port(it).is_some_and(|port| port.network == network))?;
        Some(("VPN link", router.into()))
    }

    fn entry_port<'s>(&self, context: &'s Context, to: &Port, source: IpAddr) -> Option<&'s Port> {
        strongswan_port(context, to, source)
    }

    fn appliance_action(
        &self,
        context: &Context,
        appliance: &Appliance,
        headers: Headers,
    ) -> Option<ApplianceAction> {
        let router = appliance.router(&context.model)?;
        let connection = site_connection(context, router.id, headers.source, headers.destination)?;
        let purpose = format!("to encrypt for {}", context.name(connection.id));
        Some(ApplianceAction { purpose, record: connection.id.into() })
    }

    fn diagnose_delivery(&self, context: &Context, port: &Port, headers: Headers) -> Option<DropReport> {
        drops::outage(context, port, headers.source, headers.destination)
    }

    fn diagnose_sender(&self, context: &Context, port: &Port, headers: Headers) -> Option<DropReport> {
        drops::outage(context, port, headers.destination, headers.source)
    }

    fn check(&self, cloud: &CloudState) -> Vec<Finding> {
        cloud.model.all().filter_map(|connection| disconnected(cloud, connection)).collect()
    }

    fn affected(&self, estate: &Estate) -> Vec<Finding> {
        health::affected(estate)
    }

    fn export(&self, builder: &mut GraphBuilder) {
        export::draw(builder);
    }
}

/// The VPN connection of the router that joins an address here to one at the other site.
fn site_connection(
    context: &Context,
    router: Id<Router>,
    near: IpAddr,
    far: IpAddr,
) -> Option<&SiteConnection> {
    context.model.referrers::<SiteConnection>(router).find(|connection| {
        let mut subnets = connection.subnets.iter().filter_map(|&subnet| context.model.get(subnet));
        subnets.any(|subnet| subnet.cidr.contains(&near))
            && connection.peer.prefixes.iter().any(|prefix| prefix.contains(&far))
    })
}

/// The strongSwan from which `port` gets what a host at another site sends from `far`.
fn strongswan_port<'s>(context: &'s Context, port: &Port, far: IpAddr) -> Option<&'s Port> {
    let interfaces = context.model.referrers::<Port>(Router::interfaces_on(port.network));
    let mut routers = interfaces.filter_map(Port::interface_of).filter(|&router| context.can_read(router));
    let joins = |&router: &Id<Router>| {
        port.addresses().any(|near| site_connection(context, router, near, far).is_some())
    };
    context.appliance_port(routers.find(joins)?)
}

fn disconnected(cloud: &CloudState, connection: &SiteConnection) -> Option<Finding> {
    let is_enabled = connection.admin_state_up && cloud.model.get(connection.service)?.admin_state_up;
    (is_enabled && !connection.is_up).then(|| {
        let (name, router) = (cloud.label(connection.id), cloud.label(connection.router));
        let problem = format!("The {name} from {router} to {} is down.", connection.peer.address);
        let remedy = "Check that the peer is reached on UDP ports 500 and 4500, and that both ends agree on \
                      the key, the ids, the policies and the prefixes.";
        VPN_DOWN
            .error(problem, remedy)
            .about(connection.id)
            .losing_traffic(true)
            .depending_on([connection.router])
    })
}

#[cfg(test)]
mod tests {
    use deuteron_topology::features::vpn::VpnService;
    use deuteron_topology::{Node, NodeBinding};
    use serde_json::json;

    use super::*;
    use crate::doctor::fixtures::{cloud_of, kill, record, told};

    #[test]
    fn a_connection_that_lost_its_gateway_is_folded_into_that() {
        let (mut cloud, nil, id) = (cloud_of(&["a", "b"]), uuid::Uuid::nil(), uuid::Uuid::from_u128);
        let nodes = [NodeBinding { node: Node::id_of("a"), slot: 1 }];
        let gateway = json!({"network": nil, "port": nil, "enable_snat": true, "nodes": nodes});
        cloud.model.put(record::<Router>(json!({"routes": [], "gateway": gateway}))).unwrap();
        cloud.model.put(record::<VpnService>(json!({"id": id(1), "router": nil}))).unwrap();
        let peer = json!({
            "address": "192.0.2.1", "id": "", "local_id": "", "psk": "", "psk_serial": 0, "prefixes": [], "mtu": 1500,
            "initiator": "response-only", "dpd": {"action": "hold", "interval": 1, "timeout": 2},
        });
        let connection = json!({
            "id": id(2), "service": id(1), "router": nil, "ike_policy": nil, "ipsec_policy": nil, "subnets": [],
            "peer": peer, "is_up": false,
        });
        cloud.model.put(record::<SiteConnection>(connection)).unwrap();
        let checks =
            |cloud: &mut CloudState| Vec::from_iter(told(cloud, &[&Vpn]).into_iter().map(|it| it.check));
        assert_eq!(checks(&mut cloud), [VPN_DOWN]);
        kill(&mut cloud, "a");
        assert_eq!(checks(&mut cloud), [Check::DeadNode]);
    }
}

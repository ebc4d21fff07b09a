//! A VPN in the graph: a service of its router, with a connection for each other site.

use deuteron_topology::features::vpn::{SiteConnection, VpnService};
use deuteron_topology::{Appliance, Record};

use crate::export::{GraphBuilder, Relation, Status};

pub fn draw(builder: &mut GraphBuilder) {
    for it in builder.records::<VpnService>() {
        builder.draw(it, builder.disabled(it, it.admin_state_up), &[], String::new());
        builder.link(it, "router_id", Relation::Part, it.router.uuid(), "");
        for port in
            builder.model.get(Appliance::id_of(it.router.uuid())).into_iter().flat_map(Appliance::ports)
        {
            builder.join(port.uuid(), Relation::Serves, it.id.uuid(), String::new());
        }
    }
    for it in builder.records::<SiteConnection>() {
        let health = builder.shows(it, "status").then_some(Status::of(it.is_up));
        builder.draw(it, builder.disabled(it, it.admin_state_up).or(health), &["peer_address"], it.summary());
        let shows_prefixes = ["peer_cidrs", "peer_ep_group_id"].iter().all(|name| builder.shows(it, name));
        let prefixes =
            Vec::from_iter(it.peer.prefixes.iter().filter(|_| shows_prefixes).map(ToString::to_string));
        builder.link(it, "vpnservice_id", Relation::Part, it.service.uuid(), &prefixes.join(" "));
    }
}

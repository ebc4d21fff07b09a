//! The cloud that the faults strike: two servers, two gateways and a third node, with guests on each.

use std::ops::Deref;

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Guest, Lab, Record, json};

use super::nova::Service;
use crate::chaos::backend::Backend;
use crate::chaos::relay::Relay;

pub struct World {
    site: Site,
    pub inside: Record,
    /// On node3, which has only tunnels. It goes out by SNAT.
    pub a: Guest,
    /// On node1, with a floating IP.
    pub b: Guest,
    /// On node1 and node2, and on one VLAN.
    pub c: Guest,
    pub d: Guest,
    pub events: Service,
    pub metadata: Service,
    pub relay: Relay,
    pub backend: Backend,
}

impl World {
    pub fn up(backend: Backend) -> Self {
        let (relay, events, metadata) = (Relay::to(&backend), Service::start(), Service::start());
        let config = format!(
            "[DEFAULT]\nnova_metadata_port = {}\n[deuteron]\ndrift_grace_seconds = 3600\n\
             [nova]\nauth_type = none\nendpoint_override = http://127.0.0.1:{}\n",
            metadata.port.number, events.port.number
        );
        let arguments = format!("--nodes 3 --compute-only 1 --servers 2 --database {}", relay.url);
        let site = Site::on(Lab::up_with(&arguments, &config), json!({}));
        let (inside, vlan) = (site.inside("vxlan", "10.0.0.0/24"), site.api.network("vlan", "10.1.0.0/24"));
        let [a, b, c, d] =
            [("a", "node3", &inside), ("b", "node1", &inside), ("c", "node1", &vlan), ("d", "node2", &vlan)]
                .map(|(name, node, network)| {
                    site.boot(name, node, &site.api.port(network, json!({"name": name})))
                });
        site.api.update(&site.router, json!({"name": "edge"}));
        site.floating_ip(&b.port);
        site.settle_fully();
        Self { site, inside, a, b, c, d, events, metadata, relay, backend }
    }

    /// Whether any of the guests' usual paths loses three pings in a row.
    pub fn loses_traffic(&self) -> bool {
        let Self { a, b, c, d, .. } = self;
        let paths = [(a, b.ip()), (a, INTERNET), (b, INTERNET), (c, d.ip())];
        paths.into_iter().any(|(guest, target)| (0..3).all(|_| !guest.reaches(target)))
    }
}

impl Deref for World {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

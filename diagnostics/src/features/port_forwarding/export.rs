//! A port forwarding in the graph, between its floating IP and its guest.

use deuteron_topology::Record;
use deuteron_topology::features::port_forwarding::PortForwarding;

use crate::export::{GraphBuilder, Relation};

const SUMMARISED: [&str; 4] = ["protocol", "external_port", "internal_ip_address", "internal_port"];

pub fn draw(builder: &mut GraphBuilder) {
    for it in builder.records::<PortForwarding>() {
        builder.draw(it, None, &SUMMARISED, it.summary());
        builder.join(it.id.uuid(), Relation::Part, it.floating.uuid(), String::new());
        builder.link(it, "internal_port_id", Relation::Forwards, it.port.uuid(), "");
    }
}

//! The core's records that no view draws, and that people still look for by address.

use deuteron_topology::{AddressGroup, PortRole, Record, SubnetPool};

use super::Relation;
use super::builder::GraphBuilder;
use super::logical::{port, words};

pub(super) fn draw(builder: &mut GraphBuilder) {
    for it in builder.ports() {
        if builder.needs_ports && !matches!(it.role(), PortRole::Guest | PortRole::OtherService) {
            port(builder, it);
            if let Some(device) = it.device() {
                builder.link(it, "device_id", Relation::Serves, device.uuid, "");
            }
        }
    }
    for it in builder.records::<SubnetPool>() {
        builder.draw(it, None, &["prefixes"], it.summary());
    }
    for it in builder.records::<AddressGroup>() {
        builder.draw(it, None, &["addresses"], words(&it.addresses));
    }
}

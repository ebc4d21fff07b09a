//! Packets that a VPN connection does not carry now.

use std::net::IpAddr;

use deuteron_topology::{Port, RecordRef};

use super::site_connection;
use crate::trace::{Cause, Context, DropReport};

const VPN_DOWN: Cause = Cause::feature("vpn_down");

/// Why the strongSwan on `port` carries nothing between an address here and one at the other site.
pub fn outage(context: &Context, port: &Port, near: IpAddr, far: IpAddr) -> Option<DropReport> {
    let router = context.appliance_of(port)?.router(&context.model)?;
    let connection = site_connection(context, router.id, near, far).filter(|it| context.can_read(it.id))?;
    let service = context.model.get(connection.service)?;
    let disabled = |record: RecordRef| {
        context.drop_report(VPN_DOWN, record, format!("{} is disabled", context.name(record)))
    };
    if !service.admin_state_up {
        return Some(
            disabled(service.id.into())
                .advise("Enable it.")
                .run(context.enable_command("vpn service", service)),
        );
    }
    let name = context.name(connection.id);
    if !connection.admin_state_up {
        let enable = context.enable_command("vpn ipsec site connection", connection);
        return Some(disabled(connection.id.into()).advise("Enable it.").run(enable));
    }
    (!connection.is_up).then(|| {
        context.drop_report(VPN_DOWN, connection.id, format!("{name} is down")).advise(format!(
            "Check that {} is reached on UDP ports 500 and 4500, and that both ends agree on the key, the ids, \
             the policies and the prefixes.",
            connection.peer.address
        ))
    })
}

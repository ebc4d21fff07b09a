//! A firewall group in the graph, joined to the guests and the routers that it filters.

use deuteron_topology::Port;
use deuteron_topology::features::firewall::FirewallGroup;

use crate::export::{GraphBuilder, Relation};

pub fn draw(builder: &mut GraphBuilder) {
    let model = builder.model;
    for group in builder.records::<FirewallGroup>() {
        let ports: Vec<&Port> = model.referrers(group.id).filter(|_| builder.shows(group, "ports")).collect();
        // Every project that has looked has a default group, which filters nothing.
        if ports.is_empty() && !builder.needs_all {
            continue;
        }
        builder.draw(group, builder.disabled(group, group.admin_state_up), &[], String::new());
        for port in ports {
            let Some(router) = port.interface_of() else {
                builder.join(port.id.uuid(), Relation::Filtered, group.id.uuid(), String::new());
                continue;
            };
            if builder.is_listed(port) && ["device_id", "fixed_ips"].iter().all(|it| builder.shows(port, it))
            {
                let addresses = Vec::from_iter(port.addresses().map(|address| address.to_string()));
                builder.join(router.uuid(), Relation::Filtered, group.id.uuid(), addresses.join(" "));
            }
        }
    }
}

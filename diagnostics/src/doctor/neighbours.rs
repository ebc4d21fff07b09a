//! What the cloud needs of others: the database, the other servers, Nova, the message bus and os-vif.

use std::collections::BTreeMap;

use deuteron_server::Neighbours;
use deuteron_topology::Node;

use super::survey::Survey;
use super::{Check, CloudState, Finding, listed};

/// The server then turns the agents away, so every other check would blame the nodes.
pub fn stale_database() -> Finding {
    let problem = "The nodes have seen more than the database holds, so it is an older copy or another one. \
                   Writes are refused, and the switches keep their flows.";
    let remedy = "Bring back the right database, or restore a newer backup, or go on with this one. \
                  `deuteron db --help` has the commands for those, which run on a server.";
    Check::StaleDatabase.error(problem.into(), remedy)
}

pub fn of_server(cloud: &CloudState) -> Vec<Finding> {
    let Neighbours { database, nova, bus, dead_servers, own_url, .. } = &cloud.neighbours;
    if let Some(reason) = database {
        // All else that the server knows of its neighbours goes through the database.
        let mut problem = format!(
            "The database takes no writes from the server at {own_url}: {reason}. The switches keep their flows."
        );
        if cloud.latest.is_none() {
            problem += " It is not known what other servers have changed since, whether flows have drifted, or \
                        whether interfaces are where their ports are bound.";
        }
        let remedy = "Check that the database runs, has disk space and can be reached from that server.";
        return vec![Check::Database.error(problem, remedy)];
    }
    let nova = nova.iter().map(|reason| {
        Check::NovaEvents.error(
            format!("Nova does not take its events, so guests' boots wait and then fail: {reason}."),
            "Check that Nova's API runs, and the [nova] section of the server. The events are kept until then.",
        )
    });
    let bus = bus.iter().map(|reason| {
        Check::Notifications.error(
            format!("The message bus does not take notifications: {reason}."),
            "Check the broker, and the server's transport_url. The notifications are kept until then.",
        )
    });
    let servers = dead_servers.iter().map(|url| {
        Check::DeadServer.error(
            format!(
                "The server at {url} is dead, hangs or cannot reach the database. The others take its nodes."
            ),
            "Read its log, and restart it. If it stays away, it is forgotten after ten minutes.",
        )
    });
    nova.chain(bus).chain(servers).collect()
}

pub fn of_nodes(Survey { cloud, .. }: &Survey) -> Vec<Finding> {
    let (mut found, mut without_metadata) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for node in cloud.model.all::<Node>() {
        let (Some(health), host) = (cloud.health(node.id), node.host()) else { continue };
        let has_guests = cloud.guests_on(node.id).next().is_some();
        if let Some(address) = health.missing_listener.filter(|_| !health.lacks_switch()) {
            let finding = Check::OsVif.error(
                format!("Nothing listens at {address} on {host}, where os-vif connects, so Nova can plug no guest there."),
                "Have ovsdb-server open the listeners that its database names, and start it with that remote too.",
            );
            let command = "ovs-appctl -t ovsdb-server ovsdb-server/add-remote db:Open_vSwitch,Open_vSwitch,manager_options";
            found.push(finding.run_on(host, command.into()).on(host));
        }
        if let Some(reason) = &health.services {
            let finding = Check::NoServices.error(
                format!("Guests on {host} have no DHCP, metadata, DNS or IPv6 router: {reason}."),
                format!("Read the log of deuteron-agent on {host}. It keeps trying."),
            );
            found.push(finding.on(host).losing_traffic(has_guests));
        } else if let Some(reason) = health.metadata.as_ref().filter(|_| has_guests) {
            without_metadata.entry(reason).or_default().push(host);
        }
    }
    // One service is behind all nodes.
    found.extend(without_metadata.into_iter().map(|(reason, mut hosts)| {
        hosts.sort_unstable();
        Check::Metadata.error(
            format!("Guests on {} get no metadata from Nova at {reason}.", listed(hosts)),
            "Check that Nova's metadata service runs, and the agents' nova_metadata_host and metadata_proxy_shared_secret.",
        )
    }));
    found
}

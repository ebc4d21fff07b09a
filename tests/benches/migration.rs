//! How much of a 10 ms ping a live migration loses, while a TCP connection must be kept.

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

use deuteron_tests::site::Site;
use deuteron_tests::{Conversation, Guest, Host, json};

const TARGET: Duration = Duration::from_millis(200);
const INTERVAL: Duration = Duration::from_millis(10);
const PORT: u16 = 2000;

fn main() -> ExitCode {
    let site = Site::on(deuteron_tests::Lab::up("--nodes 3"), json!({}));
    println!("Migrating guests there and back, on the {} datapath", site.parts.datapath());
    let group = site.api.create("security_group", json!({}));
    site.api.rule(&group, json!({"protocol": "icmp"}));
    site.api.rule(&group, json!({"protocol": "tcp", "port_range_min": PORT, "port_range_max": PORT}));
    let boot = |name: &str, network| {
        site.boot(name, "node1", &site.api.port(network, json!({"security_groups": [group.id()]})))
    };
    let networks = [("vxlan", "10.1.0.0/24"), ("vlan", "10.2.0.0/24")];
    let networks = networks.map(|(kind, cidr)| (kind, site.inside(kind, cidr)));

    let mut worst = Duration::ZERO;
    for (kind, network) in &networks {
        let (guest, peer) = (boot(kind, network), site.guest(&format!("{kind}-peer"), "node3", network));
        worst = worst.max(loss(&site, &guest, &peer, guest.ip()));
    }
    // From the node that the guest leaves, whose physical bridge must unlearn it.
    let (guest, peer) = (boot("vlan-near", &networks[1].1), site.guest("near", "node1", &networks[1].1));
    worst = worst.max(loss(&site, &guest, &peer, guest.ip()));
    let guest = boot("floating", &networks[0].1);
    worst = worst.max(loss(&site, &guest, &site.outside(), site.floating_ip(&guest.port).1));

    let met = worst < TARGET;
    let verdict = if met { "met" } else { "MISSED" };
    println!("Most lost, the guest's pause included: {worst:?}; target under {TARGET:?}: {verdict}");
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The worse of two migrations.
fn loss(site: &Site, guest: &Guest, client: &Host, address: Ipv4Addr) -> Duration {
    site.settle();
    client.wait_to_reach(address);
    let connection = Conversation::open(client, guest, address, PORT).keep_busy();
    let [there, back] = ["node2", "node1"].map(|node| {
        let pings =
            client.ping_during(address, || site.control(&format!("migrate {} --node {node}", guest.name)));
        connection.let_run();
        println!("  {} to {node}: {} of {} pings lost, TCP kept", guest.name, pings.lost.len(), pings.sent);
        INTERVAL * pings.lost.len() as u32
    });
    connection.finish();
    there.max(back)
}

//! Files with the kinds of values that the usual installers write. Each holds a server's keys and a node's.

use clap::Parser;
use deuteron_server::{Config as ServerConfig, ExtensionDriver};

use super::server::Flags;
use super::tests::config;

#[derive(Parser)]
struct Agent {
    #[command(flatten)]
    args: super::agent::Flags,
}

fn read(text: &str) -> (ServerConfig, deuteron_agent::Settings) {
    let Agent { args } = Agent::parse_from(["agent", "--server", "http://127.0.0.1:9696"]);
    let server = super::server::settings(&config(text), Flags::default()).unwrap().server;
    (server, super::agent::settings(&config(text), args).unwrap())
}

fn enabled(server: &ServerConfig) -> String {
    let names = deuteron_server::service_plugins().map(|it| it.name);
    Vec::from_iter(names.filter(|name| !server.disabled_services.contains(name))).join(" ")
}

#[test]
fn kolla_ansible() {
    let (server, agent) = read(include_str!("kolla.conf"));
    assert_eq!(enabled(&server), "qos trunk port_forwarding firewall_v2 log vpnaas");
    assert_eq!(server.ml2.extension_drivers, [ExtensionDriver::PortSecurity, ExtensionDriver::Dns].into());
    let bus = server.outbox.notifications.unwrap().bus.unwrap();
    assert_eq!((&*bus.transport.virtual_host, bus.transport.brokers.len()), ("/", 2));
    assert!(bus.queues.quorum && bus.tls.is_some() && agent.tunnels.unwrap().local_ip.is_ipv6());
}

#[test]
fn openstack_ansible() {
    let (server, agent) = read(include_str!("ansible.conf"));
    assert_eq!(server.l3.max_gateway_nodes, 8);
    assert_eq!(
        server.keystone.unwrap().login.body["auth"]["identity"]["password"]["user"]["password"],
        "a$b"
    );
    assert_eq!(server.outbox.notifications.unwrap().bus.unwrap().tls.unwrap().cafile, None);
    assert_eq!((&*agent.availability_zone, agent.heartbeat_interval.as_secs()), ("az1", 60));
}

#[test]
fn openstack_helm() {
    let (server, agent) = read(include_str!("helm.conf"));
    assert!(server.keystone.is_some() && server.http.is_behind_proxy);
    assert_eq!(server.ml2.extension_drivers, [ExtensionDriver::PortSecurity].into());
    assert!(server.outbox.notifications.unwrap().bus.unwrap().queues.durable);
    assert_eq!(agent.bridge_mappings["external"], "br-ex");
}

#[test]
fn the_charms() {
    let (server, agent) = read(include_str!("charms.conf"));
    assert_eq!(enabled(&server), "qos trunk port_forwarding firewall_v2 log");
    assert_eq!(
        (server.has_security_groups, server.ml2.extension_drivers),
        (false, [ExtensionDriver::Dns].into())
    );
    assert_eq!(server.outbox.nova.unwrap().login, Some(server.keystone.unwrap().login));
    assert_eq!(agent.heartbeat_interval.as_secs(), 30);
}

#[test]
fn the_older_class_path_of_the_vpn_plugin() {
    let (server, _) = read("[DEFAULT]\nservice_plugins = router,neutron.services.vpn.plugin.VPNDriverPlugin");
    assert!(!server.disabled_services.contains("vpnaas"));
}

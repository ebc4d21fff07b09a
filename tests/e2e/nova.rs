//! What Nova hears from a real cloud.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};

use deuteron_tests::services::{config_file, read_request};
use deuteron_tests::{FreePort, Lab, Record, Value, json, wait_until};
use reqwest::Method;
use tempfile::NamedTempFile;

/// Takes events only while a test waits for one.
struct Nova {
    port: FreePort,
    config: NamedTempFile,
}

impl Nova {
    fn new() -> Self {
        let port = FreePort::take();
        let config = config_file(&format!(
            "[DEFAULT]\nnotify_nova_on_port_data_changes = false\n\
             [nova]\nauth_type = none\nendpoint_override = http://127.0.0.1:{}\n",
            port.number
        ));
        Self { port, config }
    }

    fn lab(&self, nodes: usize) -> Lab {
        Lab::up(&format!("--nodes {nodes} --config-file {}", self.config.path().display()))
    }

    #[track_caller]
    fn hears(&self, name: &str, port: &Record) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port.number)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut call = None;
        wait_until("Nova is called", || {
            call = listener.accept().ok();
            call.is_some()
        });
        drop(listener);
        let (mut stream, _) = call.unwrap();
        let request = read_request(&stream);
        assert!(request.starts_with("POST /v2.1/os-server-external-events "), "{request}");
        let mut body: Value = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap();
        let event =
            json!({"name": name, "server_uuid": port["device_id"], "tag": port.id(), "status": "completed"});
        assert_eq!(body, json!({"events": [event]}));
        body["events"][0]["code"] = 200.into();
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
    }
}

fn unplug(lab: &Lab, port: &Record) {
    let interface =
        format!("ovs-vsctl --bare --columns name find interface external_ids:iface-id={}", port.id());
    lab.exec("node1", &format!("ovs-vsctl del-port $({interface})"));
}

#[test]
fn nova_hears_of_a_plug_though_it_was_away_and_the_server_was_killed() {
    let nova = Nova::new();
    let lab = nova.lab(1);
    let port = lab.api.port(&lab.api.network("vxlan", "10.0.0.0/24"), json!({}));
    lab.boot("a", "node1", &port);
    lab.api.wait_for_status(&port, "ACTIVE");
    let port = lab.api.show(&port);
    lab.control("kill server1");
    lab.control("start server1");
    nova.hears("network-vif-plugged", &port);

    unplug(&lab, &port);
    nova.hears("network-vif-unplugged", &port);
}

/// Field case F1.
#[test]
fn nova_hears_of_a_port_that_came_up_while_its_server_was_dying() {
    let nova = Nova::new();
    let lab = nova.lab(1);
    let instance = "0b9d5c1e-7a34-4c0f-9d57-3e6a1f2b8c40";
    let fields = json!({"binding:host_id": "node1", "device_owner": "compute:nova", "device_id": instance});
    let port = lab.api.port(&lab.api.network("vxlan", "10.0.0.0/24"), fields);
    // The agent's report dies unread with the server.
    lab.control("freeze server1");
    crate::port_status::plug(&lab, "node1", "vif", port.id());
    lab.control("kill server1");
    lab.control("start server1");
    nova.hears("network-vif-plugged", &port);
    assert_eq!(lab.api.show(&port)["status"], "ACTIVE");
}

#[test]
fn nova_hears_when_the_destination_of_a_migration_is_programmed() {
    let nova = Nova::new();
    let lab = nova.lab(2);
    let guest = lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    nova.hears("network-vif-plugged", &guest.port);

    // Nova tries twice. The destination has no interface yet, as when libvirt makes the tap.
    let path = format!("/v2.0/ports/{}/bindings", guest.port.id());
    for _ in 0..2 {
        assert_eq!(lab.api.request(Method::POST, &path, Some(json!({"binding": {"host": "node2"}}))).0, 201);
        lab.api.update(&guest.port, json!({"binding:profile": {"migrating_to": "node2"}}));
        nova.hears("network-vif-plugged", &guest.port);
        let mac = guest.port.text("mac_address");
        assert!(lab.flows("node2")["br-tun"].iter().any(|flow| flow.contains(mac)));
        assert_eq!(lab.api.request(Method::DELETE, &format!("{path}/node2"), None).0, 204);
        lab.api.update(&guest.port, json!({"binding:profile": {}}));
    }
}

#[test]
fn what_an_earlier_migration_left_does_not_bring_the_event_before_nova_waits() {
    let nova = Nova::new();
    let lab = nova.lab(2);
    let guest = lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    nova.hears("network-vif-plugged", &guest.port);
    let migrating = json!({"binding:profile": {"migrating_to": "node2"}});
    crate::port_status::plug(&lab, "node2", "left", guest.port.id());
    lab.api.update(&guest.port, migrating.clone());

    let path = format!("/v2.0/ports/{}/bindings", guest.port.id());
    assert_eq!(lab.api.request(Method::POST, &path, Some(json!({"binding": {"host": "node2"}}))).0, 201);
    assert_eq!(lab.api.show(&guest.port)["binding:profile"], json!({}), "Nova would not set it again");
    // Events keep their order, so one for the guest would come before this other port's.
    let other = lab.guest("b", "node2", &lab.api.network("vxlan", "10.0.1.0/24"));
    nova.hears("network-vif-plugged", &other.port);

    lab.api.update(&guest.port, migrating);
    nova.hears("network-vif-plugged", &guest.port);
}

/// As in a rebuild, for which Nova waits if its cache still has the port as DOWN.
#[test]
fn nova_hears_of_an_interface_that_was_replaced_while_the_server_was_away() {
    let nova = Nova::new();
    let lab = nova.lab(1);
    let guest = lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    nova.hears("network-vif-plugged", &guest.port);

    lab.control("stop server1");
    unplug(&lab, &guest.port);
    crate::port_status::plug(&lab, "node1", "second", guest.port.id());
    lab.control("start server1");
    nova.hears("network-vif-plugged", &guest.port);
}

#[test]
fn nova_can_boot_a_guest_on_a_disabled_network() {
    let nova = Nova::new();
    let lab = nova.lab(1);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.api.update(&network, json!({"admin_state_up": false}));
    let port = lab.api.port(&network, json!({}));
    lab.boot("a", "node1", &port);
    let port = lab.api.show(&port);
    nova.hears("network-vif-plugged", &port);
    assert_eq!(lab.api.show(&port)["status"], "DOWN");
}

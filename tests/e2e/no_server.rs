//! A node serves its guests from the plan on its disk, while no server runs.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use deuteron_tests::dhcp::discover;
use deuteron_tests::services::{Upstreams, config_file};
use deuteron_tests::{Guest, Lab, Value, json, wait_for, wait_until};

use crate::support::v6;

const LEASE: Duration = Duration::from_secs(20);

fn instance_of(guest: &Guest) -> String {
    format!("x-instance-id: {}", guest.port.text("device_id"))
}

fn plan_file(lab: &Lab, node: &str) -> PathBuf {
    lab.dir().join(node).join("keys/plan.json")
}

fn wait_until_saved(lab: &Lab, node: &str, guest: &Guest) {
    let plan = || fs::read_to_string(plan_file(lab, node)).unwrap_or_default();
    wait_until("the plan is on the disk", || plan().contains(guest.port.text("device_id")));
}

#[test]
fn guests_keep_and_regain_their_addresses_routes_metadata_and_dns() {
    let upstreams = Upstreams::start();
    let config = config_file(&format!("[DEFAULT]\ndhcp_lease_duration = {}\n", LEASE.as_secs()));
    let lab =
        Lab::up(&format!("--nodes 2 {} --config-file {}", upstreams.argument(), config.path().display()));
    let router = lab.api.create("router", json!({}));
    let guests = [(1, "slaac"), (2, "dhcpv6-stateful")].map(|(n, mode)| {
        let network = lab.api.create("network", json!({}));
        let modes = json!({"ipv6_ra_mode": mode, "ipv6_address_mode": mode});
        for (cidr, fields) in [(format!("10.{n}.0.0/24"), json!({})), (format!("2001:db8:{n}::/64"), modes)] {
            lab.api.add_interface(&router, &lab.api.subnet(&network, &cidr, fields));
        }
        let name = format!("g{n}");
        lab.boot(&name, &format!("node{n}"), &lab.api.port(&network, json!({"dns_name": name})))
    });
    let [a, b] = &guests;
    let all_talk = || {
        for (from, to) in [(a, b), (b, a)] {
            from.wait_to_reach(to.ip());
            from.wait_to_reach(v6(to));
        }
    };
    all_talk();
    wait_until_saved(&lab, "node1", a);

    lab.control("kill server1");
    let start = Instant::now();
    for step in ["kill node1/agent", "stop node2/agent", "start node1/agent", "start node2/agent"] {
        lab.control(step);
    }
    // Each client would drop its address at the end of a lease that it could not renew.
    let pings = [a.ip().into(), v6(a)].map(|address| b.start_pings(address));
    let renewals = |guest| lab.lease(guest)["count"].parse::<u32>().unwrap();
    let before = guests.each_ref().map(renewals);
    wait_until("a lease has passed", || start.elapsed() > LEASE + Duration::from_secs(2));
    pings.into_iter().for_each(|pings| pings.finish().assert_none_lost());
    assert!(guests.iter().map(renewals).zip(before).all(|(now, before)| now > before));

    for (guest, other) in [(a, b), (b, a)] {
        lab.control(&format!("reboot {}", guest.name));
        assert_eq!(lab.lease(guest)["event"], "bound");
        for services in [guest.services_v4(), guest.services_v6()] {
            assert!(services.get("/").1.contains(&instance_of(guest)));
            assert_eq!(services.dns_by_udp(&format!("{}.", other.name), "A"), other.ip().to_string());
        }
    }
    all_talk();
}

/// The server hands out the slots of the service namespace in turn, so a plan that is old enough gives
/// a slot to another port than the flows do. Thousands of bindings would pass before that, so the test
/// makes such a plan by swapping two slots.
#[test]
fn a_stale_plan_gives_no_port_the_answers_of_another() {
    let upstreams = Upstreams::start();
    let lab = Lab::up(&format!("--nodes 1 {}", upstreams.argument()));
    let [red, blue, green] = [("red", 1), ("blue", 2), ("green", 3)].map(|(name, n)| {
        let api = lab.api.in_project(name);
        let network = api.network("vxlan", &format!("10.{n}.0.0/24"));
        lab.boot(name, "node1", &api.port(&network, json!({"dns_name": "own"})))
    });
    wait_until_saved(&lab, "node1", &green);
    fs::remove_file(plan_file(&lab, "node1")).unwrap();
    wait_until_saved(&lab, "node1", &green);
    lab.control("kill server1");
    lab.control("kill node1/agent");
    let file = plan_file(&lab, "node1");
    let mut plan: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let callers = plan["services"]["callers"].as_array_mut().unwrap().iter_mut();
    let mut callers = callers.filter(|caller| caller[1]["port"] != green.port.id());
    std::mem::swap(&mut callers.next().unwrap()[0], &mut callers.next().unwrap()[0]);
    fs::write(&file, plan.to_string()).unwrap();
    lab.control("start node1/agent");

    lab.control("reboot green");
    assert_eq!(green.services_v4().dns_by_udp("own.", "A"), green.ip().to_string());
    assert!(green.services_v4().get("/").1.contains(&instance_of(&green)));
    let mut link = blue.eth0();
    link.send(&discover(red.station().mac, 7));
    assert_eq!(blue.services_v4().dns_by_udp("own.", "A"), "ServFail");
    assert_eq!(blue.services_v4().get("/").0, 503);
    assert!(!link.received().iter().any(|frame| frame.get(34..38) == Some(&[0, 67, 0, 68])));

    lab.control("start server1");
    wait_for(|| blue.services_v4().dns_by_udp("own.", "A"), blue.ip().to_string());
}

//! How soon the cloud is whole after a server or a switch dies, and whether a flood delays DHCP.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use deuteron_tests::cluster::{apis, holder_of, holders};
use deuteron_tests::dhcp::discover;
use deuteron_tests::frame::Arp;
use deuteron_tests::measure::report_worst;
use deuteron_tests::{Api, Guest, Lab, Postgres, Record, Repeater, TIMEOUT, json};

const ROUNDS: usize = 5;
const NODES: [&str; 3] = ["node1", "node2", "node3"];
const POLL: Duration = Duration::from_millis(10);
/// Of each kind, in each of the repeater's rounds.
const FLOOD_BURST: u32 = 50;

fn main() -> ExitCode {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes 3 --servers 3 --database {}", postgres.url()));
    let (apis, network) = (apis(&lab), lab.api.network("vxlan", "10.0.0.0/24"));
    let [a, b, far] = [("a", "node1"), ("b", "node1"), ("far", "node2")]
        .map(|(name, node)| lab.guest(name, node, &network));
    println!("Three servers on PostgreSQL, three nodes on the {} datapath", lab.parts.datapath());
    let met = [
        report_worst(ROUNDS, "A dead server's nodes are programmed again", 3, || {
            takeover(&lab, &apis, &network)
        }),
        report_worst(ROUNDS, "Traffic is back after ovs-vswitchd comes up", 2, || {
            switch_restart(&lab, &far, &a)
        }),
        report_worst(ROUNDS, "A lease comes during a neighbour's flood", 1, || lease_in_flood(&lab, &a, &b)),
    ];
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// At a steady pace, unlike the tests' waits, so that the pause adds little to a measurement.
fn poll(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "it never recovered");
        std::thread::sleep(POLL);
    }
}

/// From the kill until every node has a new holder, and a port made after the kill is on node1's switch.
fn takeover(lab: &Lab, apis: &[Api], network: &Record) -> Duration {
    let dead = holder_of("node1", apis);
    let survivors = || apis.iter().filter(|api| api.url != apis[dead].url);
    let start = Instant::now();
    lab.control(&format!("kill server{}", dead + 1));
    let port = survivors().next().unwrap().port(network, json!({"binding:host_id": "node2"}));
    for node in NODES {
        poll(|| survivors().any(|api| holders(api).get(node) == Some(&api.url)));
    }
    poll(|| lab.ovs_ofctl("node1", "dump-flows br-tun").contains(port.text("mac_address")));
    let time = start.elapsed();
    lab.control(&format!("start server{}", dead + 1));
    time
}

/// From when br-int answers on its management socket until packets cross the tunnel both ways.
fn switch_restart(lab: &Lab, far: &Guest, guest: &Guest) -> Duration {
    lab.control("kill node1/vswitchd");
    far.wait_to_lose(guest.ip());
    let (sender, listener) = (far.udp((far.ip(), 0)), guest.udp((guest.ip(), 0)));
    listener.set_nonblocking(true).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| lab.control("start node1/vswitchd"));
        poll(|| UnixStream::connect(lab.dir().join("node1/br-int.mgmt")).is_ok());
        let start = Instant::now();
        poll(|| {
            drop(sender.send_to(b"?", listener.local_addr().unwrap()));
            listener.recv(&mut [0]).is_ok()
        });
        guest.wait_to_reach(far.ip());
        start.elapsed()
    })
}

/// How long a real client takes to renew, while a guest on its node and network floods.
fn lease_in_flood(lab: &Lab, guest: &Guest, flooder: &Guest) -> Duration {
    let (link, mut answers, station) = (flooder.eth0(), flooder.eth0(), flooder.station());
    let frames = [discover(station.mac, 0), Arp::request(station, Ipv4Addr::new(10, 0, 0, 254)).to_frame()];
    let flood = Repeater::start(move |_| (0..FLOOD_BURST).flat_map(|_| &frames).for_each(|it| link.send(it)));
    // The flood does reach the agent.
    answers.expect("an offer", |frame| frame.get(34..38) == Some(&[0, 67, 0, 68]));
    (0..5).for_each(|_| flood.let_run());
    let start = Instant::now();
    lab.parts.renew(&guest.name).unwrap();
    let time = start.elapsed();
    flood.finish();
    time
}

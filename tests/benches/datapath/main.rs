//! Deuteron's flows beside OVN's on the same Open vSwitch, with real packets. Fails where ours are worse.
//! `--flows` also prints the datapath's flows.

mod cloud;
mod flows;
mod traffic;

use std::process::ExitCode;

use deuteron_tests::measure::{Samples, Scoreboard, Target, figure};
use deuteron_tests::site::INTERNET;
use deuteron_tests::{ovn, wait_until};

use cloud::{Cloud, Path};
use flows::DatapathFlow;

const CONNECTIONS: usize = 50;
const EXCHANGES: usize = 500;
const ROUNDS: usize = 21;
/// What is allowed for the scatter of iperf3's runs.
const NOISE: f64 = 0.05;

fn main() -> ExitCode {
    let version = ovn::version();
    println!("Starting two labs, and handing one to OVN");
    let (ours, theirs) = (Cloud::up(), Cloud::up().hand_to_ovn());
    check_that_packet_ins_show(&ours);
    let mut board = Scoreboard::default();
    // All counting comes first, so that no straggler of iperf3's is counted.
    let counts = [&ours, &theirs]
        .map(|cloud| Vec::from_iter(cloud.paths().iter().map(|path| Counts::of(cloud, path))));
    ours.without_controller(|| ours.paths().iter().for_each(|path| traffic::converse(path, CONNECTIONS, 1)));
    for (number, (our_path, their_path)) in ours.paths().iter().zip(&theirs.paths()).enumerate() {
        board.note(our_path.name, "");
        let [us, them] = counts.each_ref().map(|of_paths| &of_paths[number]);
        let mut no_more = |what, count: fn(&Counts) -> f64| {
            board.check(&format!("  {what} (target: OVN's)"), [count(us)], Target::AtMost(count(them)));
        };
        no_more("datapath flows", |counts| counts.flows);
        no_more("recirculations a round trip", |counts| counts.recirculations);
        no_more("conntrack passes a round trip", |counts| counts.conntrack_passes);
        no_more("size checks a round trip", |counts| counts.size_checks);
        board.check("  flows that send to the controller", [us.slow_flows], Target::AtMost(0.0));
        board.note("      OVN", figure(them.slow_flows));

        let pair =
            |_| (traffic::throughput(&ours.site, our_path), traffic::throughput(&theirs.site, their_path));
        let (us, them): (Vec<_>, Vec<_>) = (0..ROUNDS).map(pair).unzip();
        board.note("  TCP, Mbit/s", Samples::from_iter(us.clone()));
        board.note("      OVN", Samples::from_iter(them.clone()));
        let ratios = us.iter().zip(them).map(|(us, them)| us / them);
        board.check("      Deuteron / OVN", ratios, Target::AtLeast(1.0 - NOISE));
    }
    board.print(&format!(
        "Deuteron's flows beside OVN {version}'s, on the {} datapath",
        ours.site.parts.datapath()
    ))
}

/// Over both nodes and both directions.
struct Counts {
    flows: f64,
    slow_flows: f64,
    recirculations: f64,
    conntrack_passes: f64,
    size_checks: f64,
}

impl Counts {
    fn of(cloud: &Cloud, path: &Path) -> Self {
        // Both must first learn the MAC of the host outside, which does take the controller.
        traffic::converse(path, 1, 1);
        let of_many = flows::caused_by(&cloud.site, || traffic::converse(path, CONNECTIONS, 1));
        let of_one = flows::caused_by(&cloud.site, || traffic::converse(path, 1, EXCHANGES));
        assert!(!of_many.is_empty(), "{}: no flow was found", path.name);
        if std::env::args().any(|word| word == "--flows") {
            of_many.iter().for_each(|flow| println!("{}", flow.0));
            println!();
        }
        // Rounding takes away the few packets that open and close the connection.
        let each_trip = |action| {
            (of_one.iter().map(|flow| flow.times(action)).sum::<usize>() as f64 / EXCHANGES as f64).round()
        };
        assert!(each_trip("ct") > 0.0, "{}: the security group was not seen at work", path.name);
        Self {
            flows: of_many.len() as f64,
            slow_flows: of_many.iter().filter(|flow| flow.leaves_the_datapath()).count() as f64,
            recirculations: each_trip("recirc"),
            conntrack_passes: each_trip("ct"),
            size_checks: each_trip("check_pkt_len"),
        }
    }
}

/// A packet whose TTL runs out does go to the controller, so it must be seen to.
fn check_that_packet_ins_show(cloud: &Cloud) {
    let socket = cloud.site.host("a").udp((std::net::Ipv4Addr::UNSPECIFIED, 0));
    socket.set_ttl(1).unwrap();
    wait_until("a packet-in shows in the datapath", || {
        let flows = flows::caused_by(&cloud.site, || _ = socket.send_to(b"x", (INTERNET, 9)).unwrap());
        flows.iter().any(DatapathFlow::leaves_the_datapath)
    });
}

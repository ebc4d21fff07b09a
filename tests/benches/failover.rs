//! How long traffic stops when a gateway, its uplink, a switch or a flood relay fails.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deuteron_tests::frame::{self, Station};
use deuteron_tests::measure::report_worst;
use deuteron_tests::site::{INTERNET, Site, UPSTREAM};
use deuteron_tests::vpn::{self, HERE, PROTECTED, Peer};
use deuteron_tests::{Guest, Lab, TIMEOUT, json, wait_until};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

const ROUNDS: usize = 3;
/// How long one connection may take, and the pause after one that worked.
const STEP: Duration = Duration::from_millis(20);

fn main() -> ExitCode {
    set_child_subreaper(true).unwrap();
    let with_no_server = |fault: fn(&Site, &str)| move || outage(false, fault);
    let met = [
        report_worst(
            ROUNDS,
            "The active gateway dies, with no server",
            1,
            with_no_server(|site, it| site.control(&format!("kill {it}"))),
        ),
        report_worst(
            ROUNDS,
            "Its uplink loses its carrier, with no server",
            1,
            with_no_server(|site, it| site.set_carrier(it, false)),
        ),
        report_worst(
            ROUNDS,
            "Its tunnel network loses its carrier, with no server",
            1,
            with_no_server(|site, it| site.set_tunnel_carrier(it, false)),
        ),
        report_worst(ROUNDS, "Its switch restarts, with no server", 1, with_no_server(restart_unprogrammed)),
        report_worst(ROUNDS, "Its upstream router falls silent", 10, || {
            outage(true, |site, it| site.set_upstream(it, false))
        }),
        report_worst(ROUNDS, "Its switch refuses the router's flows", 3, || outage(true, refuse_a_route)),
        report_worst(ROUNDS, "It runs ovs-ctl restart", 1, || outage(true, restart_ovs)),
        report_worst(ROUNDS, "The guest's node runs ovs-ctl restart", 1, || {
            outage(true, |site, _| restart_ovs(site, "node3"))
        }),
        report_worst(ROUNDS, "It is drained", 1, || outage(true, drain)),
        report_worst(ROUNDS, "It is drained, through its VPN", 1, vpn_outage),
        report_worst(ROUNDS, "A flood relay dies", 3, relay_outage),
    ];
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn drain(site: &Site, node: &str) {
    site.deuteron(&format!("node drain {node}")).succeeds();
}

fn refuse_a_route(site: &Site, node: &str) {
    site.refuse_flows(node);
    site.api.update(&site.router, json!({"routes": [{"destination": "172.16.0.0/24", "nexthop": UPSTREAM}]}));
    wait_until("the router has left", || site.gateways()[0] != node);
}

fn restart_unprogrammed(site: &Site, node: &str) {
    site.control(&format!("kill {node}/vswitchd"));
    site.control(&format!("start {node}/vswitchd"));
    let state = || site.exec("node3", &format!("ovs-appctl bfd/show pvx-c000020{}", &node[4..]));
    wait_until("it is missed", || state().contains("Forwarding: false"));
    wait_until("its BFD is up again", || state().contains("Forwarding: true"));
}

fn restart_ovs(site: &Site, node: &str) {
    // The script waits until each daemon is reaped. systemd does that at once, and a container's init may not.
    for daemon in ["ovsdb", "vswitchd"] {
        let pid = Pid::from_raw(site.pid(&format!("{node}/{daemon}")).cast_signed());
        std::thread::spawn(move || waitpid(pid, None));
    }
    site.control(&format!("restart-ovs {node}"));
    site.settle_fully();
}

/// `fault` gets the name of the active gateway.
fn outage(has_server: bool, fault: fn(&Site, &str)) -> Duration {
    let site = Site::up();
    let guest = site.guest("a", "node3", &site.inside("vxlan", "10.1.0.0/24"));
    site.settle_fully();
    guest.ping(INTERNET);
    let active = site.exit_of(&guest);
    if !has_server {
        site.control("kill server1");
    }
    longest_gap(&site, &guest, INTERNET, || {
        fault(&site, &active);
        guest.wait_to_reach(INTERNET);
    })
}

fn vpn_outage() -> Duration {
    let site = Site::up();
    let network = site.inside("vxlan", HERE);
    let (guest, _peer) = (site.guest("a", "node3", &network), Peer::start(&site, 2));
    site.api.wait_for_status(&vpn::connect(&site, &network, 2).1, "ACTIVE");
    site.settle_fully();
    guest.wait_to_reach(PROTECTED);
    longest_gap(&site, &guest, PROTECTED, || drain(&site, &site.gateways()[0]))
}

/// From the relay's death until a broadcast reaches the node that it served.
fn relay_outage() -> Duration {
    let lab = Lab::up_with("--nodes 5", "[deuteron]\nflood_fanout = 3\n");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let port = || lab.api.port(&network, json!({"port_security_enabled": false}));
    let guests = Vec::from_iter((1..=5).map(|it| lab.boot(&format!("g{it}"), &format!("node{it}"), &port())));
    lab.settle();
    let sender = guests[4].eth0();
    let broadcast = |mark| sender.send(&frame::marked(guests[4].station(), Station::EVERYONE, mark));
    // Of node1 and node3, one relays for node5.
    let (mut cable, mut at_first) = (lab.host("wire").link("node1-eth0"), guests[0].eth0());
    broadcast("who relays");
    at_first.expect_mark("who relays");
    let (relay, served) = if cable.count("who relays") == 1 { ("node1", 2) } else { ("node3", 0) };
    let (mut served, start) = (guests[served].eth0(), Instant::now());
    lab.control(&format!("kill {relay}"));
    while !served.receives(STEP, |frame| frame::has_mark(frame, "dead")) && start.elapsed() < TIMEOUT {
        broadcast("dead");
    }
    start.elapsed()
}

/// The longest time between two new connections that worked, from before `fault` until after it.
fn longest_gap(site: &Site, guest: &Guest, target: Ipv4Addr, fault: impl FnOnce()) -> Duration {
    let listener = site.outside().enter(|| TcpListener::bind((target, 0))).unwrap();
    let (address, is_over) = (listener.local_addr().unwrap(), AtomicBool::new(false));
    listener.set_nonblocking(true).unwrap();
    let dial = || {
        let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
        loop {
            let is_last = is_over.load(Ordering::Relaxed);
            if TcpStream::connect_timeout(&address, STEP).is_ok() {
                (longest, last) = (longest.max(last.elapsed()), Instant::now());
                while listener.accept().is_ok() {}
                std::thread::sleep(STEP);
                if is_last {
                    return longest;
                }
            } else if last.elapsed() > TIMEOUT {
                return last.elapsed();
            }
        }
    };
    std::thread::scope(|scope| {
        let dialler = scope.spawn(|| guest.enter(dial));
        fault();
        is_over.store(true, Ordering::Relaxed);
        dialler.join().unwrap()
    })
}

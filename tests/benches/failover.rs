//! How long new SNAT connections fail when a gateway node dies, with no server running.

use std::net::{TcpListener, TcpStream};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deuteron_tests::Guest;
use deuteron_tests::site::{INTERNET, Site};

const ROUNDS: usize = 3;
const TARGET: Duration = Duration::from_secs(1);
/// How long one connection may take, and the pause after one that worked.
const STEP: Duration = Duration::from_millis(20);

fn main() -> ExitCode {
    println!("Killing the active gateway node {ROUNDS} times, with the server stopped");
    let worst = (0..ROUNDS).map(|_| outage()).max().unwrap_or_default();
    let met = worst < TARGET;
    println!("Longest outage {worst:.0?}; target under {TARGET:?}: {}", if met { "met" } else { "MISSED" });
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn outage() -> Duration {
    let site = Site::up();
    let guest = site.guest("a", "node3", &site.inside("vxlan", "10.1.0.0/24"));
    site.settle();
    guest.ping(INTERNET);
    let active = site.exit_of(&guest);
    site.control("kill server1");
    let gap = longest_gap(&site, &guest, || {
        site.control(&format!("kill {active}"));
        guest.wait_to_reach(INTERNET);
    });
    println!("  {active} killed, {} datapath: {gap:.0?}", site.parts.datapath());
    gap
}

/// The longest time between two new connections that worked, from before `fault` until after it.
fn longest_gap(site: &Site, guest: &Guest, fault: impl FnOnce()) -> Duration {
    let listener = site.outside().enter(|| TcpListener::bind((INTERNET, 0))).unwrap();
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
            } else if last.elapsed() > deuteron_tests::TIMEOUT {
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

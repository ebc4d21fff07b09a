//! The quiet project: three guests on the heavy one's node, and what they notice.

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deuteron_tests::dhcp::discover;
use deuteron_tests::measure::Samples;
use deuteron_tests::site::{Site, UPSTREAM};
use deuteron_tests::{Api, Guest, Record, TIMEOUT, json};

use crate::heavy::NODE;

const BETWEEN_REQUESTS: Duration = Duration::from_millis(20);
const BETWEEN_BINDINGS: Duration = Duration::from_millis(75);
const BETWEEN_LEASES: Duration = Duration::from_millis(25);
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(100);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);
/// A lost discovery costs a client at least this long.
const DHCP_RETRY: Duration = Duration::from_secs(1);
const REQUESTS_TO_A_TOKEN: u32 = 20;
const FRAGMENTED_BYTES: usize = 4000;

pub struct Quiet {
    api: Api,
    /// Binds ports, as Nova does.
    nova: Api,
    network: Record,
    client: Guest,
    neighbour: Guest,
    /// Is unbound and bound again, with its interface in place.
    rebound: Guest,
}

pub struct Noticed {
    pub requests: Samples,
    pub bindings: Samples,
    pub leases: Samples,
    pub pings_lost: usize,
    /// Every write waits for the disk, so a stall of the machine's own shows here too.
    pub syncs: Samples,
}

impl Quiet {
    pub fn on(site: &Site) -> Self {
        let api = site.api.with_token("member@quiet");
        let network = api.create("network", json!({}));
        let gateway = json!({"external_gateway_info": {"network_id": site.external.id()}});
        api.add_interface(&api.create("router", gateway), &api.subnet(&network, "10.9.0.0/24", json!({})));
        let [client, neighbour, rebound] = ["client", "neighbour", "rebound"]
            .map(|name| site.boot(name, NODE, &api.port(&network, json!({}))));
        client.wait_to_reach(neighbour.ip());
        client.wait_to_reach(UPSTREAM);
        Self { api, nova: site.api.with_token("service@service"), network, client, neighbour, rebound }
    }

    pub fn watch(&self, load: impl FnOnce()) -> Noticed {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let requests = scope.spawn(|| self.requests(&is_over));
            let bindings = scope.spawn(|| self.bindings(&is_over));
            let leases = scope.spawn(|| self.leases(&is_over));
            let unanswered = scope.spawn(|| self.connections(&is_over));
            let syncs = scope.spawn(|| syncs(&is_over));
            let pings = {
                // Also if the load panics.
                let _end = SetOnDrop(&is_over);
                self.client.ping_during(self.neighbour.ip(), load)
            };
            Noticed {
                requests: requests.join().unwrap(),
                bindings: bindings.join().unwrap(),
                leases: leases.join().unwrap(),
                syncs: syncs.join().unwrap(),
                pings_lost: pings.lost.len() + unanswered.join().unwrap(),
            }
        })
    }

    /// Makes, lists, shows and deletes a port, with a token that is new now and then.
    fn requests(&self, is_over: &AtomicBool) -> Samples {
        let mut port = self.client.port.clone();
        let request = |(number, due): (u32, Instant)| {
            let api = self.api.with_token(&format!("member@quiet@{}", number / REQUESTS_TO_A_TOKEN));
            match number % 4 {
                0 => port = api.create("port", json!({"network_id": self.network.id()})),
                1 => drop(api.list("port")),
                2 => drop(api.show(&port)),
                _ => api.delete(&port),
            }
            due.elapsed()
        };
        every(BETWEEN_REQUESTS, is_over).map(request).collect()
    }

    /// Until the port is `ACTIVE`.
    fn bindings(&self, is_over: &AtomicBool) -> Samples {
        let port = &self.rebound.port;
        let unbind = || assert_eq!(self.nova.update(port, json!({"binding:host_id": ""}))["status"], "DOWN");
        let bind = |(_, due): (u32, Instant)| {
            self.nova.update(port, json!({"binding:host_id": NODE}));
            while self.api.show(port)["status"] != "ACTIVE" {
                assert!(due.elapsed() < TIMEOUT, "the port did not become ACTIVE");
                std::thread::sleep(BETWEEN_LOOKS);
            }
            let time = due.elapsed();
            unbind();
            time
        };
        unbind();
        every(BETWEEN_BINDINGS, is_over).map(bind).collect()
    }

    /// From a discovery to its offer.
    fn leases(&self, is_over: &AtomicBool) -> Samples {
        let (mut link, mac) = (self.neighbour.eth0(), self.neighbour.station().mac);
        let ask = |(number, due): (u32, Instant)| {
            let is_offer = |frame: &[u8]| {
                frame.get(46..50) == Some(&number.to_be_bytes()) && frame[34..38] == [0, 67, 0, 68]
            };
            loop {
                link.send(&discover(mac, number));
                if link.receives(DHCP_RETRY, is_offer) {
                    return due.elapsed();
                }
                assert!(due.elapsed() < TIMEOUT, "no offer came");
            }
        };
        every(BETWEEN_LEASES, is_over).map(ask).collect()
    }

    /// Counts the unanswered among pings that each open a connection: on the network, by SNAT, and in fragments.
    fn connections(&self, is_over: &AtomicBool) -> usize {
        let is_answered = |number: u32| match number % 3 {
            0 => self.client.reaches(self.neighbour.ip()),
            1 => self.client.reaches(UPSTREAM),
            _ => self.client.delivers_bytes(self.neighbour.ip(), &self.neighbour, FRAGMENTED_BYTES),
        };
        every(BETWEEN_CONNECTIONS, is_over).filter(|&(number, _)| !is_answered(number)).count()
    }
}

/// Writes a few bytes to a file beside the lab, and waits for the disk.
fn syncs(is_over: &AtomicBool) -> Samples {
    let file = tempfile::tempfile().unwrap();
    let sync = |(number, due): (u32, Instant)| {
        file.write_all_at(&number.to_be_bytes(), 0).and_then(|()| file.sync_data()).unwrap();
        due.elapsed()
    };
    every(BETWEEN_BINDINGS, is_over).map(sync).collect()
}

/// Yields each turn's number and the time when it was due, so that a slow answer cannot hide those behind it.
fn every(period: Duration, is_over: &AtomicBool) -> impl Iterator<Item = (u32, Instant)> {
    let start = Instant::now() + period;
    let turns = (0..).map(move |number| (number, start + period * number));
    let wait = |&(_, due): &(u32, Instant)| std::thread::sleep(due.saturating_duration_since(Instant::now()));
    turns.inspect(wait).take_while(|_| !is_over.load(Ordering::Relaxed))
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

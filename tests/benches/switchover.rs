//! How soon writes resume once a proxy sends new sessions to a new primary.

use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use deuteron_tests::databases::Pair;
use deuteron_tests::{BareServer, TIMEOUT};

const ROUNDS: usize = 5;
const TARGET: Duration = Duration::from_secs(2);
/// Between one client's requests.
const PAUSE: Duration = Duration::from_millis(20);

fn main() -> ExitCode {
    let mut worst = Duration::ZERO;
    for (product, install) in
        [("MariaDB", Pair::of_mariadb as fn() -> Pair), ("PostgreSQL", Pair::of_postgres)]
    {
        println!("Switching {product} over {ROUNDS} times, while two servers write");
        let pair = install();
        let servers = BareServer::start([pair.url(), pair.url()]);
        for _ in 0..ROUNDS {
            let (wait, whole) = switch_over(&pair, &servers);
            println!(
                "  both wrote {wait:.0?} after the proxy's switch, and {whole:.0?} after the first step"
            );
            worst = worst.max(wait);
        }
    }
    let met = worst < TARGET;
    println!("Longest wait {worst:.0?}; target under {TARGET:?}: {}", if met { "met" } else { "MISSED" });
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Until the slower server has answered a write that was sent after the switch: from that, and from the start.
fn switch_over(pair: &Pair, servers: &[BareServer; 2]) -> (Duration, Duration) {
    let (start, switched) = (Instant::now(), Mutex::new(None));
    let client = |server: &BareServer| {
        loop {
            let is_after = switched.lock().unwrap().is_some();
            if server.write() == 201 && is_after || start.elapsed() > TIMEOUT {
                return Instant::now();
            }
            std::thread::sleep(PAUSE);
        }
    };
    let resumed = std::thread::scope(|scope| {
        let clients = servers.each_ref().map(|server| scope.spawn(|| client(server)));
        pair.step_down();
        pair.promote();
        *switched.lock().unwrap() = Some(Instant::now());
        clients.map(|client| client.join().unwrap()).into_iter().max().unwrap()
    });
    pair.replicate();
    (resumed - switched.into_inner().unwrap().unwrap(), resumed - start)
}

//! The harness of the end-to-end tests and benchmarks. It drives the real `deuteron` binary, and
//! sends real packets from sockets opened inside the guests. Every helper panics on failure.

mod api;
mod bare_server;
pub mod calls;
mod capture;
pub mod cluster;
mod conversation;
mod daemon;
pub mod databases;
pub mod datagram;
pub mod dhcp;
pub mod frame;
mod host;
mod lab;
mod link;
pub mod measure;
pub mod ovn;
pub mod ovsdb;
pub mod packet;
mod postgres;
mod program;
pub mod services;
pub mod site;
mod traffic;
pub mod vpn;

use std::time::{Duration, Instant};

pub use api::{Api, Record, merged};
pub use bare_server::BareServer;
pub use capture::Capture;
pub use conversation::Conversation;
pub use daemon::Daemon;
pub use frame::Mac;
pub use host::{Guest, Host};
pub use lab::Lab;
pub use link::Link;
pub use postgres::Postgres;
pub use program::{FreePort, Outcome, Running, deuteron, deuteron_at, deuteron_path, run};
pub use serde_json::{Value, json};
pub use traffic::{PingCount, Pings, Repeater};

/// How long to wait for what must happen. Long enough for an emulated machine.
pub const TIMEOUT: Duration = Duration::from_secs(90);
/// How long to listen for what must not happen.
pub const QUIET: Duration = Duration::from_millis(300);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(holds_soon(&mut condition), "gave up waiting until {what}");
}

/// Like `assert_eq!`, for a value that takes a while to get there.
#[track_caller]
pub fn wait_for<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(
    mut value: impl FnMut() -> T,
    wanted: U,
) {
    if !holds_soon(&mut || value() == wanted) {
        panic!("gave up waiting for {wanted:#?}\nand still have {:#?}", value());
    }
}

fn holds_soon(condition: &mut dyn FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > TIMEOUT {
            return false;
        }
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(500)),
        );
    }
    true
}

//! Whether clients still use a HAProxy that is finishing. The kernel is asked, since it may hold answers for
//! connections that HAProxy has closed.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_protocol::features::load_balancer::Proxy;
use tokio::time::Instant;

use crate::appliances::Sandbox;

/// Leaves every switch and every neighbour the time to turn to the new instance.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// Its client may have been answered by the new instance.
const SYN_RECEIVED: &str = "03";
const TIME_WAIT: &str = "06";
const LISTEN: &str = "0A";

#[derive(Default)]
pub struct Connections {
    none_since: Option<Instant>,
}

impl Connections {
    pub async fn are_over(&mut self, sandbox: &Sandbox, proxy: &Proxy) -> Result<bool> {
        let (namespace, file) =
            (sandbox.namespace.clone(), if proxy.address.is_ipv4() { "tcp" } else { "tcp6" });
        let read = move || Ok(fs::read_to_string(format!("/proc/thread-self/net/{file}"))?);
        let table = tokio::task::spawn_blocking(move || namespace.enter(read)).await?;
        let is_listener = |port| proxy.listeners.iter().any(|listener| listener.port == port);
        if ports_in_use(&table.context("cannot list its connections")?).any(is_listener) {
            self.none_since = None;
            return Ok(false);
        }
        Ok(self.none_since.get_or_insert_with(Instant::now).elapsed() >= QUIET_TIME)
    }
}

/// The local port of each open connection.
fn ports_in_use(table: &str) -> impl Iterator<Item = u16> {
    table.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, SYN_RECEIVED | TIME_WAIT | LISTEN, ..] => None,
        [_, local, ..] => u16::from_str_radix(local.split_once(':')?.1, 16).ok(),
        _ => None,
    })
}

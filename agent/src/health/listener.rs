//! Whether anything listens where os-vif connects. The kernel is asked, so that no other program gets a call.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use tokio::time::sleep;

use super::INTERVAL;
use crate::reconciler::OS_VIF;
use crate::state::Shared;

/// The agent itself opens the listener, within so many rounds.
const PATIENCE: u32 = 2;
const LISTENING: &str = "0A";

pub async fn watch(shared: &Shared) -> Infallible {
    let mut misses = 0u32;
    loop {
        let is_missing =
            matches!(has_listener("tcp"), Ok(false)) && !matches!(has_listener("tcp6"), Ok(true));
        misses = if is_missing { misses.saturating_add(1) } else { 0 };
        shared.set_health(|health| health.missing_listener = (misses > PATIENCE).then_some(OS_VIF));
        sleep(INTERVAL * 2).await;
    }
}

fn has_listener(table: &str) -> io::Result<bool> {
    for line in BufReader::new(File::open(format!("/proc/thread-self/net/{table}"))?).lines().skip(1) {
        // Listeners come first, and a busy host has very many other sockets.
        let Some(address) = listener(&line?) else { break };
        let ip = address.ip().to_canonical();
        if address.port() == OS_VIF.port() && (ip.is_unspecified() || ip == OS_VIF.ip()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn listener(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|&state| state == LISTENING)?;
    let words = hex::decode(address).ok()?;
    let bytes =
        Vec::from_iter(words.as_chunks().0.iter().flat_map(|&it| u32::from_be_bytes(it).to_ne_bytes()));
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

//! What HAProxy's master is asked, and what it says.

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::appliances::{Sandbox, TIMEOUT};

pub const SOCKET: &str = "haproxy.master";
const MAX_ANSWER_BYTES: u64 = 16 << 20;

/// The newest first.
pub async fn workers(sandbox: &Sandbox) -> Result<Vec<Pid>> {
    let table = ask(sandbox, "show proc").await?;
    let worker = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [pid, "worker", reloads, ..] => {
            Some((reloads.parse::<u32>().ok()?, Pid::from_raw(pid.parse().ok()?)))
        }
        _ => None,
    };
    let mut workers = Vec::from_iter(table.lines().filter_map(worker));
    ensure!(!workers.is_empty(), "it has no worker");
    workers.sort();
    Ok(workers.into_iter().map(|(_, pid)| pid).collect())
}

/// That of the newest worker's configuration, which has it for a description.
pub async fn digest(sandbox: &Sandbox) -> Result<String> {
    let facts = ask(sandbox, "@1 show info").await?;
    let digest = facts.lines().find_map(|line| line.strip_prefix("description:"));
    Ok(digest.context("it names no configuration")?.trim().to_owned())
}

pub async fn frontends(sandbox: &Sandbox, worker: Pid) -> Result<String> {
    ask(sandbox, &format!("@!{worker} show stat -1 1 -1")).await
}

pub async fn servers(sandbox: &Sandbox) -> Result<String> {
    ask(sandbox, "@1 show servers state").await
}

pub async fn reload(sandbox: &Sandbox) -> Result<()> {
    let mut socket = sandbox.connect(SOCKET).await?;
    socket.write_all(b"reload\n").await?;
    // The master hangs up in one way or another as it replaces itself.
    _ = timeout(TIMEOUT, socket.read(&mut [0])).await;
    Ok(())
}

/// The first in its output, without the process id, which would make each repetition look new.
pub fn alert(output: &str) -> Option<&str> {
    let alerts = output.lines().filter_map(|line| Some(line.strip_prefix("[ALERT]")?.split_once(" : ")?.1));
    // These two come from a worker that runs, and are about its members.
    alerts.map(str::trim).find(|alert| {
        !alert.ends_with("has no server available!") && !alert.starts_with("Cannot bind to source")
    })
}

async fn ask(sandbox: &Sandbox, command: &str) -> Result<String> {
    let exchange = async {
        let mut socket = sandbox.connect(SOCKET).await?;
        socket.write_all(format!("{command}\n").as_bytes()).await?;
        socket.shutdown().await?;
        let mut answer = String::new();
        socket.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await?;
        Ok(answer)
    };
    timeout(TIMEOUT, exchange).await?
}

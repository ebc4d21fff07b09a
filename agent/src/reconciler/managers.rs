//! OVSDB's listeners on loopback. Every other manager is someone else's.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use deuteron_ovsdb::{Mutation, Row};

use crate::switch::{Manager, OWNER_KEY, Switch, map};
use crate::transaction::Transaction;

/// OVSDB's own port, and where os-vif looks unless it is told otherwise.
pub const OS_VIF: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6640);
/// Neutron's. A busy nova-compute answers late.
const INACTIVITY_PROBE_MS: i64 = 10_000;

impl Transaction {
    pub fn reconcile_listeners(&mut self, switch: &Switch, wanted: &BTreeSet<SocketAddr>) {
        let is_ours = |manager: &Manager| manager.external_ids.contains_key(OWNER_KEY);
        let covers = |manager: &Manager, wanted: SocketAddr| {
            listens_at(&manager.target).is_some_and(|at| {
                at == wanted
                    || at.port() == wanted.port()
                        && at.ip().is_unspecified()
                        && at.is_ipv4() == wanted.is_ipv4()
            })
        };
        // Two that listen on one port would get in each other's way.
        let foreign = || switch.managers.values().filter(|manager| !is_ours(manager));
        let mut missing = wanted.clone();
        missing.retain(|&address| !foreign().any(|manager| covers(manager, address)));
        for (row, manager) in switch.managers.iter().filter(|(_, manager)| is_ours(manager)) {
            if !listens_at(&manager.target).is_some_and(|address| missing.remove(&address)) {
                self.steps.push(format!("close the listener {}", manager.target));
                self.mutate_root(Mutation::delete("manager_options", row));
            }
        }
        for address in missing {
            let host =
                if address.is_ipv4() { address.ip().to_string() } else { format!("[{}]", address.ip()) };
            self.steps.push(format!("listen at {address}"));
            let row = Row::new()
                .with("target", format!("ptcp:{}:{host}", address.port()))
                .with("connection_mode", "out-of-band")
                .with("inactivity_probe", INACTIVITY_PROBE_MS)
                .with("external_ids", map([(OWNER_KEY, "true")]));
            let row = self.insert::<Manager>(row);
            self.mutate_root(Mutation::insert("manager_options", row));
        }
    }
}

/// Reads `ptcp:[PORT][:HOST]`, and the same for `pssl`.
fn listens_at(target: &str) -> Option<SocketAddr> {
    let rest = target.strip_prefix("ptcp:").or(target.strip_prefix("pssl:"))?;
    let (port, host) = rest.split_once(':').unwrap_or((rest, ""));
    let port = if port.is_empty() { OS_VIF.port() } else { port.parse().ok()? };
    let host = if host.is_empty() { "0.0.0.0" } else { host.trim_matches(['[', ']']) };
    Some(SocketAddr::new(host.parse().ok()?, port))
}

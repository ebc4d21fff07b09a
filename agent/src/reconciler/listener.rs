//! Where OVSDB should listen by TCP, and how it comes to when the agent itself is to connect there.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use deuteron_ovsdb::{Endpoint, Limits, Replica};
use tokio::time::sleep;

use super::managers::OS_VIF;
use crate::Settings;
use crate::switch::Switch;
use crate::transaction::Transaction;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// All are on loopback.
pub fn wanted(settings: &Settings) -> BTreeSet<SocketAddr> {
    own(settings).into_iter().chain(settings.ovsdb_listener.then_some(OS_VIF)).collect()
}

fn own(settings: &Settings) -> Option<SocketAddr> {
    let Endpoint::Tcp { host, port } = &settings.ovsdb else { return None };
    let address: IpAddr = match host.trim_matches(['[', ']']) {
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        address => address.parse().ok()?,
    };
    address.is_loopback().then_some(SocketAddr::new(address, *port))
}

/// Neutron's files name the listener as `ovsdb_connection`, and its agent opens it by the Unix socket.
/// This runs while the agent has no connection.
pub async fn open(settings: &Settings) -> Infallible {
    let socket = settings.ovs_run_dir.join("db.sock");
    loop {
        sleep(CHECK_INTERVAL).await;
        if own(settings).is_none() || !socket.exists() {
            continue;
        }
        let mut replica = Replica::<Switch>::new(Endpoint::Unix(socket.clone()), Limits::default());
        loop {
            replica.changed().await;
            let mut transaction = Transaction::default();
            replica.tables().inspect(|switch| transaction.reconcile_listeners(switch, &wanted(settings)));
            if transaction.operations.is_empty() {
                continue;
            }
            match replica.transact(&transaction.operations).await {
                Ok(_) => tracing::info!("changed the switch: {}", transaction.steps.join("; ")),
                Err(error) => {
                    tracing::error!("cannot open OVSDB's listener: {error}");
                    break;
                }
            }
        }
    }
}

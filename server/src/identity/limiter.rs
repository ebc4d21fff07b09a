//! Limits concurrent calls to Keystone, so that one client's flood of tokens neither overloads it nor delays
//! other clients.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::weak_map::WeakMap;

/// Until its token is known, only its address tells one client from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Client(IpAddr);

impl From<IpAddr> for Client {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            // A host can take any address of its /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

pub(super) struct CallLimiter {
    all: Arc<Semaphore>,
    clients: WeakMap<Client, Semaphore>,
    calls_per_client: usize,
    waiting_per_client: usize,
}

pub(crate) type CallPermit = [OwnedSemaphorePermit; 2];

impl CallLimiter {
    pub fn new(calls: usize, calls_per_client: usize, waiting_per_client: usize) -> Self {
        Self {
            all: Semaphore::new(calls).into(),
            clients: WeakMap::default(),
            calls_per_client,
            waiting_per_client,
        }
    }

    /// Returns `None` if the client has too many calls waiting.
    pub async fn acquire(&self, client: Client) -> Option<CallPermit> {
        let own = self.clients.get_or(client, || Semaphore::new(self.calls_per_client));
        if Arc::strong_count(&own) > self.waiting_per_client {
            return None;
        }
        Some([own.acquire_owned().await.ok()?, self.all.clone().acquire_owned().await.ok()?])
    }
}

//! Clients take turns at Keystone, so that one's flood of tokens neither reaches it nor delays the others.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::weak_map::WeakMap;

const CALLS_AT_ONCE: usize = 64;
const CALLS_OF_ONE_CLIENT: usize = 16;
const MAX_WAITING_OF_ONE_CLIENT: usize = 2_000;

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

pub(super) struct Turns {
    all: Arc<Semaphore>,
    clients: WeakMap<Client, Semaphore>,
}

pub(crate) type Turn = [OwnedSemaphorePermit; 2];

impl Turns {
    pub fn new() -> Self {
        Self { all: Semaphore::new(CALLS_AT_ONCE).into(), clients: WeakMap::default() }
    }

    /// Nothing if the client has too many waiting.
    pub async fn take(&self, client: Client) -> Option<Turn> {
        let own = self.clients.get_or(client, || Semaphore::new(CALLS_OF_ONE_CLIENT));
        if Arc::strong_count(&own) > MAX_WAITING_OF_ONE_CLIENT {
            return None;
        }
        Some([own.acquire_owned().await.ok()?, self.all.clone().acquire_owned().await.ok()?])
    }
}

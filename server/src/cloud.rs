//! The store, joined to the plugins' rules for changing it.

use std::sync::Arc;

use crate::access::Caller;
use crate::changes;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::resource::{Registry, Transaction};
use crate::store::{Draft, Store};

#[derive(Clone)]
pub(crate) struct Cloud {
    pub store: Store,
    pub cluster: Cluster,
    pub registry: Arc<Registry>,
}

impl Cloud {
    pub async fn write<T: Send + 'static>(
        &self,
        caller: Caller,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let registry = self.registry.clone();
        let work = move |draft: &mut Draft, caller| Transaction::new(draft, &registry, caller).run(work);
        self.store.write(|draft| changes::logging(draft, caller, work)).await
    }
}

//! Runs writes against the store, with the plugins' callbacks.

use std::sync::Arc;

use crate::access::Caller;
use crate::change_log;
use crate::cluster::Cluster;
use crate::continuity::Continuity;
use crate::error::Result;
use crate::resource::{Registry, Transaction};
use deuteron_store::{Author, Draft, Store};

#[derive(Clone)]
pub(crate) struct Cloud {
    pub store: Store,
    pub cluster: Cluster,
    pub continuity: Continuity,
    pub registry: Arc<Registry>,
}

impl Cloud {
    /// `work` is cloned for each time that it runs.
    pub async fn write<T: Send + 'static>(
        &self,
        caller: Caller,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        self.write_repeatable(caller, move |tx| work.clone()(tx)).await
    }

    /// `work` runs again if it is long and another write changes what it read.
    pub async fn write_repeatable<T: Send + 'static>(
        &self,
        caller: Caller,
        work: impl FnMut(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The server's own writes record what nodes report, and give no address to a tenant.
        if !caller.is_system() {
            self.continuity.allow_write().await?;
        }
        self.write_even_if_stale(caller, work).await
    }

    /// For what hands out nothing, and must work while the database is an older copy.
    pub async fn write_even_if_stale<T: Send + 'static>(
        &self,
        caller: Caller,
        mut work: impl FnMut(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (author, registry, models) = (author_of(&caller), self.registry.clone(), self.store.watch());
        let mixed_cluster = self.cluster.has_older_server().then(|| self.cluster.clone());
        let run = move |draft: &mut Draft| {
            change_log::record(draft, &caller, &models, |draft| {
                let check = mixed_cluster.as_ref().map(|cluster| (cluster, draft.model.clone()));
                let outcome = Transaction::new(draft, &registry, caller.clone()).run(&mut work)?;
                if let Some((cluster, before)) = check {
                    cluster.require_readable_changes(&before, &draft.model)?;
                }
                Ok(outcome)
            })
        };
        self.store.write(author, run).await
    }
}

fn author_of(caller: &Caller) -> Author {
    match caller.project_id() {
        _ if caller.is_system() => Author::System,
        project if caller.can_access_all_projects() => Author::Operator(project.into()),
        project => Author::Project(project.into()),
    }
}

//! Puts the parts together.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use deuteron_topology::{Feed, Finding, Id, Node};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use crate::agents::{self, Presence};
use crate::cloud::Cloud;
use crate::http::{Gate, GuardedRoutes};
use crate::identity::Identity;
use crate::outbox::Couriers;
use crate::policy::{Policy, PolicyError};
use crate::resource::Registry;
use crate::store::Store;
use crate::tls::TlsError;
use crate::{Config, DatabaseError, findings, http, plugins};

/// How long requests in progress get to finish when the server stops.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{0}")]
    Outbox(String),
}

pub struct Server {
    gate: Arc<Gate>,
    config: Arc<Config>,
    cloud: Cloud,
    presence: Arc<Presence>,
    couriers: Couriers,
}

impl Server {
    /// Returns with the whole model loaded.
    pub async fn open(config: Config) -> Result<Self, StartError> {
        Self::open_with(config, |_| {}).await
    }

    /// As [`open`](Self::open), with one more plugin after the built-in ones.
    pub async fn open_with(config: Config, plugin: impl FnOnce(&mut Registry)) -> Result<Self, StartError> {
        let presence = Arc::<Presence>::default();
        let mut registry = Registry::new();
        agents::register(&mut registry, &presence);
        plugins::register(&mut registry, &config, &presence);
        plugin(&mut registry);
        let couriers = Couriers::register(&mut registry, &config)?;
        let policy = Arc::new(Policy::load(registry.rules(), config.policy_file.as_deref())?);
        let gate = Arc::new(Gate { identity: Identity::new(config.keystone.clone())?, policy });

        let store = Store::open(&config.database, registry.kinds(), config.outbox.size).await?;
        Ok(Self {
            gate,
            config: Arc::new(config),
            cloud: Cloud { store, registry: Arc::new(registry) },
            presence,
            couriers,
        })
    }

    pub fn feed(&self) -> Feed {
        Feed { model: self.cloud.store.watch(), reports: self.presence.reports() }
    }

    /// A way to ask which nodes' agents are connected.
    pub fn connected_agents(&self) -> impl Fn() -> BTreeSet<Id<Node>> + Clone + Send + Sync + use<> {
        let presence = self.presence.clone();
        move || presence.connected()
    }

    /// Stores the controller's findings from now on, in a task of its own.
    pub fn follow(&self, findings: watch::Receiver<Vec<Finding>>) {
        tokio::spawn(findings::follow(self.cloud.clone(), findings));
    }

    /// Serves until `shutdown`, then releases the database. `guarded` appear under `/deuteron/v1`.
    pub async fn serve(
        self,
        listener: TcpListener,
        guarded: impl Into<GuardedRoutes>,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let couriers = self.couriers.start(&self.cloud.store);
        let agent_routes = agents::routes(self.cloud.clone(), self.presence.clone(), &self.config);
        let routes = http::routes(self.cloud.clone(), self.config, self.gate, guarded.into(), agent_routes);
        let routes = routes.into_make_service_with_connect_info::<SocketAddr>();
        let listener = listener.tap_io(|stream| {
            if let Err(error) = stream.set_nodelay(true) {
                tracing::debug!("cannot set TCP_NODELAY: {error}");
            }
        });
        let (stop, stopped) = oneshot::channel::<()>();
        let serving = axum::serve(listener, routes).with_graceful_shutdown(async { drop(stopped.await) });
        let deadline = async {
            shutdown.await;
            drop(stop);
            tokio::time::sleep(GRACE).await;
        };
        let outcome = tokio::select! {
            outcome = serving.into_future() => outcome,
            () = deadline => Ok(()),
        };
        self.presence.disconnect_all();
        drop(couriers);
        self.cloud.store.close().await;
        outcome
    }
}

//! Puts the parts together.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use deuteron_protocol::features::load_balancer::Counters;
use deuteron_protocol::{ControllerStatus, Feed, StatusUpdate};
use deuteron_tls::Acceptor;
use deuteron_topology::features::load_balancer::Listener;
use deuteron_topology::{Id, Kind, Node};
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use crate::agents;
use crate::cloud::Cloud;
use crate::cluster::{Cluster, Membership};
use crate::features::qos::placement::Reporter;
use crate::http::traces::{TraceError, Traces};
use crate::http::{Gate, GuardedRoutes, Requests, Shares};
use crate::identity::Identity;
use crate::monitoring::{self, Companion};
use crate::outbox::Couriers;
use crate::policy::{Policy, PolicyError};
use crate::presence::Presence;
use crate::resource::Registry;
use crate::tls::{ServerTls, TlsError};
use crate::trust::{self, NodePort, SwitchArrival, Trust};
use crate::{Config, DatabaseError, http, plugins, status_updates};
use deuteron_store::Store;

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
    #[error("{0}")]
    Placement(String),
    #[error(transparent)]
    Traces(#[from] TraceError),
}

pub struct Server {
    tls: Option<Acceptor>,
    gate: Arc<Gate>,
    config: Arc<Config>,
    cloud: Cloud,
    presence: Arc<Presence>,
    couriers: Couriers,
    reporter: Option<Reporter>,
    companions: Vec<Companion>,
    node_port: Option<NodePort>,
    trust: Arc<Trust>,
    membership: Option<Membership>,
    standing: watch::Receiver<ControllerStatus>,
}

pub(crate) fn built_in(config: &Config, presence: &Arc<Presence>) -> Registry {
    let mut registry = Registry::new();
    plugins::agents::register(&mut registry, presence);
    trust::register(&mut registry);
    plugins::register(&mut registry, config, presence);
    registry
}

/// Every kind of record that a server can store. No setting changes them.
pub(crate) fn built_in_kinds() -> Vec<Kind> {
    built_in(&Config::new(std::path::PathBuf::new()), &Arc::default()).kinds()
}

impl Server {
    /// Returns with the whole model loaded.
    pub async fn open(config: Config) -> Result<Self, StartError> {
        Self::open_with(config, |_| {}).await
    }

    /// As [`open`](Self::open), with one more plugin after the built-in ones.
    pub async fn open_with(config: Config, plugin: impl FnOnce(&mut Registry)) -> Result<Self, StartError> {
        let presence = Arc::<Presence>::default();
        let mut registry = built_in(&config, &presence);
        plugin(&mut registry);
        let couriers = Couriers::register(&mut registry, &config)?;
        let reporter =
            config.placement.clone().map(Reporter::new).transpose().map_err(StartError::Placement)?;
        let policy = Arc::new(Policy::load(registry.rules(), &registry.attribute_rules(), &config)?);
        let tls = config.http.tls.as_ref().map(ServerTls::acceptor).transpose()?;
        let traces = config.http.traces.as_ref().map(Traces::start).transpose()?;
        let (identity, requests) = (Identity::new(config.keystone.clone())?, Requests::new(&registry));
        let shares = Shares::new(&config.http.limits);
        let gate = Arc::new(Gate { identity, policy, traces, requests, shares });

        let store = Store::open(&config.database, registry.kinds()).await?;
        let joined = Cluster::join(&config, store.clone()).await;
        let (cluster, membership) = joined.map_err(|error| DatabaseError {
            database: config.database.to_string(),
            reason: error.to_string(),
        })?;
        let cloud = Cloud { store, cluster, registry: Arc::new(registry) };
        Ok(Self {
            trust: Trust::new(config.trust.clone(), config.agent_url.clone(), cloud.clone())?,
            node_port: None,
            tls,
            gate,
            config: Arc::new(config),
            cloud,
            presence,
            couriers,
            reporter,
            companions: Vec::new(),
            membership,
            standing: watch::channel(ControllerStatus::default()).1,
        })
    }

    pub fn feed(&self) -> Feed {
        Feed {
            model: self.cloud.store.watch(),
            reports: self.presence.reports(),
            duties: self.cloud.cluster.duties.clone(),
        }
    }

    /// A way to ask which nodes' agents are connected.
    pub fn connected_agents(&self) -> impl Fn() -> BTreeSet<Id<Node>> + Clone + Send + Sync + use<> {
        let presence = self.presence.clone();
        move || presence.connected()
    }

    /// Stores the controller's findings from now on, in a task of its own.
    pub fn follow(&self, findings: watch::Receiver<Vec<StatusUpdate>>) {
        tokio::spawn(status_updates::follow(self.cloud.clone(), self.presence.clone(), findings));
    }

    /// Has load balancers' statistics include what `read` finds on the switches.
    pub fn count_flows_by<F: Future<Output = Counters> + Send + 'static>(
        &self,
        read: impl Fn(Vec<Id<Listener>>) -> F + Send + Sync + 'static,
    ) {
        drop(
            self.cloud.registry.traffic.read_flows.set(Box::new(move |listeners| Box::pin(read(listeners)))),
        );
    }

    /// Has the health routes and `/metrics` speak for `companion` too.
    pub fn monitor(&mut self, companion: Companion) {
        self.companions.push(companion);
    }

    /// Until it has the controller's standing, the server takes no node from the others.
    pub fn stand_by(&mut self, standing: watch::Receiver<ControllerStatus>) {
        self.standing = standing;
    }

    /// Makes `listener` the node port. The server keeps the agents, and hands on the switches.
    pub fn admit_nodes(&mut self, listener: TcpListener) -> mpsc::Receiver<SwitchArrival> {
        let (switches, arrivals) = mpsc::channel(1);
        self.node_port = Some(NodePort { listener, switches });
        arrivals
    }

    /// Serves until `shutdown`, then releases the database. `guarded` appear under `/deuteron/v1`.
    pub async fn serve(
        mut self,
        listener: TcpListener,
        guarded: impl Into<GuardedRoutes>,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        // Before any node is let in.
        self.trust.sync_journal().await;
        let mut couriers = self.couriers.start(&self.cloud);
        if let Some(reporter) = self.reporter {
            couriers.spawn(reporter.run(self.cloud.clone()));
        }
        let agent_routes = agents::routes(self.cloud.clone(), self.presence.clone(), &self.config);
        let (store, presence) = (self.cloud.store.clone(), self.presence.clone());
        let monitoring =
            monitoring::routes(store, presence, self.config.clone(), self.gate.clone(), self.companions);
        let node_port = self.node_port.map(|port| port.serve(self.trust.clone(), agent_routes.clone()));
        let limits = self.config.http.limits;
        let routes = http::routes(
            self.cloud.clone(),
            self.config,
            self.gate.clone(),
            guarded.into(),
            agent_routes,
            monitoring,
            self.trust.clone(),
        );
        let keeping = OptionFuture::from(self.membership.as_mut().map(|it| it.keep(self.standing)));
        tokio::select! {
            Some(never) = OptionFuture::from(node_port) => match never {},
            () = http::serve(listener, self.tls, limits, routes, shutdown) => {}
            Some(never) = keeping => match never {},
            never = self.trust.keep() => match never {},
        }
        self.trust.sync_journal().await;
        OptionFuture::from(self.membership.map(Membership::leave)).await;
        self.presence.disconnect_all();
        drop(couriers);
        self.cloud.store.close().await;
        if let Some(traces) = &self.gate.traces {
            traces.stop().await;
        }
        Ok(())
    }
}

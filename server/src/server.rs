//! Assembles the server from its core and its features, and runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use deuteron_protocol::connections::Connection;
use deuteron_protocol::{ControllerStatus, Feed, StatusUpdate};
use deuteron_tls::Acceptor;
use deuteron_topology::RecordRef;
use deuteron_topology::{Id, Kind, Node, Router};
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use crate::agents::{self, connection_copies::ConnectionCopier};
use crate::cloud::Cloud;
use crate::cluster::{Cluster, Membership};
use crate::continuity::Continuity;
use crate::drain;
use crate::evidence::Evidence;
use crate::feature::{self, BackgroundTask, ServicePlugin};
use crate::flow_counters::FlowCounters;
use crate::http::OPERATOR_RULE;
use crate::http::traces::{TraceError, Traces};
use crate::http::{GuardedRoutes, HttpState};
use crate::identity::Identity;
use crate::monitoring::{self, Component};
use crate::outbox::Dispatchers;
use crate::policy::{Policy, PolicyError};
use crate::presence::Presence;
use crate::resource::Registry;
use crate::tls::{ServerTls, TlsError};
use crate::trust::{self, AcceptedSwitch, NodePort, Trust};
use crate::{Config, DatabaseError, http, plugins, status_updates};
use crate::{FEATURES, QuotaConfig, import};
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
    Feature(String),
    #[error(transparent)]
    Traces(#[from] TraceError),
}

pub struct Server {
    tls: Option<Acceptor>,
    http_state: Arc<HttpState>,
    config: Arc<Config>,
    cloud: Cloud,
    presence: Arc<Presence>,
    dispatchers: Dispatchers,
    background_tasks: Vec<BackgroundTask>,
    components: Vec<Component>,
    node_port: Option<NodePort>,
    trust: Arc<Trust>,
    membership: Option<Membership>,
    controller_status: watch::Receiver<ControllerStatus>,
}

pub(crate) fn built_in(config: &Config, presence: &Arc<Presence>) -> Registry {
    let mut registry = Registry::new();
    registry.state_mut::<FlowCounters>();
    registry.state_mut::<ConnectionCopier>();
    trust::register(&mut registry);
    let mut quotas = plugins::register(&mut registry, config, presence, default_quotas());
    for &feature in FEATURES {
        feature::register(feature, &mut registry, &mut quotas, config);
    }
    quotas.serve(&mut registry);
    registry
}

/// The features, as `service_plugins` names them.
pub fn service_plugins() -> impl Iterator<Item = ServicePlugin> {
    FEATURES.iter().map(|feature| feature.service_plugin())
}

/// The features' names in `[ml2] extension_drivers`.
pub fn feature_extension_drivers() -> impl Iterator<Item = &'static str> {
    FEATURES.iter().filter_map(|feature| feature.extension_driver())
}

/// Every quota of the core and the features, with its built-in default.
pub fn default_quotas() -> QuotaConfig {
    let of_features = FEATURES.iter().flat_map(|feature| feature.quota_defaults());
    QuotaConfig(plugins::quotas::CORE_DEFAULTS.iter().chain(of_features).copied().collect())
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
        let dispatchers = Dispatchers::register(&mut registry, &config.outbox).map_err(StartError::Outbox)?;
        let tasks = FEATURES.iter().filter_map(|feature| feature.background_task(&config).transpose());
        let background_tasks = tasks.collect::<Result<_, _>>().map_err(StartError::Feature)?;
        let policy = Policy::load(registry.declared_rules(), &config.policy())?;
        let tls = config.http.tls.as_ref().map(ServerTls::acceptor).transpose()?;
        let traces = config.http.traces.as_ref().map(Traces::start).transpose()?;
        let identity = Identity::new(config.keystone.clone(), config.other_logins())?;
        let http_state = Arc::new(HttpState::new(&config, &registry, identity, policy, traces));

        let store = Store::open(&config.database, registry.kinds()).await?;
        let joined = Cluster::join(&config, store.clone(), &registry.kinds()).await;
        let (cluster, membership) = joined.map_err(|error| DatabaseError {
            database: config.database.to_string(),
            reason: error.to_string(),
        })?;
        let cloud = Cloud {
            continuity: Continuity::new(store.clone()),
            store,
            cluster,
            registry: Arc::new(registry),
        };
        Ok(Self {
            trust: Trust::new(config.trust.clone(), config.agent_url.clone(), cloud.clone())?,
            node_port: None,
            tls,
            http_state,
            config: Arc::new(config),
            cloud,
            presence,
            dispatchers,
            background_tasks,
            components: Vec::new(),
            membership,
            controller_status: watch::channel(ControllerStatus::default()).1,
        })
    }

    pub fn feed(&self) -> Feed {
        Feed {
            model: self.cloud.store.watch(),
            reports: self.presence.reports(),
            duties: self.cloud.cluster.leases.clone(),
        }
    }

    /// Returns a function that lists the nodes whose agents are connected.
    pub fn connected_agents(&self) -> impl Fn() -> BTreeSet<Id<Node>> + Clone + Send + Sync + use<> {
        let presence = self.presence.clone();
        move || presence.connected()
    }

    pub fn evidence(&self) -> Evidence {
        Evidence::new(
            self.cloud.clone(),
            self.presence.clone(),
            self.dispatchers.refusals.clone(),
            self.config.agent_url.clone(),
        )
    }

    pub fn captures(&self) -> crate::captures::Captures {
        self.presence.captures.clone()
    }

    pub fn continuity(&self) -> Continuity {
        self.cloud.continuity.clone()
    }

    /// Starts a task that stores the controller's status updates.
    pub fn store_status_updates(&self, updates: watch::Receiver<Vec<StatusUpdate>>) {
        tokio::spawn(status_updates::run(self.cloud.clone(), self.presence.clone(), updates));
    }

    /// Sets how features read statistics from the switches. `read` sums the records' counters, by name.
    pub fn read_flow_counters_with<F: Future<Output = BTreeMap<&'static str, u64>> + Send + 'static>(
        &self,
        read: impl Fn(Vec<RecordRef>) -> F + Send + Sync + 'static,
    ) {
        if let Some(counters) = self.cloud.registry.state::<FlowCounters>() {
            drop(counters.reader.set(Box::new(move |records| Box::pin(read(records)))));
        }
    }

    /// Sets how a router's connections are copied into the switch of its next gateway.
    pub fn copy_connections_with<F: Future<Output = Result<(), String>> + Send + 'static>(
        &self,
        copy: impl Fn(Id<Router>, Id<Node>, Vec<Connection>) -> F + Send + Sync + 'static,
    ) {
        if let Some(ConnectionCopier(copier)) = self.cloud.registry.state() {
            drop(
                copier.set(Box::new(move |router, to, connections| Box::pin(copy(router, to, connections)))),
            );
        }
    }

    /// The kind, the path and the singular name of each collection, such as `v2.0/ports` and `port`.
    pub fn api_paths(&self) -> Vec<(Kind, String, &'static str)> {
        let registry = &self.cloud.registry;
        let names = registry
            .kinds()
            .into_iter()
            .filter_map(|kind| Some((kind, registry.collection_of(kind)?.names())));
        names.map(|(kind, names)| (kind, format!("v2.0/{}", names.path), names.singular)).collect()
    }

    /// Includes `component` in the health routes and in `/metrics`.
    pub fn monitor(&mut self, component: Component) {
        self.components.push(component);
    }

    /// The server takes over no node from another server until it knows the controller's status.
    pub fn watch_controller_status(&mut self, controller_status: watch::Receiver<ControllerStatus>) {
        self.controller_status = controller_status;
    }

    /// Makes `listener` the node port. The server handles agents' connections, and returns those of switches.
    pub fn accept_nodes(&mut self, listener: TcpListener) -> mpsc::Receiver<AcceptedSwitch> {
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
        // This must finish before any node connects.
        self.trust.sync_state_file().await;
        self.cloud.continuity.start();
        let mut dispatchers = self.dispatchers.start(&self.cloud);
        for task in self.background_tasks {
            dispatchers.spawn(task(self.cloud.clone()));
        }
        let agent_routes = agents::routes(self.cloud.clone(), self.presence.clone(), &self.config);
        let monitoring = monitoring::routes(
            self.cloud.clone(),
            self.presence.clone(),
            self.config.clone(),
            self.http_state.clone(),
            self.components,
        );
        let node_port = self.node_port.map(|port| port.serve(self.trust.clone(), agent_routes.clone()));
        let limits = self.config.http.limits;
        let guarded = (guarded.into().with_public(monitoring))
            .with(OPERATOR_RULE, import::routes(self.cloud.clone()))
            .with(OPERATOR_RULE, drain::routes(self.cloud.clone(), self.presence.clone()))
            .with(OPERATOR_RULE, trust::operator_routes(self.trust.clone()));
        let enrolment = trust::public_routes(self.trust.clone(), self.config.openflow);
        let routes = http::routes(
            self.cloud.clone(),
            self.config,
            self.http_state.clone(),
            guarded,
            agent_routes,
            enrolment,
        );
        let keeping = OptionFuture::from(self.membership.as_mut().map(|it| it.run(self.controller_status)));
        tokio::select! {
            Some(never) = OptionFuture::from(node_port) => match never {},
            () = http::serve(listener, self.tls, limits, routes, shutdown) => {}
            Some(never) = keeping => match never {},
            never = self.trust.run() => match never {},
        }
        self.trust.sync_state_file().await;
        OptionFuture::from(self.membership.map(Membership::leave)).await;
        self.presence.disconnect_all();
        drop(dispatchers);
        self.cloud.store.close().await;
        if let Some(traces) = &self.http_state.traces {
            traces.stop().await;
        }
        Ok(())
    }
}

//! Routes under `/deuteron/v1` that other crates bring, each behind a policy rule.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::CACHE_CONTROL;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use deuteron_topology::Visibility;
use deuteron_topology::{Kind, Model, RecordRef};

use super::Api;
use super::fairness::{Reservation, WorkSize};
use crate::access::{Caller, OwnedBy};
use crate::error::Result;
use crate::resource::{PlannedWrite, Registry};

pub(crate) const OPERATOR_RULE: &str = "use_operator_api";
/// Also enforced on every operator request that is not a read, so that a new route cannot miss it.
const CHANGE_RULE: &str = "change_through_operator_api";
/// How long a poll waits for what other servers have written. The next poll brings the rest.
const POLL_PATIENCE: Duration = Duration::from_millis(250);

/// A plain [`Router`] becomes routes for operators alone.
#[derive(Default)]
pub struct GuardedRoutes {
    guarded: Vec<(&'static str, Router)>,
    pub(super) public: Router,
}

impl GuardedRoutes {
    /// Adds routes for those whom `rule` allows in their own project. The rule's default belongs in
    /// `policy/defaults.yaml`. Handlers can take an `Extension<Viewer>`, and must show only what it may see.
    #[must_use]
    pub fn with(mut self, rule: &'static str, routes: Router) -> Self {
        self.guarded.push((rule, routes));
        self
    }

    /// Adds routes from the root on, which ask for no credentials and so must hold no data.
    #[must_use]
    pub fn with_public(self, routes: Router) -> Self {
        Self { public: self.public.merge(routes), ..self }
    }

    pub(super) fn into_router(self, api: &Api) -> Router {
        self.guarded.into_iter().fold(Router::new(), |all, (rule, routes)| {
            all.merge(routes.route_layer(from_fn_with_state((rule, api.clone()), guard)))
        })
    }
}

impl From<Router> for GuardedRoutes {
    fn from(routes: Router) -> Self {
        Self::default().with(OPERATOR_RULE, routes)
    }
}

/// Who calls a guarded route, and what the Neutron API would show them.
#[derive(Clone)]
pub struct Viewer {
    pub caller: Caller,
    registry: Arc<Registry>,
    reservation: Reservation,
}

impl Viewer {
    /// Runs long work on another thread, within the project's share of threads.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let viewer = self.clone();
        self.reservation.run(WorkSize::Long, move || work(&viewer)).await
    }

    /// Counts an answer against the project's share of memory, until the client has taken it.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.reservation.add(bytes)
    }

    /// Whether the caller may see hosts, bridges and flows.
    pub fn is_operator(&self) -> bool {
        self.caller.enforce(OPERATOR_RULE, &OwnedBy("")).is_ok()
    }

    /// Empty without Keystone.
    pub fn user_name(&self) -> &str {
        &self.caller.credentials().user_name
    }

    /// Empty without Keystone.
    pub fn project_name(&self) -> &str {
        &self.caller.credentials().project_name
    }

    /// Whether a `GET` of the record would succeed.
    pub fn can_read(&self, model: &Model, record: RecordRef) -> bool {
        self.registry.can_read(model, &self.caller, record)
    }

    /// Whether the policy would allow the write. Quotas and the API's own checks may still refuse it.
    pub fn can_write(&self, model: &Model, write: &PlannedWrite) -> bool {
        let kind = match write {
            PlannedWrite::Create { kind, .. } | PlannedWrite::OnNew { kind, .. } => *kind,
            PlannedWrite::Update { record, .. } | PlannedWrite::Action { record, .. } => record.kind,
            PlannedWrite::Operate => {
                return self.is_operator() && self.caller.enforce(CHANGE_RULE, &OwnedBy("")).is_ok();
            }
        };
        self.registry.collection_of(kind).is_some_and(|it| it.can_write(model, &self.caller, write))
    }

    /// Whether the project's quota allows one more record of that kind.
    pub fn has_room(&self, model: &Model, kind: Kind, project: &str) -> bool {
        self.registry.collection_of(kind).is_none_or(|it| it.has_room(model, project))
    }

    /// Whether Keystone has vouched for the caller. Only it knows domains.
    pub fn has_keystone(&self) -> bool {
        !self.caller.credentials().project_domain_id.is_empty()
    }
}

/// Records that have no collection, such as nodes, are for operators.
impl Visibility for Viewer {
    fn is_operator(&self) -> bool {
        self.is_operator()
    }

    fn records(&self, model: &Model, kind: Kind) -> Vec<RecordRef> {
        match self.registry.collection_of(kind) {
            Some(collection) => collection.listed(model, &self.caller),
            None if self.is_operator() => model.refs(kind).collect(),
            None => Vec::new(),
        }
    }

    fn shows(&self, model: &Model, record: RecordRef, attribute: &str) -> bool {
        let collection = self.registry.collection_of(record.kind);
        collection.is_none_or(|collection| collection.shows(model, &self.caller, record, attribute))
    }
}

async fn guard(
    State((rule, api)): State<(&'static str, Api)>,
    Extension(caller): Extension<Caller>,
    Extension(reservation): Extension<Reservation>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    if rule == OPERATOR_RULE {
        // What operators see and change belongs to no project.
        caller.enforce(rule, &OwnedBy(""))?;
        if !request.method().is_safe() {
            caller.enforce(CHANGE_RULE, &OwnedBy(""))?;
        }
    } else {
        caller.enforce(rule, &OwnedBy(caller.project_id()))?;
        let (body, _) = api.bodies.read(std::mem::take(request.body_mut()), &reservation).await?;
        *request.body_mut() = body.into();
    }
    // A failure is ignored, because operators need these routes most while the database is down.
    let catch_up = api.cloud.cluster.catch_up();
    if is_poll(&request) {
        drop(tokio::time::timeout(POLL_PATIENCE, catch_up).await);
    } else {
        drop(catch_up.await);
    }
    request.extensions_mut().insert(Viewer { caller, registry: api.cloud.registry.clone(), reservation });
    Ok(next.run(request).await)
}

/// Whether a timely answer is worth more than a current one, as it is to the page while the database hangs.
fn is_poll(request: &Request) -> bool {
    matches!(request.uri().path(), "/session" | "/health")
        || request.method().is_safe()
            && request.headers().get(CACHE_CONTROL).is_some_and(|it| it == "max-stale")
}

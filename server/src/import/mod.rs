//! Imports a whole cloud, as another server's API listed it, in one write.
//!
//! `deuteron import` asks for the [`Plan`], reads those lists from Neutron, and posts them here. Every
//! declared collection is imported through its own attributes and callbacks. A callback that creates records
//! itself must not do so while `Transaction::is_importing`, because those records come with the import.

mod neutron;
mod report;
mod rules;
mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::cloud::Cloud;
use crate::error::{ApiError, Result};
use crate::resource::Object;
use deuteron_store::Author;
pub use report::{Loss, Refusal, Report};
pub(crate) use rules::ImportRules;
use stage::{Import, Staged};

const MAX_BODY: usize = 256 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
/// The commit lists them all in one statement, which must fit MariaDB's default packet of 16 MiB.
const MAX_RECORDS: usize = 200_000;

/// What to read from the other server, in order.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub lists: Vec<List>,
}

#[derive(Serialize, Deserialize)]
pub struct List {
    /// Below `/v2.0/`. A `*` stands for each id of the list that comes before it.
    pub path: String,
    /// The attribute to put that id in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_attribute: Option<String>,
    /// Whether it takes `limit` and `marker`.
    pub has_pages: bool,
}

/// The items of each list of the plan that the other server has, by its path.
pub type Lists = BTreeMap<String, Vec<Object>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    #[serde(default)]
    dry_run: bool,
}

#[derive(Clone)]
struct Importer {
    cloud: Cloud,
    /// An import takes much memory, so only one runs.
    lock: Arc<Mutex<()>>,
}

pub(crate) fn routes(cloud: Cloud) -> Router {
    Router::new()
        .route("/import", get(plan).post(import))
        .with_state(Importer { cloud, lock: Arc::default() })
}

async fn plan(State(Importer { cloud, .. }): State<Importer>) -> Json<Plan> {
    let registry = &cloud.registry;
    let mut endpoints = Vec::from_iter(registry.importable());
    endpoints.sort_by_key(|endpoint| !endpoint.creates_default_on_list());
    let records = endpoints.into_iter().map(|it| (it.names().path, it.parent_attribute(), true));
    let of_features = registry.hooks::<ImportRules>().iter().flat_map(|it| it.reported_paths.iter().copied());
    let others = registry
        .imported_lists()
        .map(|(path, _)| path)
        .chain(of_features)
        .chain(neutron::UNSUPPORTED)
        .chain(["extensions"]);
    let mut lists = Vec::<List>::new();
    for (path, parent, has_pages) in records.chain(others.map(|path| (path, None, false))) {
        if lists.iter().all(|list| list.path != path) {
            lists.push(List { path: path.into(), parent_attribute: parent.map(Into::into), has_pages });
        }
    }
    Json(Plan { lists })
}

async fn import(
    State(Importer { cloud, lock }): State<Importer>,
    Query(Options { dry_run }): Query<Options>,
    body: Body,
) -> Result<Json<Report>> {
    let busy = |_| ApiError::conflict("ImportInProgress", "Another import is running. Wait for it to end.");
    let lock = lock.try_lock_owned().map_err(busy)?;
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await;
    let body = body.ok().and_then(Result::ok).ok_or_else(|| {
        too_large(format_args!("{} MiB, sent within {} s", MAX_BODY >> 20, BODY_TIMEOUT.as_secs()))
    })?;
    let registry = cloud.registry.clone();
    // The lock moves into the work, which continues for a while if the client disconnects.
    let read = spawn_blocking(move || Ok::<_, ApiError>((Import::new(read_lists(&body)?, &registry)?, lock)));
    let import = Arc::new(read.await.map_err(ApiError::internal)??);

    // The writer gets a second reference, so that it is not the one to free all this.
    let (shared, registry) = (import.clone(), cloud.registry.clone());
    let stage = move |model| shared.0.stage(model, &registry);
    if dry_run {
        let model = cloud.store.snapshot();
        let staged = spawn_blocking(move || stage(model).map(|staged| Json(staged.report)));
        return staged.await.map_err(ApiError::internal)?;
    }
    cloud.continuity.allow_write().await?;
    let cluster = cloud.cluster.clone();
    let write = cloud.store.write(Author::Import, move |draft| {
        let Staged { draft: staged, report } = stage(draft.model.clone())?;
        let is_stored = report.refused == 0;
        if is_stored {
            cluster.require_readable_changes(&draft.model, &staged.model)?;
            *draft = staged;
        }
        Ok::<_, ApiError>(Report { is_stored, ..report })
    });
    let report = write.await?;
    if report.is_stored {
        tracing::info!("imported {} records", report.carried.values().sum::<usize>());
    }
    Ok(Json(report))
}

fn read_lists(body: &[u8]) -> Result<Lists> {
    let lists: Lists = serde_json::from_slice(body).map_err(|error| {
        ApiError::malformed(format_args!("The body must map paths to lists of objects: {error}."))
    })?;
    if lists.values().map(Vec::len).sum::<usize>() > MAX_RECORDS {
        return Err(too_large(format_args!("{MAX_RECORDS} records")));
    }
    Ok(lists)
}

fn too_large(limit: std::fmt::Arguments) -> ApiError {
    let message = format_args!("An import can have at most {limit}.");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "HTTPRequestEntityTooLarge", message)
}

//! The route `/deuteron/v1/health`: what is wrong now, as far as the caller may know it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use deuteron_ofcontroller::operator::Error;
use deuteron_protocol::Feed;
use deuteron_server::{ApiError, Evidence, Server, Viewer};
use serde::{Deserialize, Serialize};

use super::Backend;
use super::fan_out::{LeaseWatch, Merge, PerNode, to_each_for_its_nodes};
use super::recent::Recent;
use crate::doctor::live::{Doctor, compute};
use crate::doctor::rounds::Round;
use crate::doctor::{Check, DoctorReport, Finding};
use crate::health::{Estate, Signs};

const GRACE: Duration = Duration::from_secs(3);
/// A round that loses probes takes several seconds longer than the one before.
const GRACE_OF_PROBES: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct HealthReport {
    findings: Vec<Finding>,
    /// How old the probes behind the findings are, if any are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probed_seconds_ago: Option<u64>,
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    probes: bool,
}

/// What every operator is told.
struct Examination {
    findings: Vec<Finding>,
    probed: Option<Instant>,
}

/// However many ask, the controller is asked and the cloud examined only so often.
struct Shared {
    backend: Backend,
    doctor: Doctor,
    feed: Feed,
    evidence: Evidence,
    signs: Recent<Option<Signs>>,
    examination: Recent<Option<Examination>>,
    round: Recent<Option<(Round, Instant)>>,
}

pub fn routes(backend: Backend, doctor: Doctor, server: &Server) -> Router {
    let feed = server.feed();
    let fan_out = from_fn_with_state(feed.duties.clone(), ask_other_servers);
    Router::new().route("/health", get(health).route_layer(fan_out)).with_state(Arc::new(Shared {
        backend,
        doctor,
        feed,
        evidence: server.evidence(),
        signs: Recent::new(GRACE),
        examination: Recent::new(GRACE),
        round: Recent::new(GRACE_OF_PROBES),
    }))
}

async fn ask_other_servers(
    leases: State<LeaseWatch>,
    Extension(viewer): Extension<Viewer>,
    request: Request,
    next: Next,
) -> Response {
    match viewer.is_operator() {
        true => to_each_for_its_nodes::<HealthReport>(leases, request, next).await.into_response(),
        false => next.run(request).await,
    }
}

async fn health(
    State(shared): State<Arc<Shared>>,
    Extension(viewer): Extension<Viewer>,
    Query(options): Query<Options>,
) -> Result<Response, ApiError> {
    let unreadable = || ApiError::unavailable("The cloud's state cannot be read now. Try again.");
    let this = shared.clone();
    if viewer.is_operator() {
        if options.probes {
            shared.keep_probing();
        }
        let examination = shared.examination.get(async move { this.examine().await.ok() }).await;
        let Examination { findings, probed } =
            examination.as_deref().and_then(Option::as_ref).ok_or_else(unreadable)?;
        let probed_seconds_ago = probed.map(|at| at.elapsed().as_secs());
        return answer(&viewer, &HealthReport { findings: findings.clone(), probed_seconds_ago });
    }
    let signs = shared.signs.get(async move { this.read_signs().await.ok() }).await;
    let (model, features) = (shared.feed.model.borrow().clone(), shared.backend.features);
    let of_project = move |viewer: &Viewer| {
        let estate = Estate {
            model: &model,
            project: Some(viewer.caller.project_id()),
            can_read: &|record| viewer.can_read(&model, record),
            signs: signs.as_deref().and_then(Option::as_ref).ok_or_else(unreadable)?,
        };
        answer(
            viewer,
            &HealthReport { findings: estate.findings(features, &HashSet::new()), probed_seconds_ago: None },
        )
    };
    viewer.compute(of_project).await
}

fn answer(viewer: &Viewer, report: &HealthReport) -> Result<Response, ApiError> {
    let text = serde_json::to_string(report).unwrap_or_default();
    viewer.hold(text.len())?;
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

impl Shared {
    async fn read_signs(&self) -> Result<Signs, Error> {
        Ok(Signs { contact: self.backend.operator.contact().await?, agents: self.evidence.agents() })
    }

    fn keep_probing(&self) {
        let doctor = self.doctor.clone();
        let work = async move { Some((doctor.probe_once().await.ok()?, Instant::now())) };
        self.round.renew(work, |round, took| round.as_ref().map_or(took, |(round, _)| round.cost));
    }

    async fn examine(&self) -> Result<Examination, Error> {
        let (mut findings, mut probed) = (self.doctor.observe().await?.findings, None);
        if let Some(Some((round, at))) = self.round.last().as_deref() {
            let mut lost = self.doctor.interpret(round).await?;
            lost.retain(|new| !findings.iter().any(|it| (&it.check, &it.node) == (&new.check, &new.node)));
            findings.extend(lost);
            probed = Some(*at);
        }
        let mut findings = DoctorReport::from(findings).findings;
        let (signs, features) = (self.read_signs().await?, self.backend.features);
        let model = self.feed.model.borrow().clone();
        compute(move || {
            let explained = findings.iter().filter_map(|finding| finding.record).collect();
            let estate = Estate { model: &model, project: None, can_read: &|_| true, signs: &signs };
            findings.extend(estate.findings(features, &explained));
            Examination { findings, probed }
        })
        .await
    }
}

impl Merge for HealthReport {
    fn merge(self, other: Self) -> Self {
        let [own, others] = [self.findings, other.findings].map(|findings| DoctorReport { findings });
        Self {
            findings: own.merge(others).findings,
            probed_seconds_ago: self.probed_seconds_ago.max(other.probed_seconds_ago),
        }
    }
}

impl PerNode for HealthReport {
    /// A server that hangs must not hold up the news of it.
    const PATIENCE: Duration = Duration::from_secs(1);

    fn without_answer(peer: &str) -> Option<Self> {
        let problem = format!(
            "The server at {peer} gives no answer in time, so what only it sees is not known: refused and \
             repaired flows of its nodes, and whether its events are taken."
        );
        let finding = Check::NotKnown.warning(problem, "Read that server's log, or open its own page.");
        Some(Self { findings: vec![finding], probed_seconds_ago: None })
    }

    fn retain_nodes(&mut self, is_kept: impl Fn(Option<&str>) -> bool) {
        let mut report = DoctorReport { findings: std::mem::take(&mut self.findings) };
        report.retain_nodes(is_kept);
        self.findings = report.findings;
    }

    fn knows_nodes(&self) -> bool {
        self.findings.iter().all(|finding| finding.check != Check::IsolatedServer)
    }
}

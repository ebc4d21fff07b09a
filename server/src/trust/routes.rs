//! Tokens, revocations and rotations for operators, and certificates for nodes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use deuteron_protocol::{
    AuthorityStatus, Credential, IssuedToken, JoinRequest, NodePortInfo, Revocation, StoredToken,
    TokenRequest, TrustUpdate,
};
use deuteron_tls::{Certificate, JoinToken, PublicKey};
use deuteron_topology::{Enrolment, Model};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::records;
use super::{NodeTrust, Trust, no_authority};
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::resource::parse::is_name;

const MAX_BODY: usize = 4 << 10;
const MAX_TOKEN_SECONDS: u64 = 30 * 86_400;

pub(crate) fn operator_routes(trust: Arc<Trust>) -> Router {
    let routes = Router::new()
        .route("/join-tokens", post(make_token))
        .route("/enrolments", get(list))
        .route("/revocations", post(revoke))
        .route("/authority", get(status))
        .route("/authority/rotation", post(rotate))
        .route("/authority/retirement", post(retire));
    routes.layer(DefaultBodyLimit::max(MAX_BODY)).with_state(trust)
}

/// `address` is the node port's.
pub(crate) fn public_routes(trust: Arc<Trust>, address: SocketAddr) -> Router {
    let directions = move |State(trust): State<Arc<Trust>>| async move {
        let authority = trust.keys().await?.map(|keys| keys.stored.current.certificate.clone());
        Ok::<_, ApiError>(Json(NodePortInfo { address, authority }))
    };
    Router::new().route("/directions", get(directions)).with_state(trust)
}

/// On the node port, for a caller with no certificate.
pub(super) fn joining_routes(trust: Arc<Trust>) -> Router {
    Router::new().route("/join", post(join)).layer(DefaultBodyLimit::max(MAX_BODY)).with_state(trust)
}

pub(super) fn enrolled_routes(trust: Arc<Trust>) -> Router {
    let routes = Router::new().route("/renew", post(renew)).route("/trust", post(update_trust));
    routes.layer(DefaultBodyLimit::max(MAX_BODY)).with_state(trust)
}

async fn make_token(
    State(trust): State<Arc<Trust>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<IssuedToken>> {
    let TokenRequest { host, seconds } = decode(&body)?;
    host.as_deref().map(check_name).transpose()?;
    if !(1..=MAX_TOKEN_SECONDS).contains(&seconds) {
        return Err(ApiError::invalid("A token lasts from 1 second to 30 days."));
    }
    let token = JoinToken::generate(&trust.keys_or_new().await?.stored.current.certificate);
    let token = token.map_err(ApiError::internal)?;
    let expires_at = Timestamp::now() + Duration::from_secs(seconds);
    let record = StoredToken { digest: token.digest(), host: host.clone(), expires_at, is_spent: false };
    trust.cloud.write(caller, move |tx| records::store_token(tx, record)).await?;
    tracing::info!(host, "made a token to join with, until {expires_at:.0}");
    Ok(Json(IssuedToken { token: token.reveal(), expires_at }))
}

async fn list(State(trust): State<Arc<Trust>>) -> Json<Vec<Enrolment>> {
    let mut all: Vec<Enrolment> = trust.cloud.store.snapshot().all().cloned().collect();
    all.sort_by(|a, b| a.host.cmp(&b.host));
    Json(all)
}

async fn revoke(
    State(trust): State<Arc<Trust>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Revocation>> {
    let Revocation { host } = decode(&body)?;
    let named = host.clone();
    trust.cloud.write_even_if_stale(caller, move |tx| records::revoke(tx, named.clone())).await?;
    trust.sync_state_file().await;
    tracing::info!(host, "revoked a node");
    Ok(Json(Revocation { host }))
}

async fn status(State(trust): State<Arc<Trust>>) -> Result<Json<AuthorityStatus>> {
    trust.status().await.map(Json)
}

async fn rotate(
    State(trust): State<Arc<Trust>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<AuthorityStatus>> {
    trust.rotate(caller, decode(&body)?).await?;
    trust.sync_state_file().await;
    tracing::info!("began to rotate the nodes' authority");
    trust.status().await.map(Json)
}

async fn retire(
    State(trust): State<Arc<Trust>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<AuthorityStatus>> {
    trust.retire(caller, decode(&body)?).await?;
    trust.sync_state_file().await;
    tracing::info!("retired the nodes' old authority");
    trust.status().await.map(Json)
}

async fn join(State(trust): State<Arc<Trust>>, body: Bytes) -> Result<String> {
    let JoinRequest { host, key, secret } = decode(&body)?;
    check_name(&host)?;
    let key: PublicKey = key.parse().map_err(ApiError::invalid)?;
    let digest = JoinToken::digest_of(&secret);
    // An unauthenticated caller must not be able to queue a write.
    trust.cloud.cluster.catch_up().await?;
    records::find_token(&trust.cloud.store.snapshot(), &digest)?;
    let (named, enrolled) = (host.clone(), key.to_string());
    trust.cloud.write(Caller::system(), move |tx| records::enrol(tx, &digest, named, enrolled)).await?;
    tracing::info!(host, "a node joined");
    let keys = trust.existing_keys().await?;
    let issuer = keys.newest().unwrap_or(&keys.current);
    issuer.certify(&host, &key, trust.config.certificate_lifetime).map_err(ApiError::internal)
}

/// It writes nothing, and so works while the database is away.
async fn renew(
    State(trust): State<Arc<Trust>>,
    Extension(credential): Extension<Credential>,
    Extension(presented): Extension<Arc<Certificate>>,
) -> Result<String> {
    let (host, key) = member(credential, &trust.cloud.store.snapshot())?;
    let keys = trust.existing_keys().await?;
    // A node that has followed a rotation must not go back.
    let issuer = if keys.is_from_newest(&presented) { keys.newest()? } else { &*keys.current };
    issuer.certify(&host, &key, trust.config.certificate_lifetime).map_err(ApiError::internal)
}

/// The body is the digest of the authorities that the node trusts.
async fn update_trust(
    State(trust): State<Arc<Trust>>,
    Extension(credential): Extension<Credential>,
    Extension(presented): Extension<Arc<Certificate>>,
    held: Bytes,
) -> Result<Json<TrustUpdate>> {
    let model = trust.cloud.store.snapshot();
    let ((host, key), keys) = (member(credential, &model)?, trust.keys_in(&model)?.ok_or_else(no_authority)?);
    let mut update = TrustUpdate { authorities: keys.stored.bundle(), certificate: None };
    if !keys.is_from_newest(&presented) {
        let issued = keys.newest()?.certify(&host, &key, trust.config.certificate_lifetime);
        update.certificate = Some(issued.map_err(ApiError::internal)?);
    } else if held == JoinToken::digest_of(&update.authorities)
        && let Some(record) = NodeTrust::missing(&model, &host)
    {
        trust.cloud.write(Caller::system(), move |tx| tx.put(record)).await?;
    }
    Ok(Json(update))
}

fn member(credential: Credential, model: &Model) -> Result<(String, PublicKey)> {
    credential.check(model).map_err(ApiError::forbidden)?;
    let Credential::Certificate { host, key } = credential else { return Err(ApiError::no_such_path()) };
    Ok((host, key.parse().map_err(ApiError::invalid)?))
}

fn check_name(host: &str) -> Result<()> {
    is_name(host).then_some(()).ok_or_else(|| ApiError::invalid("A host name is 1 to 255 bytes on one line."))
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(ApiError::malformed)
}

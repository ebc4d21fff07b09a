//! Tokens and revocations for operators, and certificates for nodes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use deuteron_tls::{JoinToken, PublicKey};
use deuteron_topology::{Credential, Directions, Enrolment, JoinRequest};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Trust;
use super::records::{self, Token};
use crate::access::Caller;
use crate::agents::is_name;
use crate::error::{ApiError, Result};

const MAX_BODY: usize = 4 << 10;
const MAX_TOKEN_SECONDS: u64 = 30 * 86_400;

#[derive(Serialize, Deserialize)]
pub struct TokenRequest {
    pub host: Option<String>,
    pub seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Revocation {
    pub host: String,
}

pub(crate) fn for_operators(trust: Arc<Trust>) -> Router {
    let routes = Router::new()
        .route("/join-tokens", post(make_token))
        .route("/enrolments", get(list))
        .route("/revocations", post(revoke));
    routes.layer(DefaultBodyLimit::max(MAX_BODY)).with_state(trust)
}

/// `address` is the node port's.
pub(crate) fn for_anyone(trust: Arc<Trust>, address: SocketAddr) -> Router {
    let directions = move |State(trust): State<Arc<Trust>>| async move {
        let authority = trust.authority().await?.map(|authority| authority.certificates().into());
        Ok::<_, ApiError>(Json(Directions { address, authority }))
    };
    Router::new().route("/directions", get(directions)).with_state(trust)
}

/// On the node port, for a caller with no certificate.
pub(super) fn for_newcomers(trust: Arc<Trust>) -> Router {
    Router::new().route("/join", post(join)).layer(DefaultBodyLimit::max(MAX_BODY)).with_state(trust)
}

pub(super) fn for_members(trust: Arc<Trust>) -> Router {
    Router::new().route("/renew", post(renew)).with_state(trust)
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
    let token = JoinToken::generate(trust.authority_or_new().await?.certificates());
    let token = token.map_err(ApiError::internal)?;
    let expires_at = Timestamp::now() + Duration::from_secs(seconds);
    let record = Token { digest: token.digest(), host: host.clone(), expires_at, is_spent: false };
    trust.cloud.write(caller, move |tx| record.store(tx)).await?;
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
    trust.cloud.write(caller, move |tx| records::revoke(tx, named)).await?;
    tracing::info!(host, "revoked a node");
    Ok(Json(Revocation { host }))
}

async fn join(State(trust): State<Arc<Trust>>, body: Bytes) -> Result<String> {
    let JoinRequest { host, key, secret } = decode(&body)?;
    check_name(&host)?;
    let key: PublicKey = key.parse().map_err(ApiError::invalid)?;
    let digest = JoinToken::digest_of(&secret);
    // A stranger must not get as far as the writer.
    trust.cloud.cluster.catch_up().await?;
    Token::find(&trust.cloud.store.snapshot(), &digest)?;
    let (named, enrolled) = (host.clone(), key.to_string());
    trust.cloud.write(Caller::system(), move |tx| records::enrol(tx, &digest, named, enrolled)).await?;
    tracing::info!(host, "a node joined");
    certify(&trust, &host, &key).await
}

/// It writes nothing, and so works while the database is away.
async fn renew(
    State(trust): State<Arc<Trust>>,
    Extension(credential): Extension<Credential>,
) -> Result<String> {
    credential.check(&trust.cloud.store.snapshot()).map_err(ApiError::forbidden)?;
    let Credential::Certificate { host, key } = credential else { return Err(ApiError::no_such_path()) };
    certify(&trust, &host, &key.parse().map_err(ApiError::invalid)?).await
}

async fn certify(trust: &Trust, host: &str, key: &PublicKey) -> Result<String> {
    let authority = trust.existing_authority().await?;
    authority.certify(host, key, trust.config.certificate_lifetime).map_err(ApiError::internal)
}

fn check_name(host: &str) -> Result<()> {
    is_name(host).then_some(()).ok_or_else(|| ApiError::invalid("A host name is 1 to 255 bytes on one line."))
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(ApiError::malformed)
}

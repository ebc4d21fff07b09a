//! Gets this node its certificate, and renews it. See `docs/operators/trust.md`.

mod requests;

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use deuteron_protocol::{JoinRequest, NodePlan, NodePortInfo, TrustUpdate};
use deuteron_tls::{ClientTls, JoinToken, PublicKey, SERVER_NAME, Stream};
use tokio::time::{sleep, timeout};

use crate::state::Plans;
use crate::{KeyFolder, ServerUrl, Settings};
use requests::Refusal;

const TIMEOUT: Duration = Duration::from_secs(20);
const MIN_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// The clock may be set, or the machine suspended, while it waits.
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// Waits for the server for as long as it takes. It does nothing with a token that it has used before,
/// and a node that has a certificate keeps it if the token is refused.
pub async fn join(settings: &Settings, folder: &KeyFolder, token: &JoinToken) -> Result<()> {
    let has_joined = folder.has_joined()?;
    if has_joined && folder.has_used(token) {
        return Ok(());
    }
    let (key, mut last_problem) = (PublicKey::generate()?, String::new());
    loop {
        let attempt = timeout(TIMEOUT, try_to_join(settings, folder, token, &key)).await;
        let Err(error) = attempt.context("it does not answer").flatten() else {
            tracing::info!("joined the cloud at {} as {}", settings.server, settings.host);
            return Ok(());
        };
        let problem = format!("cannot join through {}: {error:#}", settings.server);
        if error.is::<Refusal>() {
            ensure!(has_joined, problem);
            tracing::warn!("{problem} Going on with the certificate that this node has.");
            return Ok(());
        } else if problem != last_problem {
            tracing::warn!("{problem}; trying again");
            last_problem = problem;
        }
        sleep(MIN_PAUSE).await;
    }
}

async fn try_to_join(
    settings: &Settings,
    folder: &KeyFolder,
    token: &JoinToken,
    (public_key, private_key): &(PublicKey, String),
) -> Result<()> {
    let NodePortInfo { address, authority } = requests::directions(&settings.server, settings).await?;
    let Some(authority) = authority.filter(|authority| token.pins(authority)) else {
        bail!(Refusal("The token is another cloud's, or its authority is retired. Check --server.".into()));
    };
    let offered = folder.try_authority(&authority).map_err(|error| Refusal(format!("{error:#}.")))?;
    let tls = ClientTls { cafile: Some(offered.clone()), ..ClientTls::default() }.connector()?.for_agent();
    std::fs::remove_file(offered)?;
    let request = JoinRequest {
        host: settings.host.clone(),
        key: public_key.to_string(),
        secret: token.secret().into(),
    };
    let stream = requests::connect_to_node_port(address, &tls).await?;
    let certificate = requests::post(stream, "join", serde_json::to_vec(&request)?).await?;
    folder.store(token, &authority, private_key, &certificate)
}

/// A connection for the WebSocket, with the address that answered and the URL to ask for.
pub(crate) async fn connect(
    server: &ServerUrl,
    settings: &Settings,
) -> Result<(Box<dyn Stream>, IpAddr, String)> {
    let Some(folder) = &settings.keys else {
        let (stream, address) = requests::connect_to_api(server, settings).await?;
        return Ok((stream, address, server.websocket()));
    };
    ensure!(
        SystemTime::now() < folder.certificate()?.ends,
        "this node's certificate has expired, so give it a token from `deuteron node token --host {}`",
        settings.host
    );
    let NodePortInfo { address, authority } = requests::directions(server, settings).await?;
    ensure!(authority.is_some(), "its database knows no node, so run `deuteron db restore`, or join again");
    let stream = requests::connect_to_node_port(address, &folder.connector()?).await?;
    Ok((stream, address.ip(), format!("ws://{SERVER_NAME}/deuteron/v1/agent")))
}

#[derive(Clone, Copy)]
enum Task {
    Renew,
    UpdateTrust,
}

/// Renews the certificate once half of its life is over, and follows a change of the authority. No
/// connection needs to notice.
pub(crate) async fn renew(settings: &Settings, mut plans: Plans) -> Infallible {
    let Some(folder) = &settings.keys else { return std::future::pending().await };
    let is_asked = |plan: &Option<NodePlan>| plan.as_ref().is_some_and(|plan| plan.must_update_trust);
    loop {
        let plan = plans.borrow().clone();
        let listed = plan.iter().flat_map(|plan| &plan.servers).filter_map(|url| url.parse().ok());
        let servers: Vec<ServerUrl> = [settings.server.clone()].into_iter().chain(listed).collect();
        let mut pause = MAX_PAUSE;
        // The sessions log it if it cannot be read.
        if let Ok(certificate) = folder.certificate() {
            pause = pause.min(certificate.lifetime() / 40).max(MIN_PAUSE);
            if SystemTime::now() + certificate.lifetime() / 2 >= certificate.ends {
                try_each_server(&servers, Task::Renew, settings, folder).await;
            }
        }
        if is_asked(&plan) {
            let is_done = try_each_server(&servers, Task::UpdateTrust, settings, folder).await;
            sleep(if is_done { MIN_PAUSE } else { PAUSE_AFTER_FAILURE }).await;
        } else if let Ok(false) = timeout(pause, async { plans.wait_for(is_asked).await.is_ok() }).await {
            sleep(pause).await;
        }
    }
}

/// Says whether one of the servers did it.
async fn try_each_server(servers: &[ServerUrl], task: Task, settings: &Settings, folder: &KeyFolder) -> bool {
    for server in servers {
        let (what, attempt) = match task {
            Task::Renew => {
                ("renew the certificate", timeout(TIMEOUT, try_to_renew(server, settings, folder)).await)
            }
            Task::UpdateTrust => {
                ("follow the authority", timeout(TIMEOUT, update_trust(server, settings, folder)).await)
            }
        };
        match attempt.context("it does not answer").flatten() {
            Ok(()) => return true,
            Err(error) => tracing::warn!("cannot {what} at {server}: {error:#}"),
        }
    }
    false
}

async fn try_to_renew(server: &ServerUrl, settings: &Settings, folder: &KeyFolder) -> Result<()> {
    let (stream, ..) = connect(server, settings).await?;
    folder.replace_certificate(&requests::post(stream, "renew", Vec::new()).await?)?;
    tracing::info!("renewed this node's certificate");
    Ok(())
}

/// The server counts the node as done only when it calls with the right files, so this takes two calls.
async fn update_trust(server: &ServerUrl, settings: &Settings, folder: &KeyFolder) -> Result<()> {
    let (held, (stream, ..)) = (folder.read_authorities()?, connect(server, settings).await?);
    let answer = requests::post(stream, "trust", JoinToken::digest_of(&held).into()).await?;
    let TrustUpdate { authorities, certificate } = serde_json::from_str(&answer)?;
    if authorities != held {
        folder.replace_authorities(&authorities)?;
        tracing::info!("changed the authorities that this node trusts");
    }
    if let Some(certificate) = certificate {
        folder.replace_certificate(&certificate)?;
        tracing::info!("got a certificate from the next authority");
    }
    Ok(())
}

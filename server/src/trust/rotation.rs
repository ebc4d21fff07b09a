//! The two steps by which an operator changes the authority, and their progress.

use std::convert::Infallible;
use std::time::Duration;

use deuteron_protocol::{AuthorityKind, AuthorityStatus, AuthoritySummary, Retirement, Rotation};
use deuteron_tls::Certificate;
use deuteron_topology::{Enrolment, Model, Record};

use super::authority::{Issuer, NodeTrust, StoredAuthority, is_behind};
use super::records::withdraw_tokens;
use super::{Trust, generate, in_files, no_authority};
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::resource::Transaction;

const PAUSE: Duration = Duration::from_millis(200);
const MAX_NAMED: usize = 10;

impl From<&Issuer> for AuthoritySummary {
    fn from(issuer: &Issuer) -> Self {
        Self {
            fingerprint: issuer.fingerprint(),
            kind: if issuer.key.is_some() { AuthorityKind::BuiltIn } else { AuthorityKind::Files },
            expires_at: Certificate::from_pem(&issuer.certificate).and_then(|it| it.ends.try_into().ok()),
        }
    }
}

fn status_of(model: &Model, stored: &StoredAuthority, mut servers: Vec<String>) -> AuthorityStatus {
    let members = || model.all::<Enrolment>().filter(|it| !it.is_revoked()).map(|it| &it.host);
    let mut nodes_behind: Vec<_> = members().filter(|host| is_behind(model, host)).cloned().collect();
    nodes_behind.sort();
    let needs_files = stored.next.as_ref().is_some_and(|next| next.key.is_none());
    servers.retain(|url| needs_files && !stored.ready_servers.contains(url));
    AuthorityStatus {
        current: (&stored.current).into(),
        next: stored.next.as_ref().map(Into::into),
        retired: stored.retired.clone(),
        nodes: members().count(),
        nodes_behind,
        servers_behind: servers,
    }
}

fn refusal(message: impl std::fmt::Display) -> ApiError {
    ApiError::conflict("Conflict", message)
}

impl Trust {
    fn servers(&self) -> Vec<String> {
        let listed = Vec::from_iter(self.cloud.cluster.view.borrow().servers.iter().map(|it| it.1.clone()));
        if listed.is_empty() { vec![self.url.clone()] } else { listed }
    }

    pub(super) async fn status(&self) -> Result<AuthorityStatus> {
        self.cloud.cluster.catch_up().await?;
        let model = self.cloud.store.snapshot();
        Ok(status_of(&model, &self.effective_authority(&model).ok_or_else(no_authority)?, self.servers()))
    }

    pub(super) async fn rotate(&self, caller: Caller, Rotation { to }: Rotation) -> Result<()> {
        // A server that lacks these records would also ignore the next authority.
        self.cloud.cluster.require_readable(NodeTrust::KIND)?;
        self.cloud.cluster.catch_up().await?;
        let model = self.cloud.store.snapshot();
        let mut stored = self.effective_authority(&model).ok_or_else(no_authority)?;
        if stored.next.is_some() {
            return Err(refusal("A rotation is under way. End it with `deuteron node authority retire`."));
        }
        let next = match to.unwrap_or(AuthoritySummary::from(&stored.current).kind) {
            AuthorityKind::BuiltIn => generate()?,
            AuthorityKind::Files => {
                let unnamed = "Name the new authority in [deuteron] next_node_ca_file and \
                               next_node_ca_key_file, and restart the servers one at a time.";
                let next = self.configured_next.as_deref().map(in_files);
                let next = next.filter(|next| !stored.fingerprints().contains(&next.fingerprint()));
                stored.ready_servers = [self.url.clone()].into();
                next.ok_or_else(|| refusal(unnamed))?
            }
        };
        if Certificate::share_a_subject(&stored.current.certificate, &next.certificate) {
            return Err(refusal(
                "The new authority needs a root and subjects of its own. Open vSwitch goes by subjects, and \
                 under the same root it would go on trusting the old authority.",
            ));
        }
        stored.next = Some(next);
        let seen = StoredAuthority::of(&model).cloned();
        let begin = move |tx: &mut Transaction| match StoredAuthority::of(tx.model()) == seen.as_ref() {
            true => tx.put(stored),
            false => Err(refusal("The authority has just changed. See `deuteron node authority`.")),
        };
        self.cloud.write(caller, begin).await
    }

    /// Also withdraws all tokens, because each of them pins the old authority.
    pub(super) async fn retire(&self, caller: Caller, Retirement { force }: Retirement) -> Result<()> {
        let servers = self.servers();
        let retire = move |tx: &mut Transaction| {
            let idle = || refusal("No rotation is under way. Run `deuteron node authority rotate` first.");
            let stored = StoredAuthority::of(tx.model()).ok_or_else(idle)?;
            let after = stored.after_retirement().ok_or_else(idle)?;
            let status = status_of(tx.model(), stored, servers);
            let named = |all: &[String]| all[..all.len().min(MAX_NAMED)].join(", ");
            if !force && !status.servers_behind.is_empty() {
                let servers = named(&status.servers_behind);
                return Err(refusal(format!(
                    "These servers lack the next authority: {servers}. Restart them with [deuteron] \
                     next_node_ca_file, or pass --force if they are gone."
                )));
            }
            if !force && !status.nodes_behind.is_empty() {
                let (count, nodes) = (status.nodes_behind.len(), named(&status.nodes_behind));
                return Err(refusal(format!(
                    "{count} of {} nodes have yet to follow, such as {nodes}. Start their agents, or revoke \
                     them. With --force, they will need new tokens.",
                    status.nodes
                )));
            }
            withdraw_tokens(tx, |_| true);
            tx.put(after)
        };
        self.cloud.write(caller, retire).await
    }

    /// Tells the other servers whether this one has the next authority's files.
    pub(super) async fn report_readiness(&self) -> Infallible {
        let mut models = self.cloud.store.watch();
        loop {
            let stored = StoredAuthority::of(&models.borrow_and_update()).cloned();
            let mut is_reported = true;
            if let Some(stored) = stored
                && let Some(next) = stored.next.filter(|next| next.key.is_none())
                && let is_ready = matches!(self.load(&next), Ok(Some(_)))
                && is_ready != stored.ready_servers.contains(&self.url)
            {
                let url = self.url.clone();
                let report = move |tx: &mut Transaction| {
                    let same = StoredAuthority::of(tx.model()).filter(|it| it.next.as_ref() == Some(&next));
                    let Some(mut stored) = same.cloned() else { return Ok(()) };
                    stored.ready_servers.retain(|other| *other != url);
                    stored.ready_servers.extend(is_ready.then_some(url));
                    tx.put(stored)
                };
                is_reported = self.cloud.write(Caller::system(), report).await.is_ok();
            }
            tokio::time::sleep(PAUSE).await;
            if is_reported && models.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

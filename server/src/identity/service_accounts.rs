//! The accounts that this server logs in with. Keystone may lock an account after wrong passwords, so no
//! stranger's password for one of these is passed on.

use std::time::Duration;

use serde_json::Value as Json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Login;
use super::user_names::UserName;
use crate::error::causes;

/// A login that Keystone refuses counts towards a lockout too.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);

pub(super) struct ServiceAccounts(Vec<(Login, Mutex<Name>)>);

enum Name {
    Known(UserName),
    /// The login has only an id, so Keystone must be asked, though not before this time.
    Unknown(Instant),
}

impl ServiceAccounts {
    pub fn new(logins: impl IntoIterator<Item = Login>) -> Self {
        let account = |login: Login| {
            let name = login.body["auth"]["identity"]["password"]["user"]["name"].as_str();
            let name = name.map_or(Name::Unknown(Instant::now()), |name| Name::Known(UserName::new(name)));
            (login, name.into())
        };
        Self(logins.into_iter().map(account).collect())
    }

    /// In any domain, as a domain has several spellings too. It fails while a name cannot be learnt.
    pub async fn include(
        &self,
        user: &UserName,
        http: &reqwest::Client,
        timeout: Duration,
    ) -> Result<bool, String> {
        for (login, name) in &self.0 {
            let mut name = name.lock().await;
            if matches!(*name, Name::Unknown(due) if due <= Instant::now()) {
                *name = ask(login, http, timeout).await?;
            }
            if matches!(&*name, Name::Known(name) if name.may_be(user)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

async fn ask(login: &Login, http: &reqwest::Client, timeout: Duration) -> Result<Name, String> {
    let response =
        http.post(login.url.clone()).json(&login.body).timeout(timeout).send().await.map_err(causes)?;
    if response.status() == reqwest::StatusCode::UNAUTHORIZED {
        // The server has no use of this account as it is.
        return Ok(Name::Unknown(Instant::now() + PAUSE_AFTER_REFUSAL));
    }
    let answer: Json = response.error_for_status().map_err(causes)?.json().await.map_err(causes)?;
    let name = answer["token"]["user"]["name"].as_str().ok_or("a service account's token names no user")?;
    Ok(Name::Known(UserName::new(name)))
}

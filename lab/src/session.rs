//! The token with which a lab calls a server whose configuration turns Keystone on.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};
use reqwest::StatusCode;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::HeaderValue;

/// The server does not let the lab in, and waiting will not change that.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct AccessDenied(String);

pub struct Session {
    sign_in: Box<dyn Fn() -> Result<HeaderValue> + Send + Sync>,
    token: Mutex<Option<HeaderValue>>,
}

impl Default for Session {
    fn default() -> Self {
        Self::new(|| bail!("the server wants a token"))
    }
}

impl Session {
    /// `sign_in` is called only when a server asks for a token.
    pub fn new(sign_in: impl Fn() -> Result<HeaderValue> + Send + Sync + 'static) -> Self {
        Self { sign_in: Box::new(sign_in), token: Mutex::default() }
    }

    pub(crate) fn send(&self, request: RequestBuilder) -> Result<Response> {
        let held = || self.token.lock().unwrap_or_else(PoisonError::into_inner);
        let send = |request: RequestBuilder| {
            let token = held().clone();
            token.into_iter().fold(request, |request, token| request.header("x-auth-token", token)).send()
        };
        let again = request.try_clone();
        let mut response = send(request)?;
        if let Some(again) = again.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            let token = (self.sign_in)().map_err(|error| AccessDenied(format!("{error:#}")))?;
            *held() = Some(token);
            response = send(again)?;
        }
        let status = response.status();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let advice = "sign in with the roles admin and service, by OS_* variables or --os-cloud";
            bail!(AccessDenied(format!("the server answered {status}: {}; {advice}", response.text()?)));
        }
        Ok(response)
    }
}

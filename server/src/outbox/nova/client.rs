//! Sends events to Nova, and decides from its answer which must be sent again.

use std::collections::HashSet;
use std::time::Duration;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::events::{Event, Name};
use super::session::Session;
use crate::config::outbox::NovaConfig;
use crate::error::causes;
use crate::outbox::dispatcher::Sink;
use deuteron_store::{Destination, Offset, StoredMessage};

/// While Nova cannot be reached, the catalogue is read again this often, in case it has moved.
const CATALOG_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// When Nova fails for this many servers in one round, it is taken to be failing for all.
const MAX_HELD: usize = 1_000;

pub(in crate::outbox) struct Client {
    config: NovaConfig,
    http: reqwest::Client,
    session: Option<Session>,
    /// The servers that Nova has failed on in this round. Their later events must not overtake.
    held: HashSet<Uuid>,
}

enum Delivery {
    /// Nova has dealt with each event, if only by discarding it.
    Accepted,
    /// The cause may be a single server, as when its cell is down.
    Failed,
}

#[derive(Deserialize)]
struct EventResults {
    events: Vec<EventResult>,
}

#[derive(Deserialize)]
struct EventResult {
    name: Name,
    server_uuid: Uuid,
    code: u16,
}

impl Client {
    pub fn new(config: NovaConfig) -> Result<Self, String> {
        let http = config.endpoint.client("nova", config.login.as_ref(), &config.tls, config.timeout)?;
        Ok(Self { config, http, session: None, held: HashSet::new() })
    }

    async fn send(&mut self, events: &[(Offset, Event)]) -> Result<Delivery, String> {
        let body = json!({"events": events.iter().map(|(_, event)| event).collect::<Vec<_>>()});
        let mut response = self.post(&body).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.session = None;
            response = self.post(&body).await?;
        }
        let (status, url) = (response.status(), response.url().clone());
        let answer: Json = response.json().await.unwrap_or_default();
        match (status, EventResults::deserialize(&answer)) {
            (StatusCode::OK | StatusCode::MULTI_STATUS, Ok(results)) => {
                results.events.iter().for_each(EventResult::log);
                Ok(Delivery::Accepted)
            }
            // An older Nova says so when it can use none of the events. A wrong path has another body.
            (StatusCode::NOT_FOUND, _) if answer.get("itemNotFound").is_some() => {
                tracing::debug!("Nova has no use for {body}");
                Ok(Delivery::Accepted)
            }
            (StatusCode::INTERNAL_SERVER_ERROR, _) => Ok(Delivery::Failed),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                Err(format!("{url} answered {status}; the account in [nova] needs the service or admin role"))
            }
            _ => Err(format!("{url} answered {status}, with no verdict on the events")),
        }
    }

    async fn post(&mut self, body: &Json) -> Result<reqwest::Response, String> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.http, &self.config).await?,
        };
        let Session { events_url, token, .. } = self.session.insert(session);
        let request = self.http.post(events_url.clone()).json(body);
        let request = request.header("x-openstack-nova-api-version", "2.1");
        let request = token.iter().fold(request, |request, token| request.header("x-auth-token", token));
        request.send().await.map_err(|error| format!("cannot reach {events_url}: {}", causes(error)))
    }

    /// Bisects a failing batch by server, until the servers at fault are isolated.
    async fn send_bisecting(
        &mut self,
        events: Vec<(Offset, Event)>,
        done: &mut Vec<Offset>,
    ) -> Result<(), String> {
        let mut parts = vec![events];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            if let Delivery::Accepted = self.send(&part).await? {
                done.extend(part.iter().map(|&(offset, _)| offset));
                continue;
            }
            let mut servers: Vec<Uuid> = part.iter().map(|(_, event)| event.server_uuid).collect();
            servers.sort();
            servers.dedup();
            if let [server] = servers[..] {
                self.held.insert(server);
            } else {
                let middle = servers[servers.len() / 2];
                let (low, high) = part.into_iter().partition(|(_, event)| event.server_uuid < middle);
                parts.extend([high, low]);
            }
        }
        if self.held.len() >= MAX_HELD { self.end_round() } else { Ok(()) }
    }
}

impl Sink for Client {
    const DESTINATION: Destination = Destination::Nova;
    const MESSAGES: &str = "events for Nova";
    const BATCH: u16 = 100;

    async fn deliver(&mut self, batch: &[StoredMessage], done: &mut Vec<Offset>) -> Result<(), String> {
        let mut events = Vec::new();
        for StoredMessage { offset, body } in batch {
            match serde_json::from_str::<Event>(body) {
                Ok(event) if self.held.contains(&event.server_uuid) => {}
                Ok(event) => events.push((*offset, event)),
                Err(error) => {
                    tracing::error!("dropping a damaged event for Nova ({error}): {body}");
                    done.push(*offset);
                }
            }
        }
        let outcome = self.send_bisecting(events, done).await;
        self.session.take_if(|session| outcome.is_err() && session.age() > CATALOG_REFRESH_INTERVAL);
        outcome
    }

    fn is_holding_back(&self) -> bool {
        !self.held.is_empty()
    }

    fn end_round(&mut self) -> Result<(), String> {
        let held = std::mem::take(&mut self.held);
        held.iter().next().map_or(Ok(()), |server| {
            Err(format!("Nova answers 500 for {} of its servers, such as {server}; see its log", held.len()))
        })
    }
}

impl EventResult {
    /// No refusal is worth a second try: nothing waits on a server that is gone, or that has no host yet.
    fn log(&self) {
        let Self { name, server_uuid: server, code } = self;
        match code {
            200 => tracing::debug!(%server, ?name, "Nova took an event"),
            404 => tracing::debug!(%server, ?name, "Nova discarded an event, as it has no such server"),
            422 if *name != Name::Plugged => {
                tracing::debug!(%server, ?name, "Nova discarded an event, as the server has no host");
            }
            _ => tracing::warn!(%server, ?name, code, "Nova discarded an event"),
        }
    }
}

//! The entry points for `fuzz/`. Requests run against a model in memory, with no socket and no database.

use std::path::PathBuf;
use std::sync::Arc;

use axum::response::IntoResponse;
use deuteron_topology::Model;
use serde_json::Value as Json;

use crate::access::{Caller, Credentials, OwnedBy};
use crate::error::{ApiError, Result};
use crate::policy::Policy;
use crate::resource::{Query, Registry, Reply, Request, Step, Transaction};
use crate::{Config, http, server};
use deuteron_store::Draft;

/// The records that exist before each input runs. Inputs name them as `$0` to `$7`.
const FIXTURE: &str = r#"POST networks {"network":{}}
POST subnets {"subnet":{"network_id":"$0","ip_version":4,"cidr":"10.0.0.0/24"}}
POST ports {"port":{"network_id":"$0"}}
POST networks {"network":{"router:external":true}}
POST subnets {"subnet":{"network_id":"$3","ip_version":4,"cidr":"192.0.2.0/24"}}
POST routers {"router":{"external_gateway_info":{"network_id":"$3"}}}
POST security-groups {"security_group":{}}
POST subnetpools {"subnetpool":{"name":"a","prefixes":["fd00::/48"]}}"#;

thread_local!(static START: Session = Session::new());

/// Parses the text both as a policy file and as a single rule.
pub fn policy(text: &str) {
    let member = Credentials { project_id: "p".into(), roles: vec!["member".into()], ..Default::default() };
    let alone = [("rule".into(), text.into()), ("owner".into(), "project_id:%(project_id)s".into())].into();
    for texts in crate::policy::read(text).into_iter().chain([alone]) {
        let Ok(policy) = Policy::link(&texts, |_| true) else { continue };
        for rule in texts.keys().filter_map(|name| policy.rule(name)) {
            let allows = rule.allows(&member, &OwnedBy("p"));
            assert!(rule.decide(&member, None).is_none_or(|settled| settled == allows));
        }
    }
}

/// Each line is an admin's `METHOD PATH BODY`, in which `$N` is the id of the Nth record created.
/// Returns the statuses.
pub fn requests(text: &str) -> Vec<u16> {
    START.with(Session::clone).run(text)
}

#[derive(Clone)]
pub(crate) struct Session {
    pub registry: Arc<Registry>,
    policy: Arc<Policy>,
    caller: Caller,
    pub model: Model,
    ids: Vec<String>,
}

impl Session {
    fn new() -> Self {
        let mut session = Self::empty(&Config::new(PathBuf::new()));
        assert_eq!(session.run(FIXTURE), [201; 8]);
        session
    }

    pub fn empty(config: &Config) -> Self {
        let registry = server::built_in(config, &Arc::default());
        let policy =
            Policy::load(registry.declared_rules(), &config.policy()).expect("the built-in policy is sound");
        let (registry, policy, caller) = (registry.into(), policy.into(), Caller::system());
        let mut session = Self { registry, policy, caller, model: Model::default(), ids: Vec::new() };
        session.act_as(&["admin", "member", "reader"]);
        session
    }

    pub fn act_as(&mut self, roles: &[&str]) {
        let roles = roles.iter().map(|&role| role.into()).collect();
        let credentials = Credentials { project_id: "p".into(), roles, ..Default::default() };
        self.caller = Caller::new(credentials, self.policy.clone(), None);
    }

    pub fn write<T>(&mut self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut draft = Draft::of(self.model.clone());
        let outcome = Transaction::new(&mut draft, &self.registry, self.caller.clone()).run(work)?;
        self.model = draft.model;
        Ok(outcome)
    }

    pub fn send(&mut self, method: &str, target: &str, body: String) -> Result<Reply> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let request = Request {
            method: method.parse().map_err(ApiError::malformed)?,
            query: Query::parse(query),
            if_match: None,
            body: body.into(),
            caller: self.caller.clone(),
            base_url: String::new(),
            max_limit: None,
            registry: self.registry.clone(),
        };
        self.answer(&request, path)
    }

    fn run(&mut self, text: &str) -> Vec<u16> {
        let status = |line: &str| {
            let ids = self.ids.iter().zip('0'..='9');
            let line = ids.fold(line.to_owned(), |line, (id, digit)| line.replace(&format!("${digit}"), id));
            let (method, rest) = line.split_once(' ')?;
            let (target, body) = rest.split_once(' ').unwrap_or((rest, ""));
            let status = self.send(method, target, body.into()).into_response().status();
            assert!(!status.is_server_error() || status == 503, "{status} for {line}");
            Some(status.as_u16())
        };
        text.lines().filter_map(status).collect()
    }

    fn answer(&mut self, request: &Request, path: &str) -> Result<Reply> {
        let mut reply = match http::resolve(request, path, &self.model)? {
            Step::Done(reply) => reply,
            Step::Later(_) => Reply::empty(axum::http::StatusCode::OK),
            Step::Write(write) => self.write(write)?,
        };
        if let Some(mut rest) = reply.rest.take() {
            let (mut part, mut is_done) = (Vec::new(), false);
            while !is_done {
                is_done = rest.write(&self.model, &mut part, std::time::Duration::MAX)?;
                reply.body.append(&mut part);
            }
        }
        if reply.status == 201 && !reply.body.is_empty() {
            let body: Json = serde_json::from_slice(&reply.body).expect("answers are JSON");
            let records = body.as_object().into_iter().flat_map(|body| body.values());
            self.ids.extend(records.filter_map(|record| record["id"].as_str().map(String::from)));
        }
        Ok(reply)
    }
}

#[test]
fn input_reaches_the_plugins() {
    let text = "PUT routers/$5/add_router_interface {\"subnet_id\":\"$1\"}\nDELETE subnets/$1\nPOST ports {";
    assert_eq!(requests(text), [200, 409, 400]);
}

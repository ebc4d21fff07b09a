//! The web page's sign-in, against a Keystone that notes whose passwords it is given.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use deuteron_server::outbox::NovaConfig;
use deuteron_server::{KeystoneConfig, Login, PlacementConfig, ServiceEndpoint};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

/// The users for whom a wrong password came.
type Guessed = Arc<Mutex<Vec<String>>>;

async fn log_in(State(guessed): State<Guessed>, Json(body): Json<Value>) -> Response {
    let user = &body["auth"]["identity"]["password"]["user"];
    if user["password"] == "wrong" {
        guessed.lock().unwrap().push(user["name"].as_str().unwrap().into());
        if user["name"] == "slow" {
            std::future::pending::<()>().await;
        }
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let name = if user["id"] == "1" { "neutron" } else { "placement" };
    ([("x-subject-token", "token")], Json(json!({"token": {"user": {"name": name}}}))).into_response()
}

async fn start() -> (Cloud, Guessed) {
    let (guessed, listener) = (Guessed::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let token =
        json!({"token": {"expires_at": "2999-01-01T00:00:00Z", "user": {"id": "u"}, "project": {"id": "p"}}});
    let routes = Router::new()
        .route("/v3/auth/tokens", get(move || async move { Json(token) }).post(log_in).delete(async || ()))
        .route("/v3/auth/projects", get(async || Json(json!({"projects": [{"id": "p", "name": "p"}]}))));
    tokio::spawn(axum::serve(listener, routes.with_state(guessed.clone())).into_future());
    let login = |own: &[(&str, &str)]| {
        let mut options = HashMap::from([("auth_url", &*url), ("password", "right"), ("project_name", "s")]);
        options.extend(own.iter().copied());
        Login::new(|key| options.get(key).map(|&value| value.into())).unwrap()
    };
    let credential = [
        ("auth_type", "v3applicationcredential"),
        ("application_credential_id", "2"),
        ("application_credential_secret", "right"),
    ];
    let endpoint = || ServiceEndpoint::Catalog { interfaces: vec!["public".into()], region: None };
    let cloud = Cloud::configured(|config| {
        config.keystone = Some(KeystoneConfig::new(login(&[("user_id", "1")])));
        config.outbox.nova = Some(NovaConfig::new(Some(login(&[("username", "nova")])), endpoint()));
        config.placement = Some(PlacementConfig::new(Some(login(&credential)), endpoint()));
    });
    (cloud.await, guessed)
}

async fn sign_in(cloud: &Cloud, user: &str, password: &str) -> u16 {
    let request = cloud.request("POST", "/deuteron/v1/sign-in");
    request.json(&json!({"user": user, "password": password})).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn no_guess_at_a_service_account_reaches_keystone() {
    let (cloud, guessed) = start().await;
    for user in ["neutron", "Neutrón ", "nova", "nøva", "placement", "alice"] {
        assert_eq!(sign_in(&cloud, user, "wrong").await, 401, "{user}");
    }
    assert_eq!(*guessed.lock().unwrap(), ["alice"]);
}

#[tokio::test]
async fn wrong_passwords_block_one_user_long_before_the_whole_address() {
    let (cloud, _) = start().await;
    for user in 0..10 {
        assert_eq!(sign_in(&cloud, "alice", "right").await, 200);
        for _ in 0..10 {
            assert_eq!(sign_in(&cloud, &format!("user{user}"), "wrong").await, 401);
        }
        assert_eq!(sign_in(&cloud, &format!("USER{user}"), "right").await, 429);
    }
    assert_eq!(sign_in(&cloud, "alice", "right").await, 429);
}

#[tokio::test]
async fn a_token_does_not_wait_behind_a_sign_in() {
    let (cloud, guessed) = start().await;
    let with_token = async {
        eventually(async || !guessed.lock().unwrap().is_empty()).await;
        let user = cloud.with_header("x-auth-token", "token");
        user.get("/deuteron/v1/projects").await.expect(200);
        assert_eq!(user.request("POST", "/deuteron/v1/sign-out").send().await.unwrap().status(), 204);
    };
    tokio::select! {
        status = sign_in(&cloud, "slow", "wrong") => panic!("the sign-in ended first, with {status}"),
        () = with_token => {}
    }
}

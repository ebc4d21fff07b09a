//! The web page's files, from `page/src`. They hold no data, so anyone may read them.

use std::collections::BTreeMap;

use axum::http::{HeaderName, header};
use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_server::Server;
use deuteron_topology::KINDS;
use serde::Serialize;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    // After an upgrade, old and new files must not mix.
    (header::CACHE_CONTROL, "no-cache"),
];

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../page/src/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files! {
    "index.html" "icon.svg" "base.css" "board.css" "frame.css" "panel.css"
    "api.js" "board.js" "changes.js" "cloud.js" "details.js" "dom.js" "edges.js" "feed.js" "flows.js"
    "health.js" "keys.js" "kinds.js" "layout.js" "live.js" "main.js" "parts.js" "place.js" "projects.js"
    "route.js" "screen.js" "search.js" "services.js" "signin.js" "spelling.js" "toolbar.js" "trace.js"
};

/// What the page needs to show a record of one kind.
#[derive(Clone, Serialize)]
struct KindEntry {
    display_name: String,
    /// Where the API serves it, if it does. A `*` stands for its parent's id.
    api: Option<ApiPath>,
}

#[derive(Clone, Serialize)]
struct ApiPath {
    path: String,
    singular: &'static str,
}

/// The body of `/ui/kinds.json`, by the kinds' names. It spares the page a list of its own.
fn kinds(server: &Server) -> BTreeMap<&'static str, KindEntry> {
    let paths = server.api_paths().into_iter();
    let mut paths: BTreeMap<_, _> =
        paths.map(|(kind, path, singular)| (kind, ApiPath { path, singular })).collect();
    KINDS
        .iter()
        .map(|kind| (kind.name, KindEntry { display_name: kind.display_name(), api: paths.remove(kind) }))
        .collect()
}

pub fn routes(server: &Server) -> Router {
    let kinds = (HEADERS, Json(kinds(server)));
    // Relative, like every address in the page, so that a proxy may put it all under a prefix.
    let entrance = Router::new().route("/ui", get(async || Redirect::temporary("ui/")));
    FILES.iter().fold(
        entrance.route("/ui/kinds.json", get(move || async move { kinds })),
        |routes, &(name, text)| {
            let file = move || async move { (HEADERS, [(header::CONTENT_TYPE, media_type(name))], text) };
            routes.route(&format!("/ui/{}", name.trim_end_matches("index.html")), get(file))
        },
    )
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

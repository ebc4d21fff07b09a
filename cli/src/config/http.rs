//! What surrounds the API: TLS, `[cors]`, `[oslo_middleware]`, `[healthcheck]` and `[profiler]`.

use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::http::HeaderName;
use deuteron_server::{Cors, HttpConfig, HttpLimits, TraceExport};
use reqwest::Url;

use super::Config;

const OTLP_PORT: u16 = 4318;

pub fn settings(config: &Config) -> Result<HttpConfig> {
    let is_behind_proxy = config.boolean("oslo_middleware", "enable_proxy_headers_parsing")? == Some(true);
    Ok(HttpConfig {
        tls: config.server_tls()?,
        cors: cors(config)?,
        allowed_hosts: config.list("deuteron", "allowed_hosts", str::parse)?.unwrap_or_default(),
        is_behind_proxy,
        limits: limits(config, is_behind_proxy)?,
        traces: traces(config, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))?,
        drain_file: config.get("healthcheck", "disable_by_file_path")?,
        metrics_token: config.get_with("deuteron", "metrics_token", metrics_token)?,
    })
}

fn limits(config: &Config, is_behind_proxy: bool) -> Result<HttpLimits> {
    let default = HttpLimits::default();
    let count =
        |key, default: usize| config.get("deuteron", key).map(|set| set.map_or(default, NonZeroUsize::get));
    let connections = count("max_connections", default.connections)?;
    // All of a proxy's clients have its address.
    let per_address = if is_behind_proxy { connections } else { default.connections_per_address };
    let seconds = config.get::<NonZeroU16>("deuteron", "slow_client_timeout")?;
    Ok(HttpLimits {
        connections,
        connections_per_address: count("max_connections_per_address", per_address)?,
        timeout: seconds.map_or(default.timeout, |seconds| Duration::from_secs(seconds.get().into())),
    })
}

fn metrics_token(text: &str) -> Result<String, &'static str> {
    let is_strong = text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_strong
        .then(|| text.to_owned())
        .ok_or("expected 16 ASCII characters or more; try `openssl rand -hex 16`")
}

fn cors(config: &Config) -> Result<Option<Cors>> {
    let origins = config.list("cors", "allowed_origin", origin)?.filter(|origins| !origins.is_empty());
    let Some(default) = origins.map(Cors::new) else { return Ok(None) };
    let headers = |key| config.list("cors", key, str::parse::<HeaderName>);
    let methods = config.list("cors", "allow_methods", |name| name.to_ascii_uppercase().parse())?;
    Ok(Some(Cors {
        allow_credentials: config.boolean("cors", "allow_credentials")?.unwrap_or(default.allow_credentials),
        allow_methods: methods.unwrap_or(default.allow_methods),
        allow_headers: headers("allow_headers")?.unwrap_or(default.allow_headers),
        expose_headers: headers("expose_headers")?.unwrap_or(default.expose_headers),
        max_age: config.get("cors", "max_age")?.unwrap_or(default.max_age),
        origins: default.origins,
    }))
}

/// As a browser spells it: in lower case, and with no default port or final slash.
fn origin(text: &str) -> Result<String, &'static str> {
    match Url::parse(text) {
        Ok(url) if url.origin().is_tuple() && url.path() == "/" => Ok(url.origin().ascii_serialization()),
        Ok(url) if url.has_host() && url.path().is_empty() => Ok(text.into()),
        _ if matches!(text, "*" | "null") => Ok(text.into()),
        _ => Err("expected origins such as https://dashboard.example.org, with no path, or *"),
    }
}

/// osprofiler's keys come first, and then OpenTelemetry's variables.
fn traces(config: &Config, variable: impl Fn(&str) -> Option<String>) -> Result<Option<TraceExport>> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let is_enabled = config.boolean("profiler", "enabled")? == Some(true);
    let filed = if is_enabled { config.get_with("profiler", "connection_string", collector)? } else { None };
    let from_variable = |name, path| {
        let url = http_url(&format!("{}{path}", variable(name)?.trim_end_matches('/')));
        Some(url.map_err(|reason| anyhow!("{name}: {reason}")))
    };
    let url = (filed.flatten().map(Ok))
        .or_else(|| from_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""))
        .or_else(|| from_variable("OTEL_EXPORTER_OTLP_ENDPOINT", "/v1/traces"));
    let Some(url) = url.transpose()? else {
        if is_enabled {
            tracing::warn!("no traces are exported; set [profiler] connection_string to otlp://HOST:PORT");
        }
        return Ok(None);
    };
    let service_name = variable("OTEL_SERVICE_NAME").unwrap_or("deuteron".into());
    Ok(Some(TraceExport { url, tls: config.client_tls("profiler")?, service_name }))
}

/// `None` for osprofiler's other stores, whose absence is no reason to stop a cloud's network.
fn collector(text: &str) -> Result<Option<Url>, &'static str> {
    let mut url = match text.split_once("://") {
        Some(("http" | "https", _)) => http_url(text)?,
        Some(("otlp", rest)) => {
            let port = Url::parse(text).ok().and_then(|url| url.port()).unwrap_or(OTLP_PORT);
            let mut url = http_url(&format!("http://{rest}"))?;
            url.set_port(Some(port)).map_err(|()| "expected otlp://HOST:PORT")?;
            url
        }
        _ => return Ok(None),
    };
    if url.path() == "/" {
        url.set_path("/v1/traces");
    }
    Ok(Some(url))
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.filter(|url| url.password().is_none())
        .ok_or("expected a URL such as http://collector:4318; put any secret in OTEL_EXPORTER_OTLP_HEADERS")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn a_proxy_may_hold_every_connection() {
        let per_address = |text| settings(&config(text)).map(|http| http.limits.connections_per_address).ok();
        assert_eq!(per_address(""), Some(2_500));
        assert_eq!(per_address("[oslo_middleware]\nenable_proxy_headers_parsing = true"), Some(10_000));
        assert_eq!(per_address("[deuteron]\nmax_connections_per_address = 0"), None);
    }

    #[test]
    fn origins_are_spelled_as_browsers_send_them() {
        let text = "[cors]\nallowed_origin = HTTPS://Dash.example:443/, *\nallow_methods = get\nmax_age = 0";
        let read = cors(&config(text)).unwrap().unwrap();
        assert_eq!(read.origins, ["https://dash.example", "*"]);
        assert_eq!((read.allow_methods, read.max_age), (vec![axum::http::Method::GET], 0));
        for bad in ["dash.example", "dash.example:80", "https://dash.example/page"] {
            assert!(origin(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn traces_go_where_the_file_says_or_else_the_environment() {
        let url = |enabled, store, base: Option<&str>| {
            let config = config(&format!("[profiler]\nenabled = {enabled}\nconnection_string = {store}"));
            let variable =
                |name: &str| base.filter(|_| name == "OTEL_EXPORTER_OTLP_ENDPOINT").map(Into::into);
            traces(&config, variable).unwrap().map(|export| export.url.to_string()).unwrap_or_default()
        };
        assert_eq!(url(true, "otlp://a", Some("http://b")), "http://a:4318/v1/traces");
        assert_eq!(url(true, "otlp://a:80", None), "http://a/v1/traces");
        assert_eq!(url(true, "https://a/in", None), "https://a/in");
        assert_eq!(url(false, "otlp://a", Some("http://b/c/")), "http://b/c/v1/traces");
        assert_eq!(url(false, "otlp://a", None), "");
        assert_eq!(url(true, "elasticsearch://a:9200", None), "");
    }
}

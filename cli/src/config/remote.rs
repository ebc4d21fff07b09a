//! How the server reaches another service: the keys that `[nova]` and `[placement]` share.

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::Result;
use deuteron_server::{Login, PlacementConfig, ServiceEndpoint};
use reqwest::Url;
use reqwest::header::HeaderValue;

use super::Config;
use super::identity::LoginKeys;

const PLACEMENT: &str = "placement";

pub fn placement(config: &Config) -> Result<Option<PlacementConfig>> {
    if !is_named(config, PLACEMENT) {
        return Ok(None);
    }
    let default = if config.get::<String>(PLACEMENT, "auth_type")?.is_some_and(|it| it == "admin_token") {
        let needed = |key| config.invalid(PLACEMENT, key, "admin_token needs a token and an endpoint");
        let token = config.get::<String>(PLACEMENT, "token")?;
        let mut token =
            token.and_then(|it| HeaderValue::try_from(it).ok()).ok_or_else(|| needed("auth_type"))?;
        token.set_sensitive(true);
        let url = config.get_with(PLACEMENT, "endpoint", http_url)?.ok_or_else(|| needed("endpoint"))?;
        PlacementConfig { token: Some(token), ..PlacementConfig::new(None, ServiceEndpoint::Fixed(url)) }
    } else {
        let login = login(config, PLACEMENT)?;
        let endpoint = endpoint(config, PLACEMENT, login.is_some())?;
        PlacementConfig::new(login, endpoint)
    };
    Ok(Some(PlacementConfig {
        tls: config.client_tls(PLACEMENT)?,
        timeout: timeout(config, PLACEMENT)?.unwrap_or(default.timeout),
        ..default
    }))
}

pub fn is_named(config: &Config, section: &'static str) -> bool {
    let is_set = |key| config.entry(section, key).is_some_and(|entry| !entry.value.trim().is_empty());
    ["auth_url", "auth_type", "auth_section", "endpoint_override"].into_iter().any(is_set)
}

pub fn endpoint(config: &Config, section: &'static str, has_login: bool) -> Result<ServiceEndpoint> {
    match config.get_with(section, "endpoint_override", http_url)? {
        Some(url) => Ok(ServiceEndpoint::Fixed(url)),
        None if !has_login => {
            Err(config.invalid(section, "endpoint_override", "it must be set when there is no login"))
        }
        None => Ok(ServiceEndpoint::Catalog {
            interfaces: interfaces(config, section)?,
            region: config.get(section, "region_name")?,
        }),
    }
}

pub fn timeout(config: &Config, section: &'static str) -> Result<Option<Duration>> {
    Ok(config.get::<NonZeroU16>(section, "timeout")?.map(|seconds| Duration::from_secs(seconds.get().into())))
}

pub fn login(config: &Config, section: &'static str) -> Result<Option<Login>> {
    let keys = LoginKeys::of(config, section)?;
    if keys.options.is_empty() || keys.options.get("auth_type").is_some_and(|name| name == "none") {
        return Ok(None);
    }
    keys.login(config).map(Some)
}

/// Neutron's own key is `endpoint_type`. The others are keystoneauth's.
fn interfaces(config: &Config, section: &'static str) -> Result<Vec<String>> {
    let interface = |name: &str| match name.trim_end_matches("URL") {
        name @ ("public" | "internal" | "admin") => Ok(name.to_owned()),
        _ => Err("expected public, internal or admin"),
    };
    for key in ["endpoint_type", "valid_interfaces", "interface"] {
        if let Some(names) = config.list(section, key, interface)?.filter(|names| !names.is_empty()) {
            return Ok(names);
        }
    }
    Ok(vec!["public".into()])
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
    text.parse().ok().filter(is_usable).ok_or("expected an http or https URL, with no password")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn placement_takes_a_login_or_a_fixed_token() {
        let read = |keys: &str| placement(&config(&format!("[placement]\n{keys}")));
        assert_eq!(read("region_name = R").unwrap(), None);
        let login = "auth_url = http://localhost:5000\nusername = u\npassword = hidden\nproject_name = p";
        let fixed = "auth_type = admin_token\ntoken = hidden\nendpoint = http://localhost:8778";
        for (keys, has_login) in [(login, true), (fixed, false)] {
            let read = read(keys).unwrap().unwrap();
            assert_eq!((read.login.is_some(), read.token.is_none()), (has_login, has_login));
            assert!(!format!("{read:?}").contains("hidden"));
        }
        assert!(read("auth_type = admin_token").is_err() && read("auth_type = none").is_err());
    }
}

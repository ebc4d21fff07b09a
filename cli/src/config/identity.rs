//! Who may call the server: `auth_strategy`, `[keystone_authtoken]` and `[oslo_policy]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use deuteron_server::{KeystoneConfig, Login};

use super::Config;

const SECTION: &str = "keystone_authtoken";

/// The keys of an account, from a section or from the one that its `auth_section` names.
pub struct LoginKeys {
    section: String,
    pub options: BTreeMap<&'static str, String>,
}

impl LoginKeys {
    pub fn of(config: &Config, section: &str) -> Result<Self> {
        let section = config.get::<String>(section, "auth_section")?.unwrap_or(section.into());
        let mut options = BTreeMap::new();
        for key in Login::OPTIONS {
            let value =
                if key == "password" { config.secret(&section, key) } else { config.get(&section, key) };
            options.extend(value?.map(|value| (key, value)));
        }
        Ok(Self { section, options })
    }

    pub fn login(&self, config: &Config) -> Result<Login> {
        let login = Login::new(|key| self.options.get(key).cloned());
        login.map_err(|(key, reason)| config.invalid(&self.section, key, reason))
    }
}

pub fn keystone(config: &Config) -> Result<Option<KeystoneConfig>> {
    let is_keystone = config.get_with("DEFAULT", "auth_strategy", |name| match name {
        "keystone" | "noauth" => Ok(name == "keystone"),
        _ => Err("expected keystone or noauth"),
    })?;
    // Neutron's default is keystone, so a file need not say so. A slip in the section must not open the API.
    let is_set_up = config.entries.keys().any(|(section, _)| section == SECTION);
    if !is_keystone.unwrap_or(is_set_up) {
        return Ok(None);
    }

    let default = KeystoneConfig::new(LoginKeys::of(config, SECTION)?.login(config)?);

    let uri =
        |key| config.get_with(SECTION, key, |text| text.parse::<reqwest::Url>().map(|_| text.to_owned()));
    let old_spelling = uri("auth_uri")?;
    let cache_time = config.get_with(SECTION, "token_cache_time", |text| match text {
        "-1" => Ok(Duration::ZERO),
        _ => text.parse().map(Duration::from_secs).map_err(|_| "expected seconds, or -1 for no cache"),
    })?;
    let timeout = config.get::<std::num::NonZeroU16>(SECTION, "http_connect_timeout")?;
    Ok(Some(KeystoneConfig {
        www_authenticate_uri: uri("www_authenticate_uri")?
            .or(old_spelling)
            .unwrap_or(default.www_authenticate_uri),
        token_cache_time: cache_time.unwrap_or(default.token_cache_time),
        timeout: timeout.map_or(default.timeout, |seconds| Duration::from_secs(seconds.get().into())),
        service_token_roles: config
            .list(SECTION, "service_token_roles", String::from_str)?
            .unwrap_or(default.service_token_roles),
        service_token_roles_required: config
            .boolean(SECTION, "service_token_roles_required")?
            .unwrap_or(default.service_token_roles_required),
        service_type: config.get(SECTION, "service_type")?.unwrap_or(default.service_type),
        tls: config.client_tls(SECTION)?,
        login: default.login,
    }))
}

/// A relative path is sought beside the configuration files, the last first.
fn beside_the_files(config: &Config, name: &Path) -> Option<PathBuf> {
    let places = config.folders.iter().rev().map(|folder| folder.join(name));
    places.chain(name.is_absolute().then(|| name.into())).find(|path| path.exists())
}

/// `policy.yaml` is sought even when no file is named: rules that an operator counts on must not be
/// passed over. For the same reason, only a file of the usual name may be missing.
pub fn policy_file(config: &Config) -> Result<Option<PathBuf>> {
    let Some(named) = config.get::<PathBuf>("oslo_policy", "policy_file")? else {
        return Ok(beside_the_files(config, "policy.yaml".as_ref()));
    };
    let found = beside_the_files(config, &named);
    // Distributions name one that they do not ship.
    let is_usual = named.ends_with("policy.yaml") || named.ends_with("policy.json");
    if found.is_none() && is_usual && matches!(named.try_exists(), Ok(false)) {
        tracing::warn!("the policy file {} does not exist, so it changes no rule", named.display());
        return Ok(None);
    }
    Ok(found.or(Some(named)))
}

pub fn policy_dir_files(config: &Config) -> Result<Vec<PathBuf>> {
    let named = config.list("oslo_policy", "policy_dirs", PathBuf::from_str)?;
    let folders = named.unwrap_or(vec!["policy.d".into()]);
    let found = folders.iter().filter_map(|folder| beside_the_files(config, folder));
    Ok(found.map(|folder| super::files_in(&folder)).collect::<Result<Vec<_>>>()?.concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    const USUAL: &str = "[keystone_authtoken]\nauth_url = http://localhost:5000/v3/\nauth_type = password\n\
        username = neutron\npassword = hidden\nproject_name = service\nproject_domain_name = Default\n";

    #[test]
    fn the_usual_section_is_enough_and_its_password_is_never_shown() {
        let read = keystone(&config(USUAL)).unwrap().unwrap();
        assert_eq!(read.www_authenticate_uri, "http://localhost:5000/v3");
        assert_eq!(read.login.body["auth"]["scope"]["project"]["domain"]["name"], "Default");
        assert!(!format!("{read:?}").contains("hidden"));
        assert_eq!(keystone(&config(&format!("{USUAL}[DEFAULT]\nauth_strategy = noauth"))).unwrap(), None);
    }

    #[test]
    fn a_misspelt_key_stops_the_start_instead_of_letting_everyone_in() {
        let error = keystone(&config(&USUAL.replace("auth_url", "auth-url"))).unwrap_err().to_string();
        assert!(error.contains("[keystone_authtoken] auth_url: it must be set"), "{error}");
    }

    #[test]
    fn a_bad_key_is_named() {
        for (key, value) in [
            ("password", ""),
            ("auth_url", "ftp://localhost"),
            ("auth_type", "token"),
            ("token_cache_time", "x"),
        ] {
            let error = keystone(&config(&format!("{USUAL}{key} = {value}"))).unwrap_err().to_string();
            assert!(error.starts_with(&format!("a.ini:8: [keystone_authtoken] {key}")), "{error}");
        }
    }
}

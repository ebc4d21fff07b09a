//! The keys that say how nodes are known.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use deuteron_server::{Config as ServerConfig, TrustConfig};

use super::Config;
use super::numbers::within;

const LIFETIMES: std::ops::RangeInclusive<u64> = 10..=10 * 365 * 86_400;

/// Under Keystone a program on loopback is no admin, and so must not be a node either.
pub fn settings(config: &Config, state_file: Option<PathBuf>, has_keystone: bool) -> Result<TrustConfig> {
    let default = TrustConfig::default();
    Ok(TrustConfig {
        authority: files(config, "node_ca_file", "node_ca_key_file")?,
        next_authority: files(config, "next_node_ca_file", "next_node_ca_key_file")?,
        state_file,
        certificate_lifetime: config
            .get_with("deuteron", "certificate_lifetime", within(LIFETIMES))?
            .map_or(default.certificate_lifetime, Duration::from_secs),
        plain_networks: config
            .list("deuteron", "plain_node_networks", str::parse)?
            .unwrap_or(if has_keystone { Vec::new() } else { default.plain_networks }),
    })
}

fn files(config: &Config, certificates: &str, key: &str) -> Result<Option<(PathBuf, PathBuf)>> {
    let file = |key| config.get::<PathBuf>("deuteron", key);
    match (file(certificates)?, file(key)?) {
        (Some(_), None) => Err(config.invalid("deuteron", certificates, format!("set {key} too"))),
        (None, Some(_)) => Err(config.invalid("deuteron", key, format!("set {certificates} too"))),
        (certificates, key) => Ok(certificates.zip(key)),
    }
}

/// `noauth` is the default only where no other machine can call.
pub fn refuse_unasked_noauth(config: &Config, server: &ServerConfig, listen: SocketAddr) -> Result<()> {
    let is_asked = config.get::<String>("DEFAULT", "auth_strategy")?.is_some();
    ensure!(
        server.keystone.is_some() || is_asked || listen.ip().to_canonical().is_loopback(),
        "whoever can reach {listen} would be an admin; set up [keystone_authtoken], or accept that with \
         [DEFAULT] auth_strategy = noauth"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::server::{Flags, settings};
    use super::super::tests::config;

    #[test]
    fn under_keystone_nodes_need_a_certificate_unless_their_network_is_named() {
        let keystone = "[keystone_authtoken]\nauth_url = http://127.0.0.1:5000/v3\nusername = u\n\
                        password = p\nproject_name = service\n";
        let named = format!("{keystone}[deuteron]\nplain_node_networks = 192.0.2.0/24");
        let count =
            |text| settings(&config(text), Flags::default()).unwrap().server.trust.plain_networks.len();
        assert_eq!(["", keystone, &named].map(count), [2, 0, 1]);
    }
}

//! The keys that say how nodes are known.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use deuteron_server::{Config as ServerConfig, TrustConfig};

use super::Config;
use super::server::within;

const LIFETIMES: std::ops::RangeInclusive<u64> = 10..=10 * 365 * 86_400;

pub fn settings(config: &Config) -> Result<TrustConfig> {
    let default = TrustConfig::default();
    let file = |key| config.get::<PathBuf>("deuteron", key);
    Ok(TrustConfig {
        authority: match (file("node_ca_file")?, file("node_ca_key_file")?) {
            (Some(_), None) => {
                return Err(config.invalid("deuteron", "node_ca_file", "set node_ca_key_file too"));
            }
            (None, Some(_)) => {
                return Err(config.invalid("deuteron", "node_ca_key_file", "set node_ca_file too"));
            }
            (certificates, key) => certificates.zip(key),
        },
        certificate_lifetime: config
            .get_with("deuteron", "certificate_lifetime", within(LIFETIMES))?
            .map_or(default.certificate_lifetime, Duration::from_secs),
        plain_networks: config
            .list("deuteron", "plain_node_networks", str::parse)?
            .unwrap_or(default.plain_networks),
    })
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

//! What a `$name` stands for when no file sets that key.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Config;

pub(super) const DEFAULT_HOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub(super) const DEFAULT_PORT: u16 = 9696;

impl Config {
    /// As [`Self::load`]. `state_dir` is the flag that wins over `state_path`.
    pub fn load_with_defaults(paths: &[PathBuf], state_dir: Option<&Path>) -> Result<Self> {
        let mut config = Self::load(paths)?;
        config.add_defaults(state_dir);
        Ok(config)
    }

    /// One that cannot be found out is left out, and fails only where it is referred to.
    pub(super) fn add_defaults(&mut self, state_dir: Option<&Path>) {
        let text = |path: &Path| Some(std::path::absolute(path).ok()?.to_str()?.to_owned());
        if let Some(folder) = state_dir.and_then(text) {
            self.set("DEFAULT".into(), "state_path".into(), folder.replace('$', "\\$"), "--state-dir".into());
        }
        let found = [
            ("state_path", state_folder().ok().as_deref().and_then(text)),
            ("host", nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok())),
            ("bind_host", Some(DEFAULT_HOST.to_string())),
            ("bind_port", Some(DEFAULT_PORT.to_string())),
            ("dns_domain", Some(deuteron_topology::Settings::default().dhcp.domain.clone())),
        ];
        self.defaults.extend(found.into_iter().filter_map(|(key, value)| Some((key, value?))));
    }
}

pub(super) fn state_folder() -> Result<PathBuf> {
    if nix::unistd::geteuid().is_root() {
        return Ok("/var/lib/deuteron".into());
    }
    let named = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let base = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base.context("cannot find a home folder; pass --state-dir")?.join("deuteron"))
}

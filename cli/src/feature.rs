//! What a feature declares in this crate: its configuration keys and flags. Its name in `service_plugins` and its
//! quotas come from the server.

use anyhow::Result;
use deuteron_topology::FeatureSettings;

use crate::config::Config;
use crate::config::keys::Key;

/// Another OpenStack service from which `deuteron import` reads a feature's records.
pub struct ImportSource {
    pub flag: &'static str,
    pub help: &'static str,
    /// The start of the collections' paths under `/v2.0/`.
    pub path_prefix: &'static str,
}

pub trait Feature {
    fn import_source(&self) -> Option<ImportSource> {
        None
    }

    /// Its keys for `deuteron serve`.
    fn keys(&self) -> Vec<Key> {
        Vec::new()
    }

    /// Reads those keys, and adds its settings.
    fn read(&self, _: &Config, _: &mut FeatureSettings) -> Result<()> {
        Ok(())
    }

    /// Its keys for `deuteron agent`.
    fn agent_keys(&self) -> Vec<Key> {
        Vec::new()
    }

    /// Reads those keys, and adds its settings to the `features` of the agent's.
    fn read_agent(&self, _: &Config, _: &mut deuteron_agent::Settings) -> Result<()> {
        Ok(())
    }
}

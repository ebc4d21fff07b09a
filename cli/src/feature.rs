//! What a feature declares in this crate: its configuration keys. Its name in `service_plugins` and its
//! quotas come from the server.

use anyhow::Result;
use deuteron_topology::FeatureSettings;

use crate::config::Config;
use crate::config::keys::Key;

pub trait Feature {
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

//! What a feature declares in this crate: its configuration keys. Its name in `service_plugins` and its
//! quotas come from the server.

use anyhow::Result;
use deuteron_topology::FeatureSettings;

use crate::config::Config;
use crate::config::keys::Key;

pub trait Feature {
    /// Its keys for `deuteron serve`.
    fn keys(&self) -> Vec<Key>;

    /// Reads those keys, and adds its settings.
    fn read(&self, config: &Config, settings: &mut FeatureSettings) -> Result<()>;
}

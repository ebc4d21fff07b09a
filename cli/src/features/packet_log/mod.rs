//! `[network_log]`

use anyhow::Result;
use deuteron_topology::FeatureSettings;
use deuteron_topology::features::packet_log::LogSettings;

use crate::config::Config;
use crate::config::keys::{Key, keys};
use crate::feature::Feature;

pub struct PacketLogs;

impl Feature for PacketLogs {
    fn keys(&self) -> Vec<Key> {
        keys! {
            ["network_log"]
            rate_limit = "100" "The packets a second that a node logs for one group, up to 10000."
            burst_limit = "25" "The packets that it may log at once on top of that, up to 10000."
        }
    }

    fn read(&self, config: &Config, settings: &mut FeatureSettings) -> Result<()> {
        let default = LogSettings::default();
        let limit = |key| config.at_most("network_log", key, 1..=10_000);
        settings.set(LogSettings {
            rate: limit("rate_limit")?.unwrap_or(default.rate),
            burst: limit("burst_limit")?.unwrap_or(default.burst),
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn a_rate_is_capped_and_cannot_be_zero() {
        let read = |rate| {
            let mut settings = FeatureSettings::default();
            PacketLogs.read(&config(&format!("[network_log]\nrate_limit = {rate}")), &mut settings)?;
            anyhow::Ok(settings.get::<LogSettings>())
        };
        assert_eq!(read(50_000).unwrap(), LogSettings { rate: 10_000, burst: 25 });
        assert!(read(0).unwrap_err().to_string().starts_with("a.ini:2: [network_log] rate_limit"));
    }
}

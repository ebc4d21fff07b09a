//! The keys that name certificates.

use anyhow::Result;
use deuteron_tls::ClientTls;

use super::Config;

impl Config {
    /// `cafile`, `certfile`, `keyfile` and `insecure`, as keystoneauth spells them in any section.
    pub fn client_tls(&self, section: &str) -> Result<ClientTls> {
        Ok(ClientTls {
            cafile: self.get(section, "cafile")?,
            certfile: self.get(section, "certfile")?,
            keyfile: self.get(section, "keyfile")?,
            insecure: self.boolean(section, "insecure")?.unwrap_or_default(),
        })
    }
}

//! The keys that name certificates.

use anyhow::Result;
use deuteron_tls::{ClientTls, ServerTls};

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

    /// `use_ssl` and `[ssl]`, whose keys were once in `[DEFAULT]`.
    pub fn server_tls(&self) -> Result<Option<ServerTls>> {
        if self.boolean("DEFAULT", "use_ssl")? != Some(true) {
            return Ok(None);
        }
        let file = |key| anyhow::Ok(self.get("ssl", key)?.or(self.get("DEFAULT", &format!("ssl_{key}"))?));
        let chain = file("cert_file")?;
        let chain = chain.ok_or_else(|| self.invalid("DEFAULT", "use_ssl", "set [ssl] cert_file too"))?;
        Ok(Some(ServerTls {
            key_file: file("key_file")?,
            ca_file: file("ca_file")?,
            ..ServerTls::new(chain)
        }))
    }
}

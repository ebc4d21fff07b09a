//! The folder that holds a node's key and certificates. `ovs-vswitchd` reads the same files.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use deuteron_tls::{Certificate, ClientTls, Connector, JoinToken};

const AUTHORITY: &str = "authority.pem";
/// The key and its certificate. Open vSwitch reloads them only when both files have changed, so they are one.
const IDENTITY: &str = "node.pem";
const TOKEN_DIGEST: &str = "joined-with";
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

/// Its path is absolute, since the switch has another working folder.
#[derive(Clone, Debug)]
pub struct KeyFolder(pub PathBuf);

impl KeyFolder {
    pub fn has_joined(&self) -> Result<bool> {
        self.identity().try_exists().with_context(|| format!("cannot look into {}", self.0.display()))
    }

    pub(crate) fn authority(&self) -> PathBuf {
        self.0.join(AUTHORITY)
    }

    pub(crate) fn identity(&self) -> PathBuf {
        self.0.join(IDENTITY)
    }

    pub(super) fn has_used(&self, token: &JoinToken) -> bool {
        fs::read_to_string(self.0.join(TOKEN_DIGEST)).is_ok_and(|digest| digest == token.digest())
    }

    pub(super) fn certificate(&self) -> Result<Certificate> {
        let text = self.read_identity()?;
        Certificate::from_pem(&text).with_context(|| format!("{} is damaged", self.identity().display()))
    }

    /// From the files as they are now.
    pub(super) fn connector(&self) -> Result<Connector> {
        let (cafile, certfile) = (Some(self.authority()), Some(self.identity()));
        Ok(ClientTls { cafile, certfile, ..ClientTls::default() }.connector()?.for_agent())
    }

    /// Shows that the folder can be written, before a token is spent. Returns the file written.
    pub(super) fn try_authority(&self, authority: &str) -> Result<PathBuf> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| format!("cannot create {}; choose another --state-dir", self.0.display()))?;
        self.write("offered-authority.pem", authority)
    }

    pub(super) fn store(
        &self,
        token: &JoinToken,
        authority: &str,
        key: &str,
        certificate: &str,
    ) -> Result<()> {
        self.write(AUTHORITY, authority)?;
        self.write(IDENTITY, &format!("{key}{certificate}"))?;
        self.write(TOKEN_DIGEST, &token.digest()).map(drop)
    }

    pub(super) fn replace_certificate(&self, certificate: &str) -> Result<()> {
        let text = self.read_identity()?;
        let key = text.split_once(CERTIFICATE_START).map_or(&*text, |(key, _)| key);
        self.write(IDENTITY, &format!("{key}{certificate}")).map(drop)
    }

    fn read_identity(&self) -> Result<String> {
        fs::read_to_string(self.identity())
            .with_context(|| format!("cannot read {}", self.identity().display()))
    }

    /// No reader, and no crash, sees half of it.
    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let (path, draft) = (self.0.join(name), self.0.join(format!("{name}.new")));
        let write = || {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

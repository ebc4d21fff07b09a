//! The folder that holds a node's key and certificates. `ovs-vswitchd` reads the same files.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use deuteron_tls::{Certificate, ClientTls, Connector, JoinToken};
use nix::unistd::Uid;

const AUTHORITY: &str = "authority.pem";
/// The key and its certificate. Open vSwitch reloads them only when both files have changed, so they are one.
const IDENTITY: &str = "node.pem";
const TOKEN_DIGEST: &str = "joined-with";
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;
const PRIVATE_FOLDER: u32 = 0o700;
/// Lets others open a file whose name they know, as far as the file itself allows.
const SEARCHABLE: u32 = 0o011;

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

    pub(crate) fn has_used(&self, token: &JoinToken) -> bool {
        fs::read_to_string(self.0.join(TOKEN_DIGEST)).is_ok_and(|digest| digest == token.digest())
    }

    pub(crate) fn certificate(&self) -> Result<Certificate> {
        let text = self.read_identity()?;
        Certificate::from_pem(&text).with_context(|| format!("{} is damaged", self.identity().display()))
    }

    /// From the files as they are now.
    pub(crate) fn connector(&self) -> Result<Connector> {
        let (cafile, certfile) = (Some(self.authority()), Some(self.identity()));
        Ok(ClientTls { cafile, certfile, ..ClientTls::default() }.connector()?.for_agent())
    }

    /// Shows that the folder can be written, before a token is spent. Returns the file written.
    pub(crate) fn try_authority(&self, authority: &str) -> Result<PathBuf> {
        let made = fs::create_dir_all(self.0.parent().unwrap_or(&self.0))
            .and_then(|()| DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(&self.0));
        made.with_context(|| format!("cannot create {}; choose another --state-dir", self.0.display()))?;
        self.write("offered-authority.pem", authority)
    }

    pub(crate) fn store(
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

    pub(crate) fn read_authorities(&self) -> Result<String> {
        fs::read_to_string(self.authority())
            .with_context(|| format!("cannot read {}", self.authority().display()))
    }

    pub(crate) fn replace_authorities(&self, certificates: &str) -> Result<()> {
        ensure!(Certificate::from_pem(certificates).is_some(), "its answer names no authority");
        self.write(AUTHORITY, certificates).map(drop)
    }

    pub(crate) fn replace_certificate(&self, certificate: &str) -> Result<()> {
        let key = Certificate::from_pem(certificate).context("its answer is no certificate")?.key();
        ensure!(key == self.certificate()?.key(), "its answer is for another key");
        let text = self.read_identity()?;
        let key = text.split_once(CERTIFICATE_START).map_or(&*text, |(key, _)| key);
        self.write(IDENTITY, &format!("{key}{certificate}")).map(drop)
    }

    /// Makes `reader` the key's owner. A group would not do: QEMU is often in that of Open vSwitch.
    pub(crate) fn share_with(&self, reader: Uid) -> Result<()> {
        let status =
            |path: &Path| fs::metadata(path).with_context(|| format!("cannot read {}", path.display()));
        let (is_other_user, mode) =
            (!reader.is_root() && reader != Uid::effective(), status(&self.0)?.mode() & 0o7777);
        let owner = if is_other_user { reader } else { Uid::effective() };
        let wanted_mode = match is_other_user {
            true => mode | SEARCHABLE,
            false if mode == PRIVATE_FOLDER | SEARCHABLE => PRIVATE_FOLDER,
            false => mode,
        };
        if wanted_mode != mode {
            fs::set_permissions(&self.0, Permissions::from_mode(wanted_mode))
                .with_context(|| format!("cannot change the mode of {}", self.0.display()))?;
        }
        let is_closed = |folder: &&Path| {
            status(folder).is_ok_and(|it| it.mode() & SEARCHABLE == 0 && it.uid() != reader.as_raw())
        };
        if let Some(closed) = self.0.ancestors().find(is_closed).filter(|_| is_other_user) {
            tracing::error!(
                "ovs-vswitchd runs as user {reader}, who cannot enter {}, so it cannot read this node's key; \
                 choose another --state-dir",
                closed.display()
            );
        }
        // Open vSwitch tries a file again only when its time changes, so both are written anew.
        if status(&self.identity())?.uid() != owner.as_raw()
            || is_other_user && status(&self.authority())?.mode() & PUBLIC != PUBLIC
        {
            self.write(AUTHORITY, &fs::read_to_string(self.authority())?)?;
            self.write_as(IDENTITY, &self.read_identity()?, Some(owner.as_raw()))?;
            tracing::info!("gave this node's key to user {owner}, for ovs-vswitchd");
        }
        Ok(())
    }

    fn read_identity(&self) -> Result<String> {
        fs::read_to_string(self.identity())
            .with_context(|| format!("cannot read {}", self.identity().display()))
    }

    /// The file keeps its owner.
    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        self.write_as(name, text, fs::metadata(self.0.join(name)).ok().map(|old| old.uid()))
    }

    /// No reader, and no crash, sees half of it.
    fn write_as(&self, name: &str, text: &str, owner: Option<u32>) -> Result<PathBuf> {
        let (path, temporary) = (self.0.join(name), self.0.join(format!("{name}.new")));
        let write = || {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(&temporary)?;
            file.write_all(text.as_bytes())?;
            if name == AUTHORITY {
                file.set_permissions(Permissions::from_mode(PUBLIC))?;
            }
            fchown(&file, owner, None)?;
            file.sync_all()?;
            fs::rename(&temporary, &path)?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

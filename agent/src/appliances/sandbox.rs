//! An appliance's sandbox: a namespace, and a folder that its programs see as `/run`.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use deuteron_topology::{Appliance, Id};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use tokio::net::UnixStream;

use crate::ApplianceSettings;
use crate::linux::namespace::{NAMES, NONE, Namespace};

#[derive(Clone)]
pub struct Sandbox {
    pub id: Id<Appliance>,
    pub namespace: Arc<Namespace>,
    pub folder: PathBuf,
    name: String,
}

impl Sandbox {
    /// Makes whatever is missing.
    pub fn open(id: Id<Appliance>, settings: &ApplianceSettings, known: Option<&Self>) -> Result<Self> {
        let folder = settings.folder.join(id.to_string());
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.with_context(|| format!("cannot create {}", folder.display()))?;
        let name = format!("{}-{id}", settings.namespace_prefix);
        let named =
            Namespace::named(&name, known.map(|sandbox| &*sandbox.namespace)).context("its namespace")?;
        let namespace = known.map_or_else(|| Arc::new(named), |sandbox| sandbox.namespace.clone());
        Ok(Self { id, namespace, folder, name })
    }

    pub fn remove(&self) -> Result<()> {
        Namespace::unname(&self.name)?;
        fs::remove_dir_all(&self.folder).with_context(|| format!("cannot remove {}", self.folder.display()))
    }

    /// No reader sees half of it.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let temporary = self.folder.join("draft");
        let written =
            fs::write(&temporary, text).and_then(|()| fs::rename(&temporary, self.folder.join(name)));
        written.with_context(|| format!("cannot write {name}"))
    }

    /// Goes by a descriptor, since the folder's path may be too long for a socket's address.
    pub async fn connect(&self, socket: &str) -> Result<UnixStream> {
        let folder = File::open(&self.folder)?;
        Ok(UnixStream::connect(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd())).await?)
    }

    /// Runs `job` in the namespace, with the folder on `/run`: some programs have fixed paths there.
    pub async fn inside<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { namespace, folder, .. } = self.clone();
        let mount_folder = move || {
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(NONE, "/", NONE, MsFlags::MS_SLAVE | MsFlags::MS_REC, NONE)?;
            // The copies of other namespaces' names are of no use here.
            _ = umount2(NAMES, MntFlags::MNT_DETACH);
            mount(Some(&folder), "/run", NONE, MsFlags::MS_BIND, NONE)
        };
        let job = move || mount_folder().context("cannot mount its folder").and_then(|()| job());
        tokio::task::spawn_blocking(move || namespace.enter(job)).await?
    }
}

/// The appliances that have a folder or a namespace.
pub fn leftovers(settings: &ApplianceSettings) -> BTreeSet<Id<Appliance>> {
    let ids = |folder: &Path, prefix: String| {
        let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(move |name| name.to_str()?.strip_prefix(&prefix)?.parse().ok())
    };
    let namespaces = ids(Path::new(NAMES), format!("{}-", settings.namespace_prefix));
    ids(&settings.folder, String::new()).chain(namespaces).collect()
}

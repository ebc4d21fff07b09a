//! A network namespace with a name, as `ip netns` makes them. The name keeps it alive while the agent is not.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::statfs::{NSFS_MAGIC, fstatfs};
use nix::unistd::Pid;

pub const NAMES: &str = "/run/netns";
pub const NONE: Option<&str> = None;

pub struct Namespace(File);

impl Namespace {
    /// If the name is gone, `known` gets it back, or else a new namespace does.
    pub fn named(name: &str, known: Option<&Self>) -> Result<Self> {
        let path = Path::new(NAMES).join(name);
        if let Ok(file) = File::open(&path)
            && fstatfs(&file)?.filesystem_type() == NSFS_MAGIC
        {
            return Ok(Self(file));
        }
        let file = match known {
            Some(Self(file)) => file.try_clone()?,
            None => on_own_thread(|| {
                unshare(CloneFlags::CLONE_NEWNET).context("cannot create it, which needs CAP_SYS_ADMIN")?;
                Ok(File::open("/proc/thread-self/ns/net")?)
            })?,
        };
        give_name(&file, &path).with_context(|| format!("cannot mount it on {}", path.display()))?;
        Ok(Self(file))
    }

    /// The namespace itself ends with the last process or socket in it.
    pub fn unname(name: &str) -> Result<()> {
        let path = Path::new(NAMES).join(name);
        // If it is still mounted, the removal says so.
        _ = umount2(&path, MntFlags::MNT_DETACH);
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    /// A process that has ended is in no namespace, even before it is reaped.
    pub fn holds(&self, process: Pid) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let found = fs::metadata(format!("/proc/{process}/ns/net")).map(identity);
        found.is_ok_and(|found| self.0.metadata().is_ok_and(|own| identity(own) == found))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Runs a short `job` inside. Sockets that it opens stay there, and work on the caller's runtime.
    pub fn enter<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let runtime = tokio::runtime::Handle::current();
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET).context("cannot enter it, which needs CAP_SYS_ADMIN")?;
            let _runtime = runtime.enter();
            job()
        })
    }
}

fn give_name(namespace: &File, path: &Path) -> Result<()> {
    fs::create_dir_all(NAMES)?;
    // `ip netns add` would otherwise mount over the folder later, and bury our mount.
    let share = || mount(NONE, NAMES, NONE, MsFlags::MS_SHARED | MsFlags::MS_REC, NONE);
    if share().is_err() {
        mount(Some(NAMES), NAMES, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
        share()?;
    }
    File::create(path)?;
    let source = format!("/proc/self/fd/{}", namespace.as_raw_fd());
    Ok(mount(Some(&*source), path, NONE, MsFlags::MS_BIND, NONE)?)
}

/// A thread that has changed its namespace must serve nothing else.
fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, job)?
            .join()
            .map_err(|_| anyhow!("a thread panicked"))?
    })
}

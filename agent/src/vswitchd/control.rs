//! The control socket of `ovs-vswitchd`, which takes the commands of `ovs-appctl`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use deuteron_ovsdb::{Client, Endpoint, Limits};
use nix::unistd::Uid;

use super::version::Version;

/// It knows no echo, and answers one with an error.
const PROBE_INTERVAL: Duration = Duration::from_secs(120);
/// A dump of a million tracked connections fits.
const MAX_ANSWER_BYTES: usize = 512 << 20;

pub struct Control {
    client: Client,
    /// Whom `ovs-vswitchd` runs as.
    pub user: Uid,
}

impl Control {
    /// The socket's name holds a process id, and a crash leaves one behind, so each is tried.
    pub async fn connect(run_dir: &Path) -> Result<Self> {
        let mut problem = anyhow!("ovs-vswitchd has no socket in {}", run_dir.display());
        let entries = fs::read_dir(run_dir).with_context(|| format!("cannot read {}", run_dir.display()))?;
        for entry in entries.flatten() {
            let name = entry.file_name().into_string().unwrap_or_default();
            if name.starts_with("ovs-vswitchd.") && name.ends_with(".ctl") {
                match Self::open(&entry.path()).await {
                    Ok(control) => return Ok(control),
                    Err(error) => problem = error.context(entry.path().display().to_string()),
                }
            }
        }
        Err(problem)
    }

    async fn open(socket: &Path) -> Result<Self> {
        let limits = Limits {
            probe_interval: PROBE_INTERVAL,
            max_message_bytes: MAX_ANSWER_BYTES,
            ..Limits::default()
        };
        let client = Client::connect(&Endpoint::Unix(socket.into()), limits).await?;
        // It gives up root before it makes the socket.
        Ok(Self { client, user: Uid::from_raw(fs::metadata(socket)?.uid()) })
    }

    pub async fn ask(
        &self,
        command: &str,
        arguments: impl IntoIterator<Item: Into<String>>,
    ) -> Result<String> {
        let arguments = arguments.into_iter().map(Into::into).collect();
        self.client.control(command, arguments).await.context(command.to_owned())
    }

    pub async fn run(&self, command: &str) -> Result<String> {
        self.ask(command, Vec::<String>::new()).await
    }

    pub async fn version(&self) -> Result<Version> {
        let banner = self.run("version").await?;
        Version::in_banner(&banner).with_context(|| format!("its version is {banner:?}"))
    }

    /// Waits until `ovs-vswitchd` stops.
    pub async fn closed(&self) {
        self.client.closed().await;
    }
}

//! Bringing a lab up, and leaving nothing of it behind.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use uuid::Uuid;

use crate::daemon::Daemon;
use crate::plan::Plan;
use crate::{Lab, Namespace, Options, PLAN_FILE, Part, Server, StopMode, TimedOut, guest, tool};

/// A unix socket's path holds 107 bytes, and the nodes' sockets lie below the lab's folder.
const MAX_DIR_BYTES: usize = 80;
/// Below the ports that the kernel gives to clients, so none takes ours while the server is down.
const OPENFLOW_PORTS: std::ops::Range<u16> = 20_000..32_000;

impl Lab {
    /// Returns when every bridge is programmed. On failure, nothing of the lab is left.
    pub fn up(dir: &Path, options: Options, timeout: Duration, session: crate::Session) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        let lab = Self { plan: plan(&dir, options)?, dir, timeout, session: session.into() };
        lab.create_dir()?;
        match lab.build() {
            Ok(()) => Ok(lab),
            Err(error) => {
                // The logs are about to go.
                let error =
                    if error.is::<TimedOut>() { anyhow!("{error:#}\n{}", lab.log_tails()) } else { error };
                if let Err(also) = lab.down() {
                    eprintln!("Could not clean up: {also:#}");
                }
                Err(error.context("the lab did not start"))
            }
        }
    }

    /// Ends the lab's processes, and removes its namespaces and files. Other files stay.
    pub fn down(self) -> Result<()> {
        let mut daemons = self.all_daemons();
        daemons.extend(self.guests().iter().flat_map(guest::Guest::daemons));
        daemons.iter().try_for_each(|daemon| daemon.end(StopMode::Kill))?;
        crate::in_parallel(&Namespace::all_starting_with(&self.plan.namespace_prefix), Namespace::destroy)?;
        for folder in self.folders() {
            match fs::remove_dir_all(&folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                other => other.with_context(|| format!("cannot remove {}", folder.display()))?,
            }
        }
        fs::remove_file(self.dir.join(PLAN_FILE))?;
        if self.plan.made_dir {
            // Fails, as it should, if the user has put something there.
            let _ = fs::remove_dir(&self.dir);
        }
        Ok(())
    }

    /// The last lines of the server's and the agents' logs.
    fn log_tails(&self) -> String {
        let parts = self.servers().iter().map(Part::Server).chain(self.nodes().iter().map(Part::Agent));
        let tails = parts.flat_map(|part| self.daemons(part)).map(|daemon| daemon.log_tail());
        tails.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn all_daemons(&self) -> Vec<Daemon> {
        let parts = self.servers().iter().map(Part::Server).chain(self.nodes().iter().map(Part::Node));
        parts.flat_map(|part| self.daemons(part)).chain([self.relay_daemon()]).collect()
    }

    fn folders(&self) -> Vec<PathBuf> {
        let nodes = self.nodes().iter().map(|node| node.name.as_str());
        let servers = self.servers().iter().map(|server| server.name.as_str());
        nodes.chain(servers).chain(["relay", guest::FOLDER]).map(|name| self.dir.join(name)).collect()
    }

    /// Writes the plan first, so that `lab down` can clear away even an interrupted start.
    fn create_dir(&self) -> Result<()> {
        for folder in self.folders() {
            ensure!(!folder.exists(), "{} is in the way: move it, or choose another --dir", folder.display());
        }
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {}", self.dir.display()))?;
        let path = self.dir.join(PLAN_FILE);
        // The database's URL may hold a password.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(serde_json::to_writer_pretty(file, &self.plan)?)
    }

    fn build(&self) -> Result<()> {
        self.folders().iter().try_for_each(fs::create_dir)?;
        self.build_fabric()?;
        self.start_relay()?;
        let parts: Vec<_> =
            self.servers().iter().map(Part::Server).chain(self.nodes().iter().map(Part::Ovs)).collect();
        crate::in_parallel(&parts, |&part| {
            if let Part::Ovs(node) = part {
                self.switch(node).install()?;
            }
            self.launch(part)
        })?;
        // Agents come last, so that none has to back off from a server that is not there yet.
        crate::in_parallel(self.nodes(), |node| {
            self.set_links(node, true)?;
            self.launch(Part::Agent(node))
        })?;
        self.wait_until_programmed(self.all_daemons())?;
        self.nodes().iter().try_for_each(|node| self.wait_for_neighbours(node))?;
        self.wait_for_bfd()
    }
}

/// Checks all that can be checked before anything is made.
fn plan(dir: &Path, options: Options) -> Result<Plan> {
    let nodes = options.checked_nodes()?;
    tool::require_root()?;
    let datapath = tool::check_machine(options.datapath)?;
    ensure!(
        !dir.join(PLAN_FILE).exists(),
        "there is a lab in {} already: end it with `deuteron lab down`, or choose another --dir",
        dir.display()
    );
    ensure!(
        dir.as_os_str().len() <= MAX_DIR_BYTES,
        "{} is too long for the sockets in it: choose a --dir of at most {MAX_DIR_BYTES} bytes",
        dir.display()
    );
    let config_files = options.config_files.iter().map(|file| {
        file.canonicalize().with_context(|| format!("cannot read the configuration file {}", file.display()))
    });
    let config_files = config_files.collect::<Result<_>>()?;
    let is_free = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let (id, random, ..) = Uuid::new_v4().as_fields();
    let mut openflow_ports = OPENFLOW_PORTS.cycle().skip(random.into()).take(OPENFLOW_PORTS.len());
    let mut servers = Vec::new();
    for (number, api_port) in (1..=options.servers).zip(options.port..=u16::MAX) {
        is_free(api_port)
            .with_context(|| format!("cannot listen on port {api_port}: choose another with --port"))?;
        let openflow_port =
            openflow_ports.find(|&port| is_free(port).is_ok()).context("no port is free for OpenFlow")?;
        servers.push(Server { name: format!("server{number}"), api_port, openflow_port });
    }
    Ok(Plan {
        namespace_prefix: format!("deuteron-{id:08x}-"),
        made_dir: !dir.exists(),
        datapath,
        tso: options.tso,
        nodes,
        physnet_count: options.physnets.try_into()?,
        servers,
        database: options.database,
        config_files,
        loopback_services: options.loopback_services.into_iter().filter(|at| at.ip().is_loopback()).collect(),
    })
}

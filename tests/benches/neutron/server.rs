//! Neutron and Deuteron, set up from the same file and started in the same way.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use deuteron_tests::{Daemon, FreePort, TIMEOUT, deuteron, run};

use crate::client::Client;
use crate::services::{Keystone, MariaDb, script};

/// Neutron gets only the plugins and drivers that Deuteron has too. Both keep a token that Keystone
/// has vouched for in their own memory, which is no slower than an operator's memcached.
pub fn write_settings(folder: &Path, keystone: &Keystone) {
    let url = keystone.url();
    let settings = format!(
        "[DEFAULT]\nauth_strategy = keystone\nservice_plugins = router\n\
         [keystone_authtoken]\nwww_authenticate_uri = {url}\nauth_url = {url}\nauth_type = password\n\
         username = neutron\npassword = neutron-secret\nproject_name = service\n\
         user_domain_id = default\nproject_domain_id = default\n\
         token_cache_time = 3600\nhttp_connect_timeout = 120\n\
         [quotas]\nquota_port = 100000\n\
         [ml2]\ntype_drivers = vxlan\nproject_network_types = vxlan\nmechanism_drivers = openvswitch\n\
         extension_drivers = port_security,dns\n\
         [ml2_type_vxlan]\nvni_ranges = 1:2000\n"
    );
    fs::write(folder.join(SETTINGS), settings).unwrap();
}

const SETTINGS: &str = "settings.conf";

pub struct Server {
    pub name: &'static str,
    command: Command,
    port: FreePort,
    log: PathBuf,
    daemon: Option<Daemon>,
}

impl Server {
    pub fn neutron(folder: &Path, database: &MariaDb, workers: usize) -> Self {
        let port = FreePort::take();
        let mut prepare = script("neutron");
        prepare.env("NEUTRON_DATABASE", database.create("neutron"));
        prepare.env("NEUTRON_SETTINGS", folder.join(SETTINGS)).env("NEUTRON_WORKERS", workers.to_string());
        run(prepare.arg("prepare").arg(folder).arg(port.number.to_string())).succeeds();
        let mut command = script("neutron");
        command.arg("serve").arg(folder);
        Self { name: "Neutron", command, port, log: folder.join("neutron.log"), daemon: None }
    }

    pub fn deuteron(folder: &Path, database: &MariaDb) -> Self {
        let port = FreePort::take();
        let [api, openflow] = [0, 1].map(|next| format!("127.0.0.1:{}", port.number + next));
        let mut command = deuteron();
        command.current_dir(folder).args(["serve", "--config-file", SETTINGS, "--state-dir", "deuteron"]);
        command.args(["--listen", &api, "--openflow-listen", &openflow]);
        command.args(["--database", &database.create("deuteron")]);
        Self { name: "Deuteron", command, port, log: folder.join("deuteron.log"), daemon: None }
    }

    pub fn client(&self, token: &str) -> Client {
        Client::new(self.port.number, token)
    }

    pub fn process(&self) -> u32 {
        self.daemon.as_ref().unwrap().pid()
    }

    /// Returns the time from starting the process to its answer to `GET /`, which needs no token.
    pub fn restart(&mut self) -> Duration {
        self.stop();
        let (mut client, start) = (self.client(""), Instant::now());
        self.daemon = Some(Daemon::start(&mut self.command, self.log.clone()));
        while !matches!(client.send("GET", "/", ""), Ok(200)) {
            assert!(start.elapsed() < TIMEOUT, "{} does not answer", self.name);
            std::thread::sleep(Duration::from_millis(1));
        }
        start.elapsed()
    }

    /// Gently, since gunicorn's workers would outlive a master that is killed.
    fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.terminate();
            daemon.wait_to_end();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

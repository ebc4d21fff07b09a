//! `deuteron serve` with no nodes, for what concerns only it and its database.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::{Api, Daemon, FreePort, deuteron, wait_until};

pub struct BareServer {
    pub api: Api,
    pub daemon: Daemon,
    _folder: TempDir,
    _port: FreePort,
}

impl BareServer {
    /// Starts one on each of these databases, all at once, and returns when all serve.
    pub fn start<const N: usize>(urls: [String; N]) -> [Self; N] {
        Self::start_with(urls, &[])
    }

    pub fn start_with<const N: usize>(urls: [String; N], config_files: &[PathBuf]) -> [Self; N] {
        let mut servers = urls.map(|url| {
            let (folder, port) = (TempDir::new().unwrap(), FreePort::take());
            let [listen, openflow] = [0, 1].map(|step| format!("127.0.0.1:{}", port.number + step));
            let mut serve = deuteron();
            serve.args(["serve", "--database", &url, "--listen", &listen, "--openflow-listen", &openflow]);
            serve.arg("--state-dir").arg(folder.path());
            for file in config_files {
                serve.arg("--config-file").arg(file);
            }
            serve.env("OS_QUOTAS__QUOTA_NETWORK", "-1").env("OS_QUOTAS__QUOTA_PORT", "-1");
            let daemon = Daemon::start(&mut serve, folder.path().join("log"));
            Self { api: Api::new(format!("http://{listen}")), daemon, _folder: folder, _port: port }
        });
        for server in &mut servers {
            wait_until("the server serves", || server.daemon.log().contains("the API is at"));
        }
        servers
    }

    pub fn is_ready(&self) -> bool {
        self.api.request(Method::GET, "/readyz", None).0 == 200
    }

    /// The status of a request to make a network.
    pub fn write(&self) -> u16 {
        self.api.request(Method::POST, "/v2.0/networks", Some(json!({"network": {}}))).0
    }
}

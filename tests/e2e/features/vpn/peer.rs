//! An independent strongSwan on `outside`.

use std::fs;

use deuteron_tests::site::{Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Daemon, run, wait_until};
use tempfile::TempDir;

use super::{HERE, KEY, THERE};

/// The other site. It only responds.
pub struct Peer {
    _charon: Daemon,
    _dir: TempDir,
}

impl Peer {
    pub fn start(site: &Site, version: u8) -> Self {
        let dir = TempDir::new().unwrap();
        let [settings, tunnel, socket] =
            ["strongswan.conf", "swanctl.conf", "vici"].map(|it| dir.path().join(it));
        let (uri, router) = (format!("unix://{}", socket.display()), gateway_ip(&site.router));
        let key = hex::encode(KEY);
        let text = format!(
            "charon.load = random nonce openssl aes sha1 sha2 hmac kdf kernel-libipsec kernel-netlink socket-default vici
             charon.plugins.vici.socket = {uri}
             charon.filelog.stderr.default = 1
             swanctl.load = random"
        );
        fs::write(&settings, nested(&text)).unwrap();
        let text = format!(
            "connections.cloud.version = {version}
             connections.cloud.local_addrs = {UPSTREAM}
             connections.cloud.remote_addrs = {router}
             connections.cloud.proposals = aes256-sha256-modp2048
             connections.cloud.unique = replace
             connections.cloud.local.auth = psk
             connections.cloud.local.id = {UPSTREAM}
             connections.cloud.remote.auth = psk
             connections.cloud.remote.id = {router}
             connections.cloud.children.all.local_ts = {THERE}
             connections.cloud.children.all.remote_ts = {HERE}
             connections.cloud.children.all.esp_proposals = aes256-sha256-modp2048
             secrets.ike.secret = 0x{key}"
        );
        fs::write(&tunnel, nested(&text)).unwrap();

        let command = |program: &str| {
            let mut command = site.parts.command("outside", program).unwrap();
            command.env("STRONGSWAN_CONF", &settings);
            command
        };
        // Its pid file has a fixed place.
        let words = ["--mount", "sh", "-ec", "mount -t tmpfs none /run; exec /usr/lib/ipsec/charon"];
        let mut charon = Daemon::start(command("unshare").args(words), dir.path().join("peer.log"));
        wait_until("the peer has started", || charon.log().contains("worker threads"));
        run(command("swanctl").args(["--load-all", "--uri", &uri, "--file"]).arg(tunnel)).succeeds();
        Self { _charon: charon, _dir: dir }
    }
}

/// Turns each line `a.b.c = value` into nested sections, which strongSwan merges.
fn nested(lines: &str) -> String {
    let nest = |line: &str| {
        let (path, value) = line.trim().split_once(" = ").unwrap();
        format!("{} = {value}\n{}", path.replace('.', " {\n"), "}\n".repeat(path.matches('.').count()))
    };
    lines.lines().map(nest).collect()
}

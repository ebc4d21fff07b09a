//! A VPN to an independent strongSwan on `outside`.

use std::fs;
use std::net::Ipv4Addr;

use tempfile::TempDir;

use crate::site::{Site, UPSTREAM, gateway_ip};
use crate::{Api, Daemon, Record, json, merged, run, wait_until};

pub const HERE: &str = "10.1.0.0/24";
const THERE: &str = "172.16.0.0/24";
pub const PROTECTED: Ipv4Addr = Ipv4Addr::new(172, 16, 0, 1);
pub const KEY: &str = "Swordfish \"a\" 'b' } # {\ninclude \\";

/// Makes a VPN service and its connection from `network`, which must be [`HERE`], to a [`Peer`].
pub fn connect(site: &Site, network: &Record, version: u8) -> (Record, Record) {
    connect_router((site, &site.api), &site.router, network, version)
}

/// The same for another router, in the project of `api`.
pub fn connect_router(
    (site, api): (&Site, &Api),
    router: &Record,
    network: &Record,
    version: u8,
) -> (Record, Record) {
    site.exec("outside", &format!("ip address add {PROTECTED}/32 dev lo"));
    let suite = json!({"encryption_algorithm": "aes-256", "auth_algorithm": "sha256", "pfs": "group14"});
    let ike = api.create("ikepolicy", merged(suite.clone(), json!({"ike_version": format!("v{version}")})));
    let service = api.create("vpnservice", json!({"router_id": router.id()}));
    assert_eq!(service["external_v4_ip"], gateway_ip(router).to_string());
    let group = |kind, endpoints| api.create("endpoint_group", json!({"type": kind, "endpoints": endpoints}));
    let fields = json!({
        "vpnservice_id": service.id(),
        "ikepolicy_id": ike.id(),
        "ipsecpolicy_id": api.create("ipsecpolicy", suite).id(),
        "local_ep_group_id": group("subnet", json!([network["subnets"][0]])).id(),
        "peer_ep_group_id": group("cidr", json!([THERE])).id(),
        "peer_address": UPSTREAM,
        "peer_id": UPSTREAM,
        "psk": KEY,
    });
    (service, api.create("ipsec_site_connection", fields))
}

/// The other site. It only responds.
pub struct Peer {
    _charon: Daemon,
    _dir: TempDir,
}

impl Peer {
    pub fn start(site: &Site, version: u8) -> Self {
        Self::start_for(site, &site.router, version)
    }

    pub fn start_for(site: &Site, router: &Record, version: u8) -> Self {
        let dir = TempDir::new().unwrap();
        let [settings, tunnel, socket] =
            ["strongswan.conf", "swanctl.conf", "vici"].map(|it| dir.path().join(it));
        let (uri, router) = (format!("unix://{}", socket.display()), gateway_ip(router));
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

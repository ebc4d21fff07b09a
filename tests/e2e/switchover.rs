//! A primary steps down behind a proxy that leaves its sessions open.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::process::Command;

use deuteron_tests::databases::Pair;
use deuteron_tests::{Api, BareServer, Daemon, FreePort, json, wait_for, wait_until};
use reqwest::Method;
use tempfile::TempDir;

#[test]
fn of_mariadb() {
    writes_and_reads_follow_the_primary(&Pair::of_mariadb());
}

#[test]
fn of_postgresql() {
    writes_and_reads_follow_the_primary(&Pair::of_postgres());
}

fn writes_and_reads_follow_the_primary(pair: &Pair) {
    let servers = BareServer::start([pair.url(), pair.url(), pair.url_past_the_proxy()]);
    let [one, other, stranded] = &servers;
    let balancer = Balancer::before([one, stranded]);
    let network = one.api.create("network", json!({}));
    assert!(servers.iter().all(BareServer::is_ready));

    pair.step_down();
    for server in &servers {
        wait_until("it is not ready", || !server.is_ready());
        assert_eq!(server.write(), 503);
        server.api.get("/healthz");
    }
    pair.promote();
    one.api.update(&network, json!({"name": "new"}));
    assert_eq!(other.api.show(&network).text("name"), "new");
    assert_eq!(stranded.api.request(Method::GET, &network.path(), None).0, 503);
    wait_until("both are ready", || one.is_ready() && other.is_ready());
    wait_for(|| balancer.states(), ["UP", "DOWN"]);
    for _ in 0..4 {
        balancer.api.create("network", json!({}));
    }

    // No request comes in between, so the first one finds out.
    pair.replicate();
    pair.step_down();
    pair.promote();
    other.api.update(&network, json!({"name": "newer"}));
    assert_eq!([one, stranded].map(|server| server.api.show(&network)["name"].clone()), ["newer"; 2]);
    wait_for(|| balancer.states(), ["UP", "UP"]);

    pair.replicate();
    pair.step_down();
    wait_for(|| balancer.states(), ["DOWN", "DOWN"]);
    assert_eq!(balancer.api.get("/")["versions"][0]["status"], "CURRENT", "the servers still answer");
}

/// HAProxy, as the manual sets it up, but with two servers and no TLS.
struct Balancer {
    api: Api,
    _daemon: Daemon,
    folder: TempDir,
    _port: FreePort,
}

impl Balancer {
    fn before(servers: [&BareServer; 2]) -> Self {
        let (folder, port) = (TempDir::new_in("/tmp").unwrap(), FreePort::take());
        let manual = include_str!("../../docs/operators/deploy.md");
        let example = manual.split("```\n").find(|block| block.starts_with("frontend")).unwrap();
        let mut config = format!(
            "global\n maxconn 200\n stats socket {}/admin\n\
             defaults\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n",
            folder.path().display()
        );
        let listen = format!("127.0.0.1:{}", port.number);
        for line in example.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["bind", ..] => writeln!(config, " bind {listen}").unwrap(),
                ["server", name, _, ref options @ ..] => {
                    for (index, server) in servers.iter().enumerate() {
                        let address = server.api.url.trim_start_matches("http://");
                        writeln!(config, " server {name}{index} {address} {}", options.join(" ")).unwrap();
                    }
                }
                _ => writeln!(config, "{line}").unwrap(),
            }
        }
        let file = folder.path().join("haproxy.cfg");
        std::fs::write(&file, config).unwrap();
        let mut daemon =
            Daemon::start(Command::new("haproxy").arg("-f").arg(file), folder.path().join("log"));
        wait_until("HAProxy listens", || {
            daemon.log();
            folder.path().join("admin").exists()
        });
        Self { api: Api::new(format!("http://{listen}")), _daemon: daemon, folder, _port: port }
    }

    /// Of the servers that get requests by choice.
    fn states(&self) -> Vec<String> {
        const STATE: usize = 17;
        let mut admin = std::os::unix::net::UnixStream::connect(self.folder.path().join("admin")).unwrap();
        let mut table = String::new();
        admin.write_all(b"show stat deuteron 4 -1\n").unwrap();
        admin.read_to_string(&mut table).unwrap();
        let rows = table.lines().filter(|row| row.starts_with("deuteron,"));
        rows.map(|row| row.split(',').nth(STATE).unwrap().into()).collect()
    }
}

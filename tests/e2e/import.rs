//! `deuteron import`, between two servers with no nodes.

use std::process::{Child, Stdio};

use deuteron_tests::{Api, FreePort, Outcome, Value, deuteron, json, run, wait_until};
use tempfile::TempDir;

struct Server {
    api: Api,
    process: Child,
    _held: (TempDir, FreePort),
}

impl Server {
    fn start(variables: &[(&str, &str)]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), FreePort::take());
        let listen = format!("127.0.0.1:{}", port.number);
        let mut serve = deuteron();
        serve.args(["serve", "--listen", &listen, "--openflow-listen", "127.0.0.1:0", "--state-dir"]);
        serve.arg(folder.path()).envs(variables.iter().copied()).stderr(Stdio::null());
        let api = Api::new(format!("http://{listen}"));
        let server = Self { api, process: serve.spawn().unwrap(), _held: (folder, port) };
        let http = deuteron_lab::plain_http().build().unwrap();
        wait_until("the server answers", || http.get(&server.api.url).send().is_ok());
        server
    }

    fn import(&self, from: &str, flags: &[&str]) -> Outcome {
        run(deuteron().args(["import", "--url", &self.api.url, "--from", from]).args(flags))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}

#[test]
fn it_reads_every_page_and_says_what_happened() {
    let source = Server::start(&[("OS_DEFAULT__PAGINATION_MAX_LIMIT", "2")]);
    let network = source.api.network("vxlan", "10.1.0.0/24");
    let ports: Vec<_> = (0..7).map(|_| source.api.port(&network, json!({}))).collect();
    let (from, target) = (&*source.api.url, Server::start(&[]));

    let narrow = Server::start(&[("OS_DEFAULT__GLOBAL_PHYSNET_MTU", "1400")]);
    let refusal = narrow.import(from, &[]).fails_with(&["nothing was imported"]);
    assert!(refusal.contains(&format!("networks {}: This network's MTU", network.id())), "{refusal}");
    target.import(&format!("{from}/identity"), &[]).fails_with(&["no /v2.0/networks"]);
    target.import(&format!("http://127.0.0.1:{}", FreePort::take().number), &[]).fails_with(&["--from"]);

    let rehearsal = target.import(&format!("{from}/v2.0/"), &["--dry-run"]);
    assert!(rehearsal.stderr.contains("Reading ports: 4\n"), "{}", rehearsal.stderr);
    assert!(rehearsal.succeeds().starts_with("Would import:\n"));
    assert!(target.api.list("network").is_empty());

    let report: Value = serde_json::from_str(&target.import(from, &["--json"]).succeeds()).unwrap();
    assert_eq!((&report["is_stored"], &report["losses"]), (&json!(true), &json!([])));
    for port in ports {
        assert_eq!(target.api.show(&port)["fixed_ips"], port["fixed_ips"]);
    }
}

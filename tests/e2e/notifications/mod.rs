//! Notifications through a real RabbitMQ, to a real oslo.messaging listener.

mod broker;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use broker::Broker;
use deuteron_tests::{Api, Daemon, FreePort, Value, deuteron, deuteron_path, json, wait_for, wait_until};
use tempfile::TempDir;

const DURABLE: &str = "[oslo_messaging_rabbit]\namqp_durable_queues = true";

/// A server and its listeners, which read the same kind of file.
struct Site {
    folder: TempDir,
    api: Api,
    port: FreePort,
    /// Each site has its own exchange and topic on the one broker.
    name: &'static str,
}

impl Site {
    fn new(name: &'static str) -> Self {
        let port = FreePort::take();
        let api = Api::new(format!("http://127.0.0.1:{}", port.number)).in_project("p");
        Self { folder: TempDir::new().unwrap(), api, port, name }
    }

    fn config_file(&self, file: &str, brokers: &[&FreePort], more: &str) -> PathBuf {
        let broker = |port: &&FreePort| format!("neutron:hidden%40word@127.0.0.1:{}", port.number);
        let (name, brokers) = (self.name, brokers.iter().map(broker).collect::<Vec<_>>().join(","));
        let text = format!(
            "[DEFAULT]\nhost = control1\nbind_port = {}\ncontrol_exchange = {name}\n\
             transport_url = rabbit://{brokers}/cloud\n\
             [quotas]\nquota_network = -1\n[oslo_messaging_notifications]\ntopics = {name}, {name}_designate\n{more}\n",
            self.port.number
        );
        fs::write(self.folder.path().join(file), text).unwrap();
        self.folder.path().join(file)
    }

    fn serve(&self, brokers: &[&FreePort], driver: &str, more: &str) -> Daemon {
        let config = self.config_file("neutron.conf", brokers, &format!("driver = {driver}\n{more}"));
        let mut serve = deuteron();
        serve.args(["serve", "--openflow-listen", "127.0.0.1:0", "--config-file"]).arg(config);
        serve.arg("--state-dir").arg(self.folder.path());
        let mut server = Daemon::start(&mut serve, self.folder.path().join("server.log"));
        let http = deuteron_lab::plain_http().build().unwrap();
        wait_until("the server answers", || {
            assert!(!server.log().contains("hidden"));
            http.get(&self.api.url).send().is_ok()
        });
        server
    }

    fn listen(&self, broker: &Broker, suffix: &str, more: &str) -> Daemon {
        let python = deuteron_path().parent().unwrap().with_file_name("listener/bin/python");
        assert!(python.exists(), "oslo.messaging is missing; run scripts/install-listener");
        let mut listen = Command::new(python);
        listen.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/notifications/listener.py"));
        listen.arg(self.config_file("listener.conf", &[&broker.port], more));
        listen.arg(format!("{}{suffix}", self.name));
        let mut listener = Daemon::start(&mut listen, self.folder.path().join("listener.log"));
        wait_until("the listener listens", || listener.log().contains("listening"));
        listener
    }

    /// Returns what a listener must hear of them, as [`told`] puts it.
    fn create_networks(&self, prefix: &str, count: usize) -> Vec<String> {
        let create = |number| {
            let name = format!("{prefix}{number}");
            self.api.create("network", json!({"name": name}));
            ["start", "end"].map(|stage| format!("network.create.{stage} {name}"))
        };
        (0..count).flat_map(create).collect()
    }
}

/// Without repeats, which delivery at least once allows.
fn heard(listener: &mut Daemon) -> Vec<Value> {
    let (log, mut ids) = (listener.log(), BTreeSet::new());
    let messages = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.filter(|message| ids.insert(message["message_id"].to_string())).collect()
}

fn told(listener: &mut Daemon) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["event_type"], it["payload"]["network"]["name"]);
    heard(listener).iter().map(|message| line(message).replace('"', "")).collect()
}

#[test]
fn a_listener_hears_every_change() {
    let folder = TempDir::new().unwrap();
    let broker = Broker::install(folder.path());
    let _running = outages_lose_nothing(&broker);

    let tls =
        format!("[oslo_messaging_rabbit]\nssl = true\nssl_ca_file = {}/broker.pem", folder.path().display());
    let quorum = "[oslo_messaging_rabbit]\nrabbit_quorum_queue = true\nrabbit_quorum_delivery_limit = 3";
    for (name, port, driver, ours, theirs) in [
        ("tls", &broker.tls_port, "messagingv2", &*tls, ""),
        ("quorum", &broker.port, "messaging", quorum, quorum),
    ] {
        let site = Site::new(name);
        let mut server = site.serve(&[port], driver, ours);
        let wanted = site.create_networks("n", 2);
        let mut listener = site.listen(&broker, "", theirs);
        wait_for(|| told(&mut listener), wanted);
        assert!(!server.log().contains("differs"));
    }
    a_listeners_own_declarations_stand(&broker);
}

/// Leaves the broker running.
fn outages_lose_nothing(broker: &Broker) -> Daemon {
    let (site, dead) = (Site::new("outages"), FreePort::take());
    let serve = || site.serve(&[&dead, &broker.port], "messagingv2", DURABLE);
    let mut server = serve();
    let mut wanted = site.create_networks("before", 3);
    wait_until("the server complains", || server.log().contains("notifications wait in the outbox"));
    drop(server);

    let (mut server, running) = (serve(), broker.start());
    wait_until("the outbox is empty", || server.log().contains("that waited are delivered"));
    wanted.extend(site.create_networks("during", 20));
    running.freeze();
    wanted.extend(site.create_networks("frozen", 100));
    drop(running);
    wanted.extend(site.create_networks("dead", 3));

    let running = broker.start();
    for topic in ["", "_designate"] {
        let mut listener = site.listen(broker, topic, DURABLE);
        wait_for(|| told(&mut listener), wanted.clone());
    }
    assert!(!server.log().contains("hidden"));
    running
}

fn a_listeners_own_declarations_stand(broker: &Broker) {
    let site = Site::new("unlike");
    let mut listener = site.listen(broker, "", DURABLE);
    let mut server = site.serve(&[&broker.port], "messagingv2", "");
    let network = site.api.create("network", json!({"name": "🦀"}));
    wait_for(|| heard(&mut listener).len(), 2);
    let end = &heard(&mut listener)[1];
    assert_eq!(
        [&end["publisher_id"], &end["context"]["project_id"], &end["payload"]["network"]["id"]],
        ["network.control1", "p", network.id()]
    );
    assert_eq!(end["payload"]["network"]["name"], "🦀");
    assert!(server.log().contains("differs from what the broker has"));
}

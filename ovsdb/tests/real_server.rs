//! Runs against a private `ovsdb-server`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::Duration;

use deuteron_ovsdb::{
    Client, Database, Endpoint, Error, Limits, Mutation, NewRow, Operation, Outcome, Replica, Row, Uuid,
    database, table,
};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

const TIMEOUT: Duration = Duration::from_secs(60);

const SCHEMA: &str = r#"{"name": "Shop", "version": "1.0.0", "tables": {
    "Item": {"indexes": [["name"]], "columns": {
        "name": {"type": "string"},
        "stock": {"type": "integer"},
        "type": {"type": {"key": "string", "min": 0, "max": 1}},
        "parts": {"type": {"key": "uuid", "min": 0, "max": "unlimited"}},
        "labels": {"type": {"key": "string", "value": "string", "min": 0, "max": "unlimited"}}}},
    "Manager": {"columns": {"target": {"type": "string"},
        "inactivity_probe": {"type": {"key": "integer", "min": 0, "max": 1}}}},
    "Root": {"columns": {"managers": {"type": {
        "key": {"type": "uuid", "refTable": "Manager"}, "min": 0, "max": "unlimited"}}}}}}"#;

table!(Item = "Item" {
    name: String,
    stock: i64,
    r#type: Option<String>,
    parts: BTreeSet<Uuid>,
    labels: BTreeMap<String, String>,
});
table!(Manager = "Manager" { target: String });
table!(Root = "Root" { managers: BTreeSet<Uuid> });
database!(Shop = "Shop" { items: Item });

struct Server {
    folder: TempDir,
    process: Child,
}

impl Server {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("schema"), SCHEMA).unwrap();
        let created =
            Command::new("ovsdb-tool").args(["create", "./db", "./schema"]).current_dir(&folder).status();
        assert!(created.expect("ovsdb-tool, from the package openvswitch-common").success());
        Self { process: Self::spawn(&folder), folder }
    }

    fn spawn(folder: &TempDir) -> Child {
        Command::new("ovsdb-server")
            .args([
                "./db",
                "--remote=punix:socket",
                "--remote=ptcp:0:127.0.0.1",
                "--remote=db:Shop,Root,managers",
            ])
            .arg("-vjsonrpc:console:dbg")
            .env("OVS_RUNDIR", folder.path())
            .current_dir(folder)
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .expect("ovsdb-server, from the package openvswitch-switch")
    }

    fn stop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    fn socket(&self, name: &str) -> Endpoint {
        Endpoint::Unix(self.folder.path().join(name))
    }

    async fn client(&self, socket: &str, limits: Limits) -> Client {
        eventually(async || Client::connect(&self.socket(socket), limits).await.ok()).await
    }

    async fn replica(&self) -> Replica<Shop> {
        let mut replica = Replica::new(self.socket("socket"), Limits::default());
        until(&mut replica, |tables| tables.is_some()).await;
        replica
    }

    async fn logged<T>(&self, find: impl Fn(&str) -> Option<T>) -> T {
        eventually(async || find(&fs::read_to_string(self.folder.path().join("log")).ok()?)).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn eventually<T>(attempt: impl AsyncFn() -> Option<T>) -> T {
    let poll = async {
        loop {
            match attempt().await {
                Some(value) => return value,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(TIMEOUT, poll).await.unwrap()
}

async fn until(replica: &mut Replica<Shop>, holds: impl Fn(Option<&Shop>) -> bool) {
    while !holds(replica.tables()) {
        timeout(TIMEOUT, replica.changed()).await.unwrap();
    }
}

fn named(name: &str) -> Row {
    Row::new().with("name", name)
}

fn insert(number: usize) -> Operation {
    Operation::insert::<Item>(NewRow(number), named(&number.to_string()))
}

#[tokio::test]
async fn values_come_back_as_written_over_tcp() {
    let server = Server::start();
    let port =
        server.logged(|log| log.split_once("listening on port ")?.1.split_once('\n')?.0.parse().ok()).await;
    let client =
        Client::connect(&Endpoint::Tcp { host: "127.0.0.1".into(), port }, Limits::default()).await.unwrap();
    let name = "}{ \"quoted\" \\ é".repeat(10_000);
    let row = named(&name).with("parts", BTreeSet::from([NewRow(0)]));
    let operations = [
        insert(0),
        Operation::insert::<Item>(NewRow(1), row),
        Operation::mutate::<Item>(Row::new(), &[Mutation::add("stock", 7)]),
        Operation::select::<Item>(named(&name)),
        Operation::comment("done"),
    ];
    let outcomes = client.transact(Shop::NAME, &operations).await.unwrap();
    let [
        Outcome::Inserted(part),
        Outcome::Inserted(_),
        Outcome::Matched(2),
        Outcome::Selected(rows),
        Outcome::Done,
    ] = &outcomes[..]
    else {
        panic!("{outcomes:?}");
    };
    assert_eq!(rows[0].get("name").unwrap(), Some(name));
    assert_eq!(rows[0].get("stock").unwrap(), Some(7_i64));
    assert_eq!(rows[0].get("parts").unwrap(), Some(BTreeSet::from([*part])));
    assert!(rows[0].get::<bool>("stock").is_err());
}

#[tokio::test]
async fn failures_name_their_cause_and_spare_the_connection() {
    let server = Server::start();
    let client = server.client("socket", Limits::default()).await;
    let error = client.transact("Absent", &[]).await.unwrap_err();
    assert!(matches!(&error, Error::Refused(reason) if reason.contains("unknown database")), "{error}");

    let wrong = Operation::update::<Item>(Row::new(), Row::new().with("absent", true));
    let error = client.transact(Shop::NAME, &[insert(0), wrong, insert(1)]).await.unwrap_err();
    assert!(matches!(&error, Error::Transaction { operation: Some(1), .. }), "{error}");

    let twin = Operation::insert::<Item>(NewRow(1), named("0"));
    let error = client.transact(Shop::NAME, &[insert(0), twin]).await.unwrap_err();
    assert!(matches!(&error, Error::Transaction { operation: None, .. }), "{error}");

    let outcomes = client.transact(Shop::NAME, &[Operation::select::<Item>(Row::new())]).await.unwrap();
    assert_eq!(outcomes, [Outcome::Selected(vec![])]);
}

#[tokio::test]
async fn after_each_change_a_replica_equals_a_fresh_one() {
    let server = Server::start();
    let mut replica = server.replica().await;
    let set = |numbers: &[u128]| BTreeSet::from_iter(numbers.iter().map(|&number| Uuid::from_u128(number)));
    let update = |row| Operation::update::<Item>(Row::new(), row);
    for operation in [
        insert(0),
        update(Row::new().with("type", "a").with("parts", set(&[1])).with("stock", 3)),
        update(Row::new().with("type", "b").with("parts", set(&[1, 2, 3]))),
        update(Row::new().with("labels", BTreeMap::from([("a", "1"), ("b", "2"), ("c", "3")]))),
        update(Row::new().with("labels", BTreeMap::from([("a", "1"), ("b", "4"), ("d", "5")]))),
        update(Row::new().with("type", None::<&str>).with("parts", set(&[3, 4])).with("stock", 0)),
        Operation::mutate::<Item>(
            Row::new(),
            &[Mutation::delete("labels", "a"), Mutation::insert("parts", set(&[5]))],
        ),
        Operation::delete::<Item>(named("0")),
    ] {
        let before = replica.tables().cloned();
        replica.transact(&[operation]).await.unwrap();
        assert_ne!(replica.tables(), before.as_ref());
        assert_eq!(replica.tables(), server.replica().await.tables());
    }
}

#[tokio::test]
async fn a_slow_reader_loses_no_update() {
    let server = Server::start();
    let mut replica = server.replica().await;
    let client = server.client("socket", Limits::default()).await;
    for number in 0..1500 {
        client.transact(Shop::NAME, &[insert(number)]).await.unwrap();
    }
    replica.transact(&[insert(1500)]).await.unwrap();
    assert_eq!(replica.tables().unwrap().items.len(), 1501);
}

#[tokio::test]
async fn a_replica_is_whole_or_absent_across_a_restart() {
    let mut server = Server::start();
    let mut replica = server.replica().await;
    replica.transact(&Vec::from_iter((0..2000).map(insert))).await.unwrap();
    server.stop();
    until(&mut replica, |tables| tables.is_none()).await;
    assert!(matches!(replica.transact(&[insert(2000)]).await, Err(Error::Disconnected(_))));

    server.process = Server::spawn(&server.folder);
    let client = server.client("socket", Limits::default()).await;
    client.transact(Shop::NAME, &[Operation::delete::<Item>(named("7"))]).await.unwrap();
    until(&mut replica, |tables| tables.is_some()).await;
    assert_eq!(replica.tables().unwrap().items.len(), 1999);
}

#[tokio::test]
async fn the_servers_echoes_are_answered() {
    let server = Server::start();
    let manager = Row::new().with("target", "punix:probing").with("inactivity_probe", 1000);
    let listen = [
        Operation::insert::<Manager>(NewRow(0), manager),
        Operation::insert::<Root>(NewRow(1), Row::new().with("managers", NewRow(0))),
    ];
    server.client("socket", Limits::default()).await.transact(Shop::NAME, &listen).await.unwrap();
    let client = server.client("probing", Limits { probe_interval: TIMEOUT, ..Limits::default() }).await;
    // The server sends a second echo only if the first was answered.
    server.logged(|log| log.matches("send request, method=\"echo\"").nth(1).map(drop)).await;
    client.transact(Shop::NAME, &[insert(0)]).await.unwrap();
}

#[tokio::test]
async fn our_echoes_tell_an_idle_server_from_a_dead_one() {
    let server = Server::start();
    let eager = Limits { probe_interval: Duration::from_millis(10), ..Limits::default() };
    let client = server.client("socket", eager).await;
    server.logged(|log| log.matches("received request, method=\"echo\"").nth(2).map(drop)).await;
    client.transact(Shop::NAME, &[insert(0)]).await.unwrap();

    let _mute = tokio::net::UnixListener::bind(server.folder.path().join("mute")).unwrap();
    let client = server.client("mute", Limits { request_timeout: Duration::from_millis(50), ..eager }).await;
    let error = timeout(TIMEOUT, client.closed()).await.unwrap();
    assert!(error.to_string().contains("did not answer an echo"), "{error}");
}

#[tokio::test]
async fn an_oversized_reply_ends_the_connection() {
    let server = Server::start();
    let client = server.client("socket", Limits { max_message_bytes: 1000, ..Limits::default() }).await;
    let error = client.transact(Shop::NAME, &Vec::from_iter((0..100).map(insert))).await.unwrap_err();
    assert!(error.to_string().contains("larger than 1000 bytes"), "{error}");
}

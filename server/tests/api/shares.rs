//! One project's reads and bodies take its own share of the server, and no more.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use deuteron_server::resource::{Condition, Names, Registry};
use deuteron_topology::{Id, Meta, Network, Port, Record, standard_record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::harness::*;

const EXPECT: &str = "expect: 100-continue\r\ncontent-length:";

async fn with_plugin(plugin: impl FnOnce(&mut Registry)) -> Cloud {
    Cloud::start_in(TempDir::new().unwrap(), |_| {}, plugin).await
}

/// Each is over 12 KiB.
async fn create_large(client: &Client, plural: &str, count: usize) -> Vec<Value> {
    let tags = Vec::from_iter((0..50).map(|tag| format!("{tag:t<3}-{:t<250}", "")));
    let items = (0..count).map(|number| json!({"name": format!("{:03}", number % 40), "tags": tags}));
    let made = client.send("POST", plural, json!({plural: Vec::from_iter(items)})).await.expect(201);
    made[plural].as_array().unwrap().clone()
}

/// Sends a head as a member of the project `busy`, from a socket with little room for the answer.
async fn ask(cloud: &Cloud, request: &str, header: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let mut stream = socket.connect(cloud.url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
    let head = format!("{request} HTTP/1.1\r\nhost: localhost\r\nx-project-id: busy\r\n{header}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> u16 {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

/// Leaves requests unfinished until one is refused.
async fn stall(cloud: &Cloud, request: &str, header: &str) -> Vec<TcpStream> {
    let mut stalled = Vec::new();
    loop {
        let mut stream = ask(cloud, request, header).await;
        match status(&mut stream).await {
            503 => return stalled,
            100 | 200 if stalled.len() < 300 => stalled.push(stream),
            other => panic!("{other} after {} requests", stalled.len()),
        }
    }
}

#[tokio::test]
async fn a_list_in_parts_is_whole_in_any_order() {
    let cloud = Cloud::start().await;
    let member = cloud.member_of("busy");
    let mut made = create_large(&member, "networks", 60).await;
    assert_eq!(member.get("networks").await.headers["transfer-encoding"], "chunked");
    let ids = |records: &[Value]| Vec::from_iter(records.iter().map(|it| id(it).to_owned()));
    made.sort_by_key(|it| id(it).to_owned());
    assert_eq!(ids(&member.list("network", "").await), ids(&made));
    assert_eq!(
        ids(&member.list("network", &format!("limit=30&marker={}", id(&made[9]))).await),
        ids(&made[10..40])
    );

    made.sort_by_key(|it| std::cmp::Reverse(it["name"].to_string()));
    let sorted = "sort_key=name&sort_dir=desc";
    assert_eq!(ids(&member.list("network", sorted).await), ids(&made));
    let page = format!("networks?{sorted}&limit=30&page_reverse=true&marker={}", id(&made[50]));
    let page = member.get(&page).await.expect(200);
    assert_eq!(ids(page["networks"].as_array().unwrap()), ids(&made[20..50]));
    assert!(page["networks_links"][0]["href"].as_str().unwrap().ends_with(id(&made[49])));
}

#[tokio::test]
async fn slow_readers_fill_their_own_projects_share() {
    let cloud = Cloud::start().await;
    let (busy, quiet) = (cloud.member_of("busy"), cloud.member_of("quiet"));
    let network = create_large(&busy, "networks", 100).await.remove(0);
    create_large(&quiet, "networks", 30).await;
    let stalled = stall(&cloud, "GET /v2.0/networks", "x: y").await;
    assert!((150..200).contains(&stalled.len()), "{}", stalled.len());
    assert_eq!(quiet.list("network", "").await.len(), 30);
    busy.show("network", &network).await;
    drop(stalled);
    eventually(async || busy.get("networks").await.status == 200).await;
}

#[tokio::test]
async fn a_write_whose_answer_finds_no_room_stores_nothing() {
    let cloud = Cloud::start().await;
    let busy = cloud.member_of("busy");
    let network = busy.network().await;
    let mut stalled = Vec::new();
    for length in [4 << 20, 256 << 10, 33 << 10] {
        stalled.push(stall(&cloud, "POST /v2.0/networks", &format!("{EXPECT} {length}")).await);
    }
    assert_eq!(stalled[0].len(), 14);
    create_large(&cloud.member_of("quiet"), "networks", 100).await;
    busy.port(&network, json!({})).await;
    // As a request it is just small enough to pass.
    let bulk = json!({"ports": vec![on(&network, json!({})); 16]});
    let refused = cloud.unchanged_by(busy.send("POST", "ports", &bulk)).await;
    refused.refused(503, "ServiceUnavailable");
    drop(stalled);
    eventually(async || busy.send("POST", "ports", &bulk).await.status == 201).await;
}

#[tokio::test]
async fn a_project_holds_a_part_of_the_connections() {
    let cloud = Cloud::configured(|config| config.http.limits.connections = 90).await;
    let stalled = stall(&cloud, "POST /v2.0/networks", &format!("{EXPECT} 9")).await;
    assert_eq!(stalled.len(), 10);
    cloud.member_of("quiet").network().await;
    cloud.with_header("x-project-id", "busy").with_header("x-roles", "admin").network().await;
}

#[tokio::test]
async fn a_body_that_would_parse_into_too_much_is_refused() {
    let cloud = Cloud::start().await;
    let member = cloud.member_of("busy");
    for items in ["{},".repeat(100_000), "0,".repeat(500_000)] {
        member.send("POST", "networks", format!(r#"{{"a":"\"","b":[{items}0]}}"#)).await.expect(413);
    }
    member.post("network", json!({"name": "{,".repeat(500_000)})).await.expect(400);
}

#[tokio::test]
async fn a_search_ends_when_its_client_leaves() {
    static EXAMINED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let cloud = with_plugin(|registry| {
        registry.extend::<Network>().filter("costly", |values| {
            let counter = &EXAMINED[values[0].parse::<usize>().unwrap()];
            Ok(Condition::new(|_, _| {
                counter.fetch_add(1, Relaxed);
                std::thread::sleep(Duration::from_millis(5));
                false
            }))
        });
    })
    .await;
    let busy = cloud.member_of("busy");
    busy.send("POST", "networks", json!({"networks": vec![json!({}); 200]})).await.expect(201);
    let abandoned = ask(&cloud, "GET /v2.0/networks?costly=0", "x: y").await;
    eventually(async || EXAMINED[0].load(Relaxed) > 0).await;
    drop(abandoned);
    busy.list("network", "costly=1").await;
    let examined = EXAMINED.each_ref().map(|counter| counter.load(Relaxed));
    assert!(examined[0] < 150 && examined[1] == 200, "{examined:?}");
}

#[tokio::test]
async fn a_members_list_does_not_read_the_others_records() {
    static STRANGERS: AtomicUsize = AtomicUsize::new(0);
    let cloud = with_plugin(|registry| {
        let count = |_: &Port, _: &_, _: &str| STRANGERS.fetch_add(1, Relaxed) == usize::MAX;
        registry.extend::<Port>().shared_with(count, |_, _| Vec::new());
    })
    .await;
    let (member, shared) = (cloud.member_of("own"), cloud.create("network", json!({"shared": true})).await);
    let ports = json!({"ports": vec![on(&shared, json!({})); 100]});
    cloud.member_of("other").send("POST", "ports", ports).await.expect(201);
    member.port(&shared, json!({})).await;
    STRANGERS.store(0, Relaxed);
    for (query, count) in [("", 1), (&format!("network_id={}", id(&shared)), 1), ("project_id=other", 0)] {
        assert_eq!((member.list("port", query).await.len(), STRANGERS.load(Relaxed)), (count, 0), "{query}");
    }
}

/// Each copy of a probe in memory holds this.
static COPIES: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Probe {
    id: Id<Probe>,
    meta: Meta,
    #[serde(skip)]
    copy: Arc<()>,
}

impl Record for Probe {
    standard_record!(200, "probe");
}

#[tokio::test]
async fn a_slow_reader_lets_go_of_its_snapshot_and_still_gets_its_list() {
    let cloud = with_plugin(|registry| {
        registry
            .declare(Names { path: "probes", singular: "probe", plural: "probes", not_found: "NotFound" })
            .with_defaults(|_, meta| Ok(Probe { id: Id::random(), meta, copy: COPIES.clone() }))
            .with_name()
            .with_standard_attributes();
    })
    .await;
    let busy = cloud.member_of("busy");
    let mut probes = create_large(&busy, "probes", 150).await;
    probes.sort_by_key(|it| (it["name"].to_string(), id(it).to_owned()));
    let mut slow = ask(&cloud, "GET /v2.0/probes?sort_key=name&sort_dir=asc", "connection: close").await;
    assert_eq!(status(&mut slow).await, 200);
    busy.delete("probe", &probes[149]).await.expect(204);
    eventually(async || Arc::strong_count(&COPIES) == 1 + 149).await;

    let mut answer = String::new();
    slow.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("]}\r\n0\r\n\r\n"));
    assert_eq!(
        Vec::from_iter(probes.iter().filter(|it| !answer.contains(id(it))).map(id)),
        [id(&probes[149])]
    );
}

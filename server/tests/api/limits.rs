//! Clients that are too many, too slow or too large are refused, and the others are served.

use std::time::Duration;

use deuteron_server::HttpLimits;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use crate::harness::*;

/// Below the default patience, so that a test fails if its own is not in force.
const SOON: Duration = Duration::from_secs(25);
const ASK: &str = "GET /v2.0/networks HTTP/1.1\r\nhost: localhost\r\n\r\n";

async fn limited(limit: impl FnOnce(&mut HttpLimits)) -> Cloud {
    Cloud::configured(|config| limit(&mut config.http.limits)).await
}

/// From 127.0.0.`from`.
async fn send(cloud: &Cloud, from: u8, text: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, from], 0).into()).unwrap();
    let mut stream = socket.connect(cloud.url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// What arrives next, which is nothing if the server has hung up.
async fn hear(stream: &mut TcpStream) -> String {
    let mut bytes = [0; 4096];
    let length = timeout(SOON, stream.read(&mut bytes)).await.expect("the server is silent").unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into()
}

async fn answered(stream: &mut TcpStream, status: u16) -> String {
    let answer = hear(stream).await;
    assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    answer
}

async fn until_served(cloud: &Cloud) {
    let served = async {
        while !hear(&mut send(cloud, 1, ASK).await).await.starts_with("HTTP/1.1 200") {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(SOON, served).await.expect("no connection became free");
}

fn post_head(length: usize) -> String {
    format!("POST /v2.0/networks HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n")
}

/// Its request waits for a body.
async fn busy(cloud: &Cloud, from: u8) -> TcpStream {
    let mut stream = send(cloud, from, &(post_head(9) + "expect: 100-continue\r\n\r\n")).await;
    answered(&mut stream, 100).await;
    stream
}

#[tokio::test]
async fn the_connection_that_has_been_idle_longest_makes_room() {
    let cloud = limited(|limits| limits.connections = 4).await;
    let mut working = busy(&cloud, 1).await;
    let mut halting = send(&cloud, 1, "GET / HT").await;
    let mut kept = Vec::new();
    for _ in 0..4 {
        kept.push(send(&cloud, 1, ASK).await);
        answered(kept.last_mut().unwrap(), 200).await;
    }
    assert_eq!([hear(&mut halting).await, hear(&mut kept[0]).await], ["", ""]);
    kept[3].write_all(ASK.as_bytes()).await.unwrap();
    answered(&mut kept[3], 200).await;
    working.write_all(b"123456789").await.unwrap();
    answered(&mut working, 400).await;
}

#[tokio::test]
async fn few_idle_connections_may_keep_a_large_buffer() {
    let cloud = Cloud::start().await;
    let large =
        format!("GET /healthcheck HTTP/1.1\r\nhost: localhost\r\nx: {}\r\n\r\n", "x".repeat(40 << 10));
    let mut kept = Vec::new();
    for request in [ASK].into_iter().chain([&*large; 257]) {
        kept.push(send(&cloud, 1, request).await);
        answered(kept.last_mut().unwrap(), 200).await;
    }
    assert_eq!(hear(&mut kept[1]).await, "");
    for open in [0, 2] {
        kept[open].write_all(ASK.as_bytes()).await.unwrap();
        answered(&mut kept[open], 200).await;
    }
}

#[tokio::test]
async fn connections_are_counted_in_all_and_for_each_address() {
    let cloud = limited(|limits| (limits.connections, limits.connections_per_address) = (2, 1)).await;
    let first = busy(&cloud, 1).await;
    let refusal = answered(&mut send(&cloud, 1, ASK).await, 503).await;
    assert!(refusal.contains("retry-after") && refusal.contains("127.0.0.1 has 1 "), "{refusal}");
    let _second = busy(&cloud, 2).await;
    assert!(answered(&mut send(&cloud, 3, ASK).await, 503).await.contains("The server has 2 "));
    assert_eq!(hear(&mut send(&cloud, 3, "").await).await, "");
    drop(first);
    until_served(&cloud).await;
}

#[tokio::test]
async fn slow_heads_and_bodies_are_cut_off_but_idle_connections_are_kept() {
    let cloud = limited(|limits| limits.timeout = Duration::from_secs(2)).await;
    let (mut idle, mut halting) = (send(&cloud, 1, ASK).await, send(&cloud, 1, ASK).await);
    answered(&mut idle, 200).await;
    answered(&mut halting, 200).await;
    halting.write_all(b"GET / HTTP/1.1\r\nx: ").await.unwrap();
    let mut silent = send(&cloud, 1, "").await;
    let mut bodiless = send(&cloud, 1, &(post_head(9) + "\r\n{")).await;
    let trickle = async {
        while halting.write_all(b"x").await.is_ok() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(SOON, trickle).await.expect("a head may trickle for ever");
    assert_eq!(hear(&mut silent).await, "");
    answered(&mut bodiless, 408).await;
    idle.write_all(ASK.as_bytes()).await.unwrap();
    answered(&mut idle, 200).await;
}

#[tokio::test]
async fn a_client_that_reads_nothing_loses_its_connection() {
    let cloud =
        limited(|limits| (limits.connections_per_address, limits.timeout) = (1, Duration::from_secs(2)))
            .await;
    let mut deaf = send(&cloud, 1, &ASK.replace("networks", "openapi.json").repeat(500)).await;
    answered(&mut deaf, 200).await;
    until_served(&cloud).await;
}

#[tokio::test]
async fn large_bodies_take_turns_and_small_ones_pass() {
    let cloud = Cloud::start().await;
    let (large, mut stalled) = (post_head(1 << 20) + "expect: 100-continue\r\n\r\n", Vec::new());
    for _ in 0..128 {
        stalled.push(send(&cloud, 1, &large).await);
        answered(stalled.last_mut().unwrap(), 100).await;
    }
    answered(&mut send(&cloud, 1, &large).await, 503).await;
    cloud.network().await;
}

#[tokio::test]
async fn heads_nesting_and_bulk_requests_have_an_end() {
    let cloud = Cloud::start().await;
    let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(128 << 10));
    answered(&mut send(&cloud, 1, &head[..128 << 10]).await, 431).await;
    let nested = format!(r#"{{"network":{{"name":{}{}}}}}"#, "[".repeat(200), "]".repeat(200));
    let bulk = json!({"networks": vec![json!({}); 10_001]}).to_string();
    for (body, cause) in [(nested, "recursion limit"), (bulk, "10000")] {
        let answer = cloud.send("POST", "networks", body).await;
        assert!(answer.status == 400 && answer.body.to_string().contains(cause), "{answer:?}");
    }
}

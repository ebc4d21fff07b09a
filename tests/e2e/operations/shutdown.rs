//! SIGTERM loses no request, no change and no packet.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;
use std::thread;

use deuteron_tests::{Api, Daemon, FreePort, Lab, TIMEOUT, Value, deuteron, json, run, wait_until};
use tempfile::TempDir;

use super::with_frozen_switch;

#[test]
fn the_packaged_server_tells_systemd_and_finishes_a_request_in_progress() {
    let (folder, port) = (TempDir::new().unwrap(), FreePort::take());
    let systemd = UnixDatagram::bind(folder.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let hear = || {
        let mut text = [0; 64];
        let length = systemd.recv(&mut text).unwrap();
        String::from_utf8_lossy(&text[..length]).into_owned()
    };
    std::fs::write(folder.path().join("conf"), include_str!("../../../packaging/etc/server.conf")).unwrap();
    let mut serve = deuteron();
    serve.env_clear().env("NOTIFY_SOCKET", folder.path().join("notify")).current_dir(&folder);
    serve.args([
        "serve",
        "--config-file=conf",
        "--state-dir=.",
        "--openflow-listen=127.0.0.1:0",
        "--log-format=json",
    ]);
    serve.arg(format!("--listen=127.0.0.1:{}", port.number));
    let (log, api) = (folder.path().join("log"), Api::new(format!("http://127.0.0.1:{}", port.number)));

    let mut server = Daemon::start(&mut serve, log.clone());
    assert_eq!(hear(), "READY=1\n");
    assert_eq!(api.get("/healthz"), json!({"controller": true, "writer": true}));
    let taken = run(serve.stderr(Stdio::piped()));
    let complaint: Value = taken.stderr.parse().unwrap();
    assert!(taken.code == Some(2) && complaint["message"].as_str().unwrap().contains("cannot listen"));

    let (body, mut stream) =
        (r#"{"network": {"name": "late"}}"#, TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).unwrap());
    let head = "POST /v2.0/networks HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length:";
    write!(stream, "{head} {}\r\n\r\n", body.len()).unwrap();
    let mut answer = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
    assert_eq!(answer.next().unwrap(), "HTTP/1.1 100 Continue");
    server.terminate();
    assert_eq!(hear(), "STOPPING=1\n");
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(answer.nth(1).unwrap(), "HTTP/1.1 201 Created");
    assert_eq!(server.wait_to_end(), Some(0));
    for line in std::fs::read_to_string(&log).unwrap().lines() {
        assert_eq!(line.parse::<Value>().unwrap()["level"], "INFO", "{line}");
    }

    let _server = Daemon::start(&mut serve, log);
    assert_eq!(hear(), "READY=1\n");
    assert_eq!(api.list("network")[0]["name"], "late");
}

#[test]
fn the_last_changes_reach_a_slow_switch_and_guests_notice_nothing() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    lab.settle();
    thread::scope(|scope| {
        with_frozen_switch(&lab, || {
            // The second cannot even be sent until the switch has confirmed the first.
            for port in [4001, 4002] {
                let rule = json!({"protocol": "tcp", "port_range_min": port, "port_range_max": port});
                lab.api.rule(lab.api.open_group(), rule);
            }
            scope.spawn(|| lab.control("stop server1"));
            wait_until("the server is stopping", || lab.log("server1/server.log").contains("stopping"));
        });
    });
    assert!(lab.log("server1/server.log").contains("stopped; the switches keep forwarding"));
    let flows = lab.all_flows();
    assert!(flows["node1"]["br-int"].iter().any(|flow| flow.contains("=4002")), "{flows:#?}");

    lab.control("stop node1/agent");
    assert!(lab.log("node1/agent.log").ends_with("the bridges, ports and flows stay in place\n"));
    a.ping(b.ip());
    assert_eq!(lab.all_flows(), flows);
}

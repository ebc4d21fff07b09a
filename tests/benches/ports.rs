//! How fast ports are created and become ACTIVE. Fails when a figure misses its target.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use deuteron_tests::{Api, Lab, Record, TIMEOUT, Value, json};

const PRESENT: usize = 2_000;
const CREATED: usize = 4_000;
const CLIENTS: usize = 16;
const PLUGGED: usize = 101;
const TARGET_RATE: f64 = 1_000.0;
const TARGET_MEDIAN: Duration = Duration::from_millis(20);

fn main() -> ExitCode {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/16");
    // With a guest there, each new port must also be confirmed by the other node.
    lab.guest("peer", "node2", &network);
    println!("{} datapath, SQLite in {}", lab.parts.datapath(), lab.dir().display());
    println!("Creating {PRESENT} ports, bound to a node but not plugged");
    create_ports(
        &lab.api,
        &network,
        PRESENT,
        &json!({"binding:host_id": "node2", "device_owner": "compute:nova"}),
    );
    lab.settle();

    println!("Plugging {PLUGGED} interfaces, one at a time");
    let (ofports, actives): (Vec<_>, Vec<_>) = (0..PLUGGED).map(|n| plug(&lab, &network, n)).unzip();
    let median = report("OVSDB transaction to ACTIVE", actives);
    report("  of which Open vSwitch, to give an ofport", ofports);

    println!("Creating {CREATED} ports, one a request, from {CLIENTS} clients");
    let start = Instant::now();
    let latencies = create_ports(&lab.api, &network, CREATED, &json!({}));
    let rate = CREATED as f64 / start.elapsed().as_secs_f64();
    report("Create a port", latencies);
    lab.control("kill server1");
    lab.control("start server1");
    // Besides these, there are the DHCP port and one guest's.
    assert_eq!(
        lab.api.list("port").len(),
        2 + PRESENT + PLUGGED + CREATED,
        "ports were lost with the server"
    );

    let verdict = |met| if met { "met" } else { "MISSED" };
    let (fast, prompt) = (rate >= TARGET_RATE, median < TARGET_MEDIAN);
    println!("\n{rate:.0} durable port creations a second (target {TARGET_RATE}: {})", verdict(fast));
    println!("{median:.1?} median to ACTIVE (target {TARGET_MEDIAN:?}: {})", verdict(prompt));
    if fast && prompt { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints percentiles, and returns the median.
fn report(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let [median, p90, most] = [50, 90, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    println!("{what}: median {median:.1?}, 90th percentile {p90:.1?}, most {most:.1?}");
    median
}

/// Returns how long each request took.
fn create_ports(api: &Api, network: &Record, count: usize, fields: &Value) -> Vec<Duration> {
    let create = |_| {
        let start = Instant::now();
        api.port(network, fields.clone());
        start.elapsed()
    };
    std::thread::scope(|scope| {
        let client = |_| scope.spawn(|| (0..count / CLIENTS).map(create).collect::<Vec<_>>());
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

/// Plugs a new port into node1. Returns the times until it has an ofport, and until it is ACTIVE.
fn plug(lab: &Lab, network: &Record, number: usize) -> (Duration, Duration) {
    let port = lab.api.port(network, json!({"binding:host_id": "node1", "device_owner": "compute:nova"}));
    let name = format!("vif{number}");
    lab.exec(
        "node1",
        &format!("ip link add {name} up type veth peer name {name}-far; ip link set {name}-far up"),
    );
    lab.settle();
    let ovsdb = UnixStream::connect(lab.parts.ovsdb_socket(lab.parts.node("node1").unwrap())).unwrap();
    let ids = json!(["map", [["iface-id", port.id()], ["attached-mac", port["mac_address"]]]]);
    let insert = [
        json!({"op": "insert", "table": "Interface", "uuid-name": "i", "row": {"name": name, "external_ids": ids}}),
        json!({"op": "insert", "table": "Port", "uuid-name": "p", "row": {"name": name, "interfaces": ["named-uuid", "i"]}}),
        json!({"op": "mutate", "table": "Bridge", "where": [["name", "==", "br-int"]],
               "mutations": [["ports", "insert", ["named-uuid", "p"]]]}),
    ];
    let await_ofport = [json!({"op": "wait", "table": "Interface", "where": [["name", "==", name]],
        "columns": ["ofport"], "until": "!=", "rows": [{"ofport": ["set", []]}], "timeout": 60_000})];

    let start = Instant::now();
    transact(&ovsdb, &insert);
    transact(&ovsdb, &await_ofport);
    let ofport = start.elapsed();
    while lab.api.show(&port)["status"] != "ACTIVE" {
        assert!(start.elapsed() < TIMEOUT, "{name} did not become ACTIVE");
        std::thread::sleep(Duration::from_micros(500));
    }
    (ofport, start.elapsed())
}

/// By hand, because starting `ovs-vsctl` takes about as long as what is measured.
fn transact(mut ovsdb: &UnixStream, operations: &[Value]) {
    let params = [&[json!("Open_vSwitch")], operations].concat();
    ovsdb.write_all(json!({"method": "transact", "params": params, "id": 0}).to_string().as_bytes()).unwrap();
    let mut replies =
        serde_json::Deserializer::from_reader(std::io::BufReader::new(ovsdb)).into_iter::<Value>();
    let reply = replies.next().unwrap().unwrap();
    assert!(reply["result"].as_array().unwrap().iter().all(|result| result["error"].is_null()), "{reply}");
}

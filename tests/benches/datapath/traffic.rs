//! TCP along a path.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use deuteron_tests::{Daemon, Lab, TIMEOUT, Value, run, wait_until};

use crate::cloud::Path;

/// Opens `connections` one after another. Each sends a byte there and back `exchanges` times.
pub fn converse(path: &Path, connections: usize, exchanges: usize) {
    let listener = path.server.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, path.port))).unwrap();
    path.client.enter(|| {
        for _ in 0..connections {
            let client = TcpStream::connect_timeout(&(path.address, path.port).into(), TIMEOUT);
            let client = client.unwrap_or_else(|error| panic!("{}: {error}", path.name));
            let server = listener.accept().unwrap().0;
            for (mut from, mut to) in [(&client, &server), (&server, &client)].repeat(exchanges) {
                to.set_read_timeout(Some(TIMEOUT)).unwrap();
                from.write_all(b"x").and_then(|()| to.read_exact(&mut [0])).unwrap();
            }
        }
    });
}

/// In Mbit/s, as the receiver counts one second of iperf3.
pub fn throughput(lab: &Lab, path: &Path) -> f64 {
    let iperf = |host: &str| {
        let mut command = lab.parts.namespace(host).command_sharing_mounts("iperf3");
        command.args(["--port", &path.port.to_string()]);
        command
    };
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut server =
        Daemon::start(iperf(&path.server.name).args(["--server", "--forceflush"]), log.path().into());
    wait_until("iperf3 listens", || server.log().contains("listening"));
    let client =
        ["--client", &path.address.to_string(), "--time", "1", "--json", "--connect-timeout", "10000"];
    let report: Value = serde_json::from_str(&run(iperf(&path.client.name).args(client)).succeeds()).unwrap();
    let rate = report["end"]["sum_received"]["bits_per_second"].as_f64().filter(|&rate| rate > 0.0);
    rate.unwrap_or_else(|| panic!("{}: nothing arrived: {}", path.name, report["error"])) / 1e6
}

//! Garbage on the OpenFlow port closes that connection alone.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use deuteron_tests::{Lab, TIMEOUT};

const HELLO: [u8; 8] = [4, 0, 0, 8, 0, 0, 0, 1];

#[test]
fn garbage_closes_its_own_connection_alone() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let a = lab.guest("a", "node1", &network);
    let connections = || lab.log("node1/ovs-vswitchd.log").matches(": connected").count();
    let before = connections();

    let noise = (0..70_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let cases: [(&str, Vec<u8>); 6] = [
        ("HTTP", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec()),
        ("noise", noise),
        ("OpenFlow 1.0", vec![1, 0, 0, 8, 0, 0, 0, 1]),
        ("a length below the header's", [HELLO, [4, 2, 0, 3, 0, 0, 0, 2]].concat()),
        ("a truncated features reply", [HELLO, [4, 6, 0, 8, 0, 0, 0, 2]].concat()),
        ("a message that never ends", [HELLO, [4, 19, 0xff, 0xff, 0, 0, 0, 2]].concat()),
    ];
    let address = (Ipv4Addr::LOCALHOST, lab.parts.servers()[0].openflow_port);
    let streams = cases.map(|(name, bytes)| {
        let mut stream = TcpStream::connect(address).unwrap();
        // The server may hang up before it has read everything.
        let _ = stream.write_all(&bytes);
        (name, stream)
    });

    let b = lab.guest("b", "node2", &network);
    a.wait_to_reach(b.ip());
    for (name, mut stream) in streams {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        if let Err(error) = stream.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "still open after {name}");
        }
    }
    assert!(before > 0 && connections() == before, "a real switch had to connect again");
    assert!(!lab.log("server1/server.log").contains("panicked"));
}

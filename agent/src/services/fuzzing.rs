//! The entry point for `fuzz/`.

use std::sync::LazyLock;

use deuteron_protocol::{LocalPort, ServiceUpdate, ZoneUpdate};
use deuteron_topology::dns::{Host, ZoneId};
use deuteron_topology::{Id, service};
use etherparse::PacketBuilder;

use super::{discovery, dns};
use crate::directory::Directory;

const SLOT: u16 = 1;

static DIRECTORY: LazyLock<Directory> = LazyLock::new(|| {
    let (port, zone) = (Id::random(), ZoneId::of_project(""));
    let (device_id, project_id, addresses) = Default::default();
    let local_ports = vec![(
        SLOT,
        Some(LocalPort { port, device_id, project_id, addresses, zones: [zone].into(), destination: None }),
    )];
    let host = Host { name: "vm".into(), addresses: vec![[10, 0, 0, 5].into()], project_id: None };
    let mut directory = Directory::default();
    directory.apply_services(ServiceUpdate {
        is_full: true,
        dns_domain: Some("lan".into()),
        local_ports,
        zones: vec![(zone, Some("own".into()))],
        ..ServiceUpdate::default()
    });
    directory.apply_names(ZoneUpdate { zone, is_full: true, hosts: [(Id::random(), Some(host))].into() });
    directory.plugged.insert(port);
    directory
});

/// Takes the input for a frame, for the body of a solicitation, and for a query. Returns the answers.
pub fn packet(input: &[u8]) -> [Option<Vec<u8>>; 3] {
    let to = service::DISCOVERY.network().octets();
    let headers = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([0; 16], to, 255).icmpv6_raw(135, 0, [0; 4]);
    let mut solicitation = Vec::new();
    drop(headers.write(&mut solicitation, input));
    let resolved = dns::parse(input).and_then(|query| {
        Some(dns::datagram(&query, dns::encode(&dns::answer::answer(&DIRECTORY, SLOT, &query)?)))
    });
    [discovery::answer(input), discovery::answer(&solicitation), resolved]
}

#[test]
fn input_reaches_the_directory() {
    let [_, advertisement, resolved] = packet(b"id\0\0\0\x01\0\0\0\0\0\0\x02vm\x03lan\0\0\x01\0\x01");
    assert!(advertisement.is_some() && resolved.unwrap().ends_with(&[10, 0, 0, 5]));
}

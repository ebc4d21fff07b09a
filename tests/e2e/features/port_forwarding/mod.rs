//! Ports of one floating IP that lead to several guests.

use deuteron_tests::calls::{Answer, Transport};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM};
use deuteron_tests::{Guest, Repeater, Value, json, merged};

use crate::support::{apply, assert_exported, floating_ip, trace_delivers};

fn target(guest: &Guest) -> Value {
    json!({"internal_port_id": guest.port.id(), "internal_ip_address": guest.ip()})
}

#[test]
fn ports_and_ranges_lead_to_their_guests_and_follow_a_change() {
    let site = Site::up();
    let (api, network, outside) = (&site.api, site.inside("vxlan", "10.1.0.0/24"), site.outside());
    let [a, b, inside] = [("a", "node3"), ("b", "node1"), ("inside", "node2")]
        .map(|(name, node)| site.guest(name, node, &network));
    let (floating, address) = floating_ip(&site, &Value::Null);
    let forward = |transport: Transport, guest, ports| {
        let fields = merged(target(guest), json!({"protocol": transport.name()}));
        api.create_in(&floating, "port_forwarding", merged(fields, ports))
    };
    let singles = Transport::BOTH.map(|transport| {
        for (guest, external, internal) in
            [(&b, "3000:3002", "3000:3002"), (&a, "4095:4097", "511:513"), (&b, "5000:5009", "90")]
        {
            forward(
                transport,
                guest,
                json!({"external_port_range": external, "internal_port_range": internal}),
            );
        }
        forward(transport, &a, json!({"external_port": 2080, "internal_port": 80}))
    });
    let expected = [
        (2080, &a, 80),
        (3000, &b, 3000),
        (3002, &b, 3002),
        (4095, &a, 511),
        (4096, &a, 512),
        (4097, &a, 513),
        (5000, &b, 90),
        (5009, &b, 90),
    ];
    let _responders =
        [&a, &b].map(|guest| [80, 90, 511, 512, 513, 3000, 3002].map(|port| guest.respond(port)));

    for enable_snat in [false, true] {
        eprintln!("with enable_snat = {enable_snat}");
        let info = json!({"network_id": site.external.id(), "enable_snat": enable_snat});
        api.update(&site.router, json!({"external_gateway_info": info}));
        site.settle();
        site.wait_for_caches();
        for transport in Transport::BOTH {
            for (external, guest, port) in expected {
                let wanted = Answer { host: guest.name.clone(), port, caller: UPSTREAM.into() };
                assert_eq!(outside.ask(transport, (address, external)), wanted);
                let answer = inside.ask(transport, (address, external));
                assert_eq!((answer.host, answer.port), (wanted.host, port));
            }
        }
    }
    api.wait_for_status(&floating, "ACTIVE");
    assert_exported(&site, "port_forwarding", &singles[0]);
    assert!(trace_delivers(&site, &format!("{INTERNET} {address} --tcp 2080")).contains(a.port.id()));

    let (mut at_a, mut at_b, socket) = (a.eth0(), b.eth0(), outside.udp((INTERNET, 0)));
    for port in [2079, 2999, 3003, 4094, 4098, 5010] {
        socket.send_to(b"<stray>", (address, port)).unwrap();
    }
    let stream = Repeater::start(move |_| drop(socket.send_to(b"<stream>", (address, 2080))));
    at_a.expect_mark("stream");
    let others = [2080, 3000, 4096].map(|port| outside.call(Transport::Tcp, (address, port)));
    let answers = others.each_ref().map(|call| call.ask());
    api.update(&singles[1], target(&b));
    at_b.expect_mark("stream");
    apply(&site);
    let mut at_old = a.eth0();
    stream.let_run();
    assert_eq!((at_old.count("stream"), at_a.count("stray"), at_b.count("stray")), (0, 0, 0));

    api.delete(&singles[1]);
    apply(&site);
    let mut at_old = b.eth0();
    stream.finish();
    assert_eq!(at_old.count("stream"), 0);
    assert_eq!(others.each_ref().map(|call| call.ask()), answers);
}

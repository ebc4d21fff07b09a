use deuteron_tests::calls::Transport::{Tcp, Udp};
use deuteron_tests::{Value, json, merged};

use super::{Checks, Cloud};
use crate::support::floating_ip;

pub fn add(Cloud { site, database, .. }: &Cloud, checks: &mut Checks) {
    let (floating, address) = floating_ip(site, &Value::Null);
    let target = json!({"internal_port_id": database.port.id(), "internal_ip_address": database.ip()});
    for ports in [
        json!({"protocol": "tcp", "external_port": 2432, "internal_port": 5432, "description": "SQL"}),
        json!({"protocol": "udp", "external_port_range": "3000:3002", "internal_port_range": "5431:5433"}),
    ] {
        site.api.create_in(&floating, "port_forwarding", merged(target.clone(), ports));
    }

    checks.list_below(&floating, "port_forwardings");
    checks.probe(move |Cloud { site, database, .. }| {
        let _responder = database.respond(5432);
        for (transport, port) in [(Tcp, 2432), (Udp, 3001)] {
            assert_eq!(site.outside().ask(transport, (address, port)).host, database.name);
        }
    });
}

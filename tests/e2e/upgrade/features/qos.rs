use deuteron_tests::frame::has_mark;
use deuteron_tests::json;

use super::{Checks, Cloud};

const DSCP: u8 = 26;

/// The limits are far above what the guests send.
pub fn add(Cloud { site, web, back, .. }: &Cloud, checks: &mut Checks) {
    let api = &site.api;
    let limits = api.create("policy", json!({"name": "limits", "shared": true}));
    for direction in ["egress", "ingress"] {
        let bandwidth = json!({"direction": direction, "max_kbps": 900_000, "max_burst_kbps": 80_000});
        api.create_in(&limits, "bandwidth_limit_rule", bandwidth);
        api.create_in(
            &limits,
            "packet_rate_limit_rule",
            json!({"direction": direction, "max_kpps": 90, "max_burst_kpps": 8}),
        );
    }
    let floating_limits = api.create("policy", json!({"name": "floating"}));
    api.create_in(&floating_limits, "bandwidth_limit_rule", json!({"max_kbps": 700_000}));
    api.create_in(&limits, "dscp_marking_rule", json!({"dscp_mark": DSCP}));
    let minimums = api.create("policy", json!({"name": "minimums"}));
    api.create_in(&minimums, "minimum_bandwidth_rule", json!({"min_kbps": 1000}));
    api.create_in(&minimums, "minimum_packet_rate_rule", json!({"min_kpps": 3, "direction": "any"}));
    for record in [&web.port, back] {
        api.update(record, json!({"qos_policy_id": limits.id()}));
    }
    let floating = api.list("floatingip").into_iter().find(|it| it["port_id"] == web.port.id()).unwrap();
    api.update(&floating, json!({"qos_policy_id": floating_limits.id()}));

    checks.list(&["qos/policies"]);
    checks.probe(|Cloud { web, client, .. }| {
        let mut link = client.eth0();
        web.udp((web.ip(), 0)).send_to(b"<marked>", (client.ip(), 9)).unwrap();
        assert_eq!(link.expect("the datagram", |frame| has_mark(frame, "marked"))[15] >> 2, DSCP);
    });
}

use deuteron_tests::calls::CallResult::{Answered, Ignored, Refused};
use deuteron_tests::calls::Transport::Tcp;
use deuteron_tests::{Record, json, merged};

use super::{Checks, Cloud};
use crate::features::firewall::{policy, rule};

/// One group is on a guest's port, and one on a router's interface.
pub fn add(Cloud { site, .. }: &Cloud, checks: &mut Checks) {
    let (api, network) = (&site.api, site.inside("vxlan", "10.4.0.0/24"));
    let guest = site.guest("firewalled", "node1", &network);
    let is_interface =
        |port: &Record| port["network_id"] == network.id() && port["device_id"] == site.router.id();
    let interface = api.list("port").into_iter().find(is_interface).unwrap();
    let narrow = json!({"source_ip_address": "10.1.0.0/16", "source_port": "1024:65535"});
    for (port, refusal) in [(&guest.port, rule("reject", Tcp, "82")), (&interface, rule("deny", Tcp, "81"))] {
        let disabled = json!({"action": "deny", "enabled": false});
        let (policy, _) =
            policy(api, [merged(refusal, narrow.clone()), disabled, json!({"action": "allow"})]);
        let policies =
            json!({"ingress_firewall_policy_id": policy.id(), "egress_firewall_policy_id": policy.id()});
        api.wait_for_status(
            &api.create("firewall_group", merged(policies, json!({"ports": [port.id()]}))),
            "ACTIVE",
        );
    }

    checks.list(&["fwaas/firewall_groups", "fwaas/firewall_policies", "fwaas/firewall_rules"]);
    checks.ping("through firewalls", &site.host("client"), guest.ip());
    let responders = [80, 81, 82].map(|port| guest.respond(port));
    checks.probe(move |Cloud { client, .. }| {
        let _listening = &responders;
        for (port, result) in [(80, Answered), (81, Ignored), (82, Refused)] {
            client.assert_call(Tcp, (guest.ip(), port), result);
        }
    });
}

//! A large change reaches a switch piece by piece, and takes effect at once.

use deuteron_tests::{Lab, Record, json, wait_for};

const ADDRESSES: usize = 3000;

fn scattered(first: usize, thousand: usize) -> Vec<String> {
    (0..1000).map(|n| format!("{first}.{thousand}.{}.{}/32", n / 100, n % 100 * 2)).collect()
}

#[test]
fn what_both_states_allow_passes_throughout_and_the_switch_ends_exact() {
    let lab = Lab::up_with("--nodes 1", "[DEFAULT]\ndebug = true");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.0.0.0/24"));
    let (client, stranger) =
        (lab.guest("client", "node1", &network), lab.guest("stranger", "node1", &network));
    let list = |first| {
        let group = api.create("address_group", json!({"addresses": [format!("{}/32", client.ip())]}));
        for thousand in 0..ADDRESSES / 1000 {
            api.act(&group, "add_addresses", json!({"addresses": scattered(first, thousand)}));
        }
        let guard = api.create("security_group", json!({}));
        api.rule(&guard, json!({"remote_address_group_id": group.id()}));
        guard
    };
    let guards = [list(11), list(12)];
    let server =
        lab.boot("server", "node1", &api.port(&network, json!({"security_groups": [guards[0].id()]})));
    client.wait_to_reach(server.ip());
    let count = |text: &str| lab.flows("node1")["br-int"].iter().filter(|flow| flow.contains(text)).count();
    let total = count("");
    let rules_of = |guard: &Record| {
        let rule = |prefix: String| {
            json!({"security_group_id": guard.id(), "direction": "ingress", "remote_ip_prefix": prefix,
                "protocol": "tcp", "port_range_min": 1, "port_range_max": 65_534})
        };
        api.create_all("security_group_rule", scattered(13, 0).into_iter().take(100).map(rule))
    };

    let pings = client.ping_during(server.ip(), || {
        // One long list takes the place of another.
        api.update(&server.port, json!({"security_groups": [guards[1].id()]}));
        api.synchronise();
        assert!(!stranger.reaches(server.ip()));
        wait_for(|| count(""), total);
        // These flows are in use from the first, so they wait in an open bundle.
        rules_of(&guards[1]);
        api.synchronise();
        assert_eq!(count("nw_src=13."), 100 * 31);
    });
    assert!(pings.lost.is_empty(), "{:?}", pings.lost);
    assert!(
        lab.log("server1/server.log").contains("is_taken=true has_ended=true"),
        "no bundle was sent ahead"
    );
    lab.deuteron("ofctl diff").succeeds();
}

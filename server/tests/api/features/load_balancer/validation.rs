//! Which requests are accepted and which are refused.

use serde_json::{Value, json};

use crate::harness::*;
use crate::site::{Site, assert_refused, refused_for};

impl Site {
    async fn add_flows(&mut self, protocol: &str) {
        self.add("loadbalancer").await;
        self.add_with("listener", json!({"protocol": protocol})).await;
        self.add_with("pool", json!({"protocol": protocol})).await;
    }
}

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let tcp = |option: &str, value: Value| json!({"protocol": "TCP", "protocol_port": 81, option: value});
    let cases = [
        ("loadbalancer", json!({"flavor_id": NO_SUCH_ID}), "no flavors"),
        ("loadbalancer", json!({"vip_qos_policy_id": "<policy>"}), "no one place"),
        ("listener", json!({"protocol": "TERMINATED_HTTPS"}), "TCP, UDP, HTTP and HTTPS"),
        ("listener", json!({"protocol_port": 81, "connection_limit": 8001}), "8000"),
        ("listener", tcp("connection_limit", json!(10)), "Only an HTTP listener"),
        ("listener", tcp("allowed_cidrs", json!(["fd00::/64"])), "IP version"),
        ("listener", json!({"protocol": "UDP", "default_pool_id": "<pool>"}), "cannot have a pool"),
        (
            "pool",
            json!({"listener_id": null, "loadbalancer_id": "<loadbalancer>", "protocol": "TCP", "lb_algorithm": "LEAST_CONNECTIONS"}),
            "Only an HTTP pool",
        ),
        ("pool", json!({"tls_enabled": true}), "TLS"),
        ("member", json!({"address": "169.254.1.1"}), "another host"),
        ("member", json!({"address": "10.20.0.100"}), "another address"),
        ("healthmonitor", json!({"type": "PING"}), "this provider has"),
        ("l7policy", json!({"action": "REJECT"}), "takes no redirect_pool_id"),
        ("rule", json!({"compare_type": "REGEX", "value": "("}), "no regular expression"),
        ("rule", json!({"type": "HEADER"}), "needs a key"),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn a_duplicate_is_a_conflict() {
    let cases = [
        ("listener", json!({"protocol": "TCP"}), "has that port"),
        ("pool", json!({}), "a default pool already"),
        ("member", json!({}), "that address and port"),
        ("healthmonitor", json!({}), "a health monitor already"),
        ("loadbalancer", json!({}), "10.20.0.100"),
    ];
    assert_refused("POST", 409, &cases).await;
}

#[tokio::test]
async fn text_cannot_add_a_line_to_a_configuration() {
    for end in ["\n", "\r", "\0"] {
        let text = |start: &str| format!("{start}{end}http-request");
        let cookie = json!({"type": "APP_COOKIE", "cookie_name": text("id")});
        let cases = [
            ("rule", json!({"value": text("/a")}), "on one line"),
            ("rule", json!({"type": "HEADER", "key": text("x")}), "letters, digits"),
            ("l7policy", json!({"action": "REDIRECT_TO_URL", "redirect_url": text("http://a/")}), "URL"),
            ("l7policy", json!({"action": "REDIRECT_PREFIX", "redirect_prefix": text("http://a")}), "URL"),
            ("pool", json!({"session_persistence": cookie}), "letters, digits"),
            ("healthmonitor", json!({"url_path": text("/")}), "a path"),
            ("healthmonitor", json!({"expected_codes": text("200")}), "200-204"),
            ("healthmonitor", json!({"http_version": 1.1, "domain_name": text("a")}), "a host name"),
        ];
        assert_refused("PUT", 400, &cases).await;
    }
}

#[tokio::test]
async fn a_regular_expression_must_suit_haproxy() {
    let regex = |value: &str| json!({"compare_type": "REGEX", "value": value});
    let cases = [
        (r"\u0041", "escapes"),
        (r"[\x{100}]", "escapes"),
        ("a{7000}", "at most 1000"),
        ("(ab){2,17}", "16 for a group"),
        ("(a+)+$", "repeated group"),
        ("((a?)b){3}", "repeated group"),
        ("(?:a|a)*$", "repeated group"),
        ("a+*", "can be repeated"),
        ("^*", "can be repeated"),
        ("(?x)a", "only flag"),
        ("[:alpha:]", "POSIX"),
        ("[é]", "ASCII"),
    ];
    assert_refused("PUT", 400, &cases.map(|(value, reason)| ("rule", regex(value), reason))).await;
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    for value in [r"^/api/v\d{1,3}(/.*)?$", r"(?i)\.(png|jpe?g)\b", r"[^/\]+*(]+?x{2,}", r"(?:ab)+[.]\x41"] {
        site.put("rule", regex(value)).await.expect(200);
    }
}

#[tokio::test]
async fn a_port_that_a_balancer_gives_back_is_secured_again() {
    let cloud = Cloud::start().await;
    let (network, guest) = (cloud.create("network", json!({"shared": true})).await, cloud.member_of("guest"));
    cloud.subnet(&network, "10.1.0.0/24").await;
    let port = guest.port(&network, json!({})).await;
    let balancer = guest.create("loadbalancer", json!({"vip_port_id": id(&port)})).await;
    guest.delete("loadbalancer", &balancer).await.expect(204);
    let wanted = json!({"port_security_enabled": true, "security_groups": port["security_groups"]});
    assert_has(&guest.show("port", &port).await, wanted);
}

#[tokio::test]
async fn no_member_is_a_dhcp_client() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add_flows("UDP").await;
    for port in [68, 546] {
        refused_for(site.post("member", json!({"protocol_port": port})).await, 400, "DHCP");
    }
    site.add("member").await;
}

#[tokio::test]
async fn no_member_is_a_balancer() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add_flows("TCP").await;
    let far = site.other_subnet("10.21.0.0/24").await;
    site.join(json!({"subnet_id": id(&far)})).await.expect(200);
    for (subnet, address) in [("<subnet>", "10.20.0.101"), (id(&far), "10.21.0.101")] {
        let (member, other) =
            (json!({"address": address}), json!({"vip_subnet_id": subnet, "vip_address": address}));
        site.add_with("member", member.clone()).await;
        refused_for(site.post("loadbalancer", other.clone()).await, 409, "of another load balancer");
        site.remove("member").await;
        site.post("loadbalancer", other).await.expect(201);
        refused_for(site.post("member", member).await, 400, "a load balancer's address");
    }
}

#[tokio::test]
async fn the_flows_do_not_balance_through_a_guarded_interface() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add_flows("TCP").await;
    let interface = &site.owner.list("port", &site.fill("device_id=<router>")).await[0];
    let (guard, far) = (json!({"ports": [id(interface)]}), json!({"address": "10.21.0.10"}));
    site.add_with("member", far.clone()).await;
    refused_for(site.owner.post("firewall_group", guard.clone()).await, 409, "cannot judge");
    site.remove("member").await;
    site.owner.create("firewall_group", guard).await;
    refused_for(site.post("member", far.clone()).await, 409, "cannot judge");
    site.add("member").await;

    site.add_with("listener", json!({"protocol_port": 81})).await;
    site.add("pool").await;
    site.add_with("member", far).await;
    let in_flows = json!({"protocol": "TCP", "protocol_port": 82, "default_pool_id": "<pool>"});
    refused_for(site.post("listener", in_flows).await, 409, "cannot judge");
}

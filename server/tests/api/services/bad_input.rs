//! What cannot take effect is refused with the reason, and changes nothing.

use serde_json::{Value, json};

use super::Site;
use crate::harness::*;

/// Each case changes the recipe's record of a kind, and names words of the refusal.
async fn refuses(method: &str, status: u16, cases: &[(&str, Value, &str)]) {
    let cloud = Cloud::start().await;
    let (site, mut surprises) = (Site::build(&cloud).await, Vec::new());
    let attempts = async {
        for (kind, changes, reason) in cases {
            let answer = match method {
                "POST" => site.post(kind, changes.clone()).await,
                _ => site.put(kind, changes.clone()).await,
            };
            let message = answer.body["NeutronError"]["message"].as_str().unwrap_or_default();
            if answer.status != status || !message.contains(reason) {
                surprises.push(format!("{kind} {changes}: {} {message}", answer.status));
            }
        }
        assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    };
    cloud.unchanged_by(attempts).await;
}

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let tcp = |option: &str, value: Value| json!({"protocol": "TCP", "protocol_port": 81, option: value});
    let cases = [
        ("bandwidth_limit_rule", json!({"max_kbps": -1}), "a number from 0"),
        ("dscp_marking_rule", json!({"dscp_mark": 27}), "one of [0, 8"),
        ("minimum_bandwidth_rule", json!({"direction": "ingress"}), "only of what it sends"),
        (
            "trunk",
            json!({"sub_ports": [{"port_id": "<web>", "segmentation_type": "gre"}]}),
            "vlan or inherit",
        ),
        (
            "trunk",
            json!({"sub_ports": [{"port_id": "<web>", "segmentation_type": "vlan", "segmentation_id": 4095}]}),
            "1 to 4094",
        ),
        ("port_forwarding", json!({"protocol": "icmp"}), "tcp or udp"),
        ("port_forwarding", json!({"internal_port": 23}), "overlap"),
        ("port_forwarding", json!({"external_port_range": "1:9"}), "either external_port or"),
        ("port_forwarding", json!({"internal_port": null, "internal_port_range": "1:9"}), "as many as"),
        ("firewall_rule", json!({"protocol": "icmp"}), "tcp or udp can name ports"),
        ("firewall_rule", json!({"protocol": "sctp"}), "tcp, udp, icmp"),
        ("firewall_rule", json!({"source_ip_address": "fd00::/64"}), "ip_version"),
        ("firewall_rule", json!({"source_firewall_group_id": "<firewall_group>"}), "by address"),
        ("log", json!({"target_id": "<parent>"}), "not in that group"),
        ("log", json!({"resource_type": "snat"}), "security_group"),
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
        ("ikepolicy", json!({"phase1_negotiation_mode": "aggressive"}), "hash of the key"),
        ("ikepolicy", json!({"ike_version": "v1", "encryption_algorithm": "aes-128-gcm-16"}), "IKEv1"),
        ("ikepolicy", json!({"lifetime": {"units": "kilobytes"}}), "seconds"),
        ("ipsecpolicy", json!({"transform_protocol": "ah"}), "encrypts nothing"),
        ("ipsecpolicy", json!({"encapsulation_mode": "transport"}), "cannot join subnets"),
        (
            "endpoint_group",
            json!({"type": "cidr", "endpoints": ["10.1.0.0/24", "fd00::/64"]}),
            "one IP version",
        ),
        ("ipsec_site_connection", json!({"peer_address": "far.example"}), "no name is looked up"),
        ("ipsec_site_connection", json!({"peer_cidrs": ["10.20.0.0/16"]}), "subnet of the router"),
        ("ipsec_site_connection", json!({"peer_address": "169.254.1.1"}), "another host"),
        (
            "ipsec_site_connection",
            json!({"peer_address": "192.0.2.201", "peer_id": "FAR.example", "peer_cidrs": ["172.17.0.0/24"], "psk": "x"}),
            "another key",
        ),
        ("ipsec_site_connection", json!({}), "same endpoints"),
    ];
    refuses("POST", 400, &cases).await;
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
            ("ipsec_site_connection", json!({"peer_id": text("a")}), "a host name"),
            ("ipsec_site_connection", json!({"local_id": text("a")}), "a host name"),
        ];
        refuses("PUT", 400, &cases).await;
    }
}

#[tokio::test]
async fn a_second_of_what_there_can_be_one_of_is_a_conflict() {
    let cases = [
        ("trunk", json!({"sub_ports": []}), "a trunk's parent"),
        ("trunk", json!({"port_id": "<web>"}), "a trunk's subport"),
        ("firewall_group", json!({}), "in another firewall group"),
        ("bandwidth_limit_rule", json!({"max_kbps": 9000}), "such a rule for that direction"),
        ("listener", json!({"protocol": "TCP"}), "has that port"),
        ("pool", json!({}), "a default pool already"),
        ("member", json!({}), "that address and port"),
        ("healthmonitor", json!({}), "a health monitor already"),
        ("loadbalancer", json!({}), "10.20.0.100"),
    ];
    refuses("POST", 409, &cases).await;
}

#[tokio::test]
async fn an_update_cannot_undo_what_another_record_needs() {
    let cases = [
        ("network", json!({"qos_policy_id": "<policy>"}), "flat and VLAN networks"),
        ("floatingip", json!({"port_id": "<parent>"}), "in use by the port_forwarding"),
        ("router", json!({"external_gateway_info": null}), "needs the router's gateway"),
        ("bandwidth_limit_rule", json!({"max_kbps": 999}), "above its limit"),
        ("ikepolicy", json!({"pfs": "group19"}), "in use by the ipsec_site_connection"),
    ];
    refuses("PUT", 409, &cases).await;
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
    refuses("PUT", 400, &cases.map(|(value, reason)| ("rule", regex(value), reason))).await;
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    for value in [r"^/api/v\d{1,3}(/.*)?$", r"(?i)\.(png|jpe?g)\b", r"[^/\]+*(]+?x{2,}", r"(?:ab)+[.]\x41"] {
        site.put("rule", regex(value)).await.expect(200);
    }
}

use deuteron_protocol::FeatureConfigs;
use deuteron_protocol::appliance::ApplianceStatus;
use deuteron_protocol::features::load_balancer::{ListenerStatistics, Proxy};
use serde_json::{Value, json};

use crate::{ID, appliance_plan, assert_covers};

/// A list of one record, with the fields that every part of a load balancer has.
fn part(mut fields: Value) -> Value {
    fields["meta"] = json!({
        "project_id": "", "name": "", "description": "", "tags": [], "revision_number": 0,
        "created_at": "1970-01-01T00:00:00Z", "updated_at": "1970-01-01T00:00:00Z",
    });
    (fields["id"], fields["balancer"], fields["admin_state_up"]) = (ID.into(), ID.into(), true.into());
    json!([fields])
}

#[test]
fn a_proxy_is_read_and_written_the_same() {
    let sample = json!({"proxy": {
        "address": "10.0.0.9",
        "listeners": part(json!({
            "key": 1, "protocol": "HTTP", "port": 80, "default_pool": ID, "allowed_cidrs": ["10.0.0.0/8"],
            "proxying": {
                "connection_limit": -1, "timeout_client_data": 50000, "timeout_member_connect": 5000,
                "timeout_member_data": 50000, "insert_headers": {"X-Forwarded-For": true},
            },
        })),
        "pools": part(json!({
            "protocol": "HTTP", "algorithm": "ROUND_ROBIN", "persistence": {"type": "APP_COOKIE", "cookie_name": "c"},
        })),
        "members": part(json!({
            "pool": ID, "address": "10.0.0.6", "port": 8080, "subnet": null, "weight": 1, "backup": false,
            "monitor_address": null, "monitor_port": 81, "is_healthy": true,
        })),
        "monitors": part(json!({
            "pool": ID, "check": "TLS-HELLO", "delay": 5, "timeout": 2, "max_retries": 1, "max_retries_down": 3,
            "http_method": null, "url_path": null, "expected_codes": null, "is_http_1_1": null, "domain_name": null,
        })),
        "policies": part(json!({
            "listener": ID, "position": 1, "action": "REDIRECT_TO_POOL", "redirect_pool": ID, "redirect_url": null,
            "redirect_prefix": null, "redirect_http_code": null,
        })),
        "rules": part(json!({
            "policy": ID, "subject": "PATH", "key": null, "comparison": "STARTS_WITH", "value": "/a", "invert": false,
        })),
    }});
    let proxy: Proxy = appliance_plan(&sample).config.get().unwrap().unwrap();
    assert_covers(&FeatureConfigs::of(&proxy), &sample);
}

#[test]
fn statistics_are_read_whole() {
    let counters = json!({"bytes_in": 1, "bytes_out": 2, "active_connections": 3, "total_connections": 4, "request_errors": 5});
    let sample = json!({"problem": null, "health": {}, "traffic": {ID: counters}});
    let read: ApplianceStatus = serde_json::from_value(sample.clone()).unwrap();
    let mut written = ApplianceStatus::default();
    written.features.set(&read.features.get::<ListenerStatistics>().unwrap().unwrap());
    assert_covers(&written, &sample);
}

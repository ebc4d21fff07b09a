use deuteron_protocol::FeatureConfigs;
use deuteron_protocol::features::vpn::Tunnels;
use serde_json::json;

use crate::{ID, appliance_plan, assert_covers};

/// The agent names a tunnel by a digest of this text. Any change would restart every tunnel during an upgrade.
const TUNNEL: &str = concat!(
    r#"{"connection":"00000000-0000-4000-8000-000000000001","address":"192.0.2.1","prefixes":["10.0.0.0/24"],"#,
    r#""peer":{"address":"192.0.2.2","id":"peer","local_id":"","psk":"secret","psk_serial":1,"#,
    r#""prefixes":["10.1.0.0/24"],"initiator":"bi-directional","dpd":{"action":"hold","interval":30,"timeout":120},"#,
    r#""mtu":1500},"version":"v2","#,
    r#""ike":{"encryption":"aes-128","integrity":"sha256","key_exchange":"group14","lifetime_seconds":3600},"#,
    r#""esp":{"encryption":"aes-256","integrity":"sha1","key_exchange":"group5","lifetime_seconds":600}}"#,
);

#[test]
fn tunnels_are_read_and_written_the_same_and_their_keys_are_never_shown() {
    let sample = json!({"tunnels": [TUNNEL.parse::<serde_json::Value>().unwrap()]});
    let plan = appliance_plan(&sample);
    let tunnels: Tunnels = plan.config.get().unwrap().unwrap();
    assert_covers(&FeatureConfigs::of(&tunnels), &sample);
    assert_eq!(serde_json::to_string(&tunnels.0[0]).unwrap(), TUNNEL);

    let malformed = appliance_plan(&json!({"tunnels": [{"connection": ID, "peer": "secret"}]}));
    let error = malformed.config.get::<Tunnels>().unwrap_err();
    assert!(!format!("{plan:?} {error} {error:?}").contains("secret"));
}

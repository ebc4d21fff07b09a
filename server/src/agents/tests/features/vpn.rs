pub const REQUESTS: &str = r#"
POST vpn/ikepolicies {"ikepolicy":{}}
POST vpn/ipsecpolicies {"ipsecpolicy":{}}
POST vpn/vpnservices {"vpnservice":{"router_id":"<router>","subnet_id":"<subnet>"}}
POST vpn/ipsec-site-connections {"ipsec_site_connection":{"vpnservice_id":"<vpnservice>","ikepolicy_id":"<ikepolicy>","ipsecpolicy_id":"<ipsecpolicy>","peer_address":"203.0.113.1<n>","peer_id":"peer<n>","peer_cidrs":["172.16.<n>.0/24"],"psk":"secret"}}
PUT vpn/ipsec-site-connections/<ipsec_site_connection> {"ipsec_site_connection":{"psk":"secret<n>"}}
~PUT vpn/vpnservices/<vpnservice> {"vpnservice":{"admin_state_up":<flag>}}
~DELETE vpn/ipsec-site-connections/<ipsec_site_connection>
"#;

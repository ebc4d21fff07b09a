pub const REQUESTS: &str = r#"
POST qos/policies {"policy":{}}
POST qos/policies/<policy>/minimum_bandwidth_rules {"minimum_bandwidth_rule":{"min_kbps":1<n>}}
POST networks {"network":{"provider:network_type":"vlan","provider:physical_network":"physnet1","provider:segmentation_id":1<n>}}
POST ports {"port":{"network_id":"<network>","binding:host_id":"node<n>"}}
POST ports {"port":{"network_id":"<network>","binding:host_id":"node<n>","qos_policy_id":"<policy>"}}
PUT qos/policies/<policy>/minimum_bandwidth_rules/<minimum_bandwidth_rule> {"minimum_bandwidth_rule":{"min_kbps":2<n>}}
~PUT networks/<network> {"network":{"qos_policy_id":"<policy>"}}
~PUT ports/<port> {"port":{"qos_policy_id":null}}
~DELETE qos/policies/<policy>/minimum_bandwidth_rules/<minimum_bandwidth_rule>
"#;

pub const REQUESTS: &str = r#"
POST lbaas/loadbalancers {"loadbalancer":{"vip_subnet_id":"<subnet>"}}
POST lbaas/pools {"pool":{"loadbalancer_id":"<loadbalancer>","protocol":"HTTP","lb_algorithm":"ROUND_ROBIN"}}
POST lbaas/listeners {"listener":{"loadbalancer_id":"<loadbalancer>","default_pool_id":"<pool>","protocol":"HTTP","protocol_port":8<n>}}
POST lbaas/pools/<pool>/members {"member":{"address":"10.0.0.20<n>","protocol_port":80}}
PUT lbaas/pools/<pool>/members/<member> {"member":{"weight":1<n>}}
~PUT lbaas/loadbalancers/<loadbalancer> {"loadbalancer":{"admin_state_up":<flag>}}
~DELETE lbaas/pools/<pool>/members/<member>
~DELETE lbaas/listeners/<listener>
"#;

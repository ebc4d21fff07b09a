failover_loadbalancer: "rule:admin_only"

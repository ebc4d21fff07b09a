//! The aliases that a drop-in for Neutron must list.

use crate::harness::*;

const PROMISED: &str = "address-scope agent allowed-address-pairs auto-allocated-topology availability_zone
    availability_zone_filter binding binding-extended default-subnetpools dhcp_agent_scheduler dvr
    empty-string-filtering
    ext-gw-mode external-net extra_dhcp_opt extraroute filter-validation fip-port-details flavors
    floatingip-pools ip-substring-filtering l3-flavors l3-ha l3-port-ip-change-not-allowed
    l3_agent_scheduler multi-provider net-mtu net-mtu-writable network-ip-availability
    network_availability_zone pagination port-mac-address-regenerate port-security
    port-security-groups-filtering project-id provider quota_details quotas rbac-policies revision-if-match
    router router_availability_zone security-group service-type sorting standard-attr-description
    standard-attr-revisions standard-attr-tag standard-attr-timestamp subnet-service-types subnet_allocation";

#[tokio::test]
async fn each_promised_alias_is_listed_once() {
    let listed = Cloud::start().await.list("extension", "").await;
    let count = |alias| listed.iter().filter(|extension| extension["alias"] == alias).count();
    let wrong: Vec<_> = PROMISED.split_whitespace().filter(|&alias| count(alias) != 1).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

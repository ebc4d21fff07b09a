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

#[tokio::test]
async fn extensions_have_neutrons_names() {
    let cloud = Cloud::start().await;
    for (alias, name) in [("provider", "Provider Network"), ("binding", "Port Binding")] {
        assert_eq!(cloud.get(&format!("extensions/{alias}")).await.expect(200)["extension"]["name"], name);
    }
    // Neutron has no other name for these three either.
    let listed = cloud.list("extension", "").await;
    let unnamed =
        listed.iter().filter(|it| it["name"] == it["alias"]).map(|it| it["alias"].as_str().unwrap());
    let mut unnamed = Vec::from_iter(unnamed);
    unnamed.sort_unstable();
    assert_eq!(unnamed, ["agent", "security-group", "standard-attr-description"]);
}

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_port_follows_its_network_and_its_owner() {
    let cloud = Cloud::start().await;
    let secured = cloud.network().await;
    let open = cloud.create("network", json!({"port_security_enabled": false})).await;
    let default = cloud.list("security_group", "name=default").await.remove(0);
    let on = json!({"port_security_enabled": true, "security_groups": [id(&default)]});
    let off = json!({"port_security_enabled": false, "security_groups": []});
    for (network, asked, expected) in [
        (&secured, json!({}), on.clone()),
        (&secured, json!({"port_security_enabled": false}), off.clone()),
        (&secured, json!({"device_owner": "network:dhcp", "port_security_enabled": true}), off.clone()),
        (
            &secured,
            json!({"security_groups": []}),
            json!({"port_security_enabled": true, "security_groups": []}),
        ),
        (&open, json!({}), off),
        (&open, json!({"port_security_enabled": true}), on),
    ] {
        assert_has(&cloud.port(network, asked).await, expected);
    }
    assert_eq!(cloud.list("port", &format!("security_groups={}", id(&default))).await.len(), 2);
    assert_eq!(cloud.list("port", &format!("security_groups={NO_SUCH_ID}")).await.len(), 0);
}

#[tokio::test]
async fn groups_and_pairs_need_port_security() {
    let cloud = Cloud::start().await;
    let pairs = json!([{"ip_address": "10.0.0.9"}]);
    let port = cloud.port(&cloud.network().await, json!({"allowed_address_pairs": pairs})).await;
    let put = async |attributes| cloud.put("port", &port, attributes).await;
    put(json!({"port_security_enabled": false})).await.refused(409, "AddressPairAndPortSecurityRequired");
    put(json!({"port_security_enabled": false, "allowed_address_pairs": null}))
        .await
        .refused(409, "PortSecurityPortHasSecurityGroup");
    put(json!({"port_security_enabled": false, "allowed_address_pairs": [], "security_groups": []}))
        .await
        .expect(200);
    put(json!({"security_groups": port["security_groups"]}))
        .await
        .refused(400, "PortSecurityAndIPRequiredForSecurityGroups");
    put(json!({"allowed_address_pairs": pairs})).await.refused(409, "AddressPairAndPortSecurityRequired");
}

#[tokio::test]
async fn pairs_are_shown_as_given_and_checked() {
    let cloud = Cloud::configured(|config| config.max_allowed_address_pair = 2).await;
    let prefix = json!({"ip_address": "fd00::/64", "mac_address": "02:00:00:00:00:01"});
    let bare = json!({"ip_address": "10.0.0.9"});
    let port = cloud.port(&cloud.network().await, json!({"allowed_address_pairs": [bare, prefix]})).await;
    let filled = json!({"ip_address": "10.0.0.9", "mac_address": port["mac_address"]});
    assert_eq!(port["allowed_address_pairs"], json!([filled, prefix]));
    for (pairs, kind) in [
        (json!([bare, filled]), "DuplicateAddressPairInRequest"),
        (json!([bare, prefix, {"ip_address": "10.0.0.8"}]), "AllowedAddressPairExhausted"),
        (json!([{"mac_address": "02:00:00:00:00:01"}]), "AllowedAddressPairsMissingIP"),
        (json!([{"ip_address": "224.0.0.18"}]), "HTTPBadRequest"),
        (json!([{"ip_address": "10.0.0.0/33"}]), "HTTPBadRequest"),
        (json!([{"ip_address": "10.0.0.9", "mac_address": "ff:ff:ff:ff:ff:ff"}]), "HTTPBadRequest"),
    ] {
        cloud.put("port", &port, json!({"allowed_address_pairs": pairs})).await.refused(400, kind);
    }
}

#[tokio::test]
async fn a_visitor_on_a_shared_network_cannot_loosen_its_port() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"shared": true})).await;
    let foreign = cloud.create("security_group", json!({})).await;
    let visitor = cloud.member_of("visitor");
    let port = visitor.port(&network, json!({"allowed_address_pairs": []})).await;
    for (attributes, status, kind) in [
        (json!({"port_security_enabled": false, "security_groups": []}), 403, "PolicyNotAuthorized"),
        (json!({"allowed_address_pairs": [{"ip_address": "0.0.0.0/0"}]}), 403, "PolicyNotAuthorized"),
        (json!({"security_groups": [id(&foreign)]}), 404, "SecurityGroupNotFound"),
    ] {
        visitor.post("port", on(&network, attributes.clone())).await.refused(status, kind);
        visitor.put("port", &port, attributes).await.refused(status, kind);
    }
}

#[tokio::test]
async fn a_port_has_a_bounded_number_of_groups_of_one_kind() {
    let cloud = Cloud::start().await;
    let stateless = cloud.create("security_group", json!({"stateful": false})).await;
    let port = cloud.port(&cloud.network().await, json!({"security_groups": [id(&stateless)]})).await;
    cloud
        .put("security_group", &stateless, json!({"stateful": true}))
        .await
        .refused(409, "SecurityGroupInUse");
    cloud.delete("security_group", &stateless).await.refused(409, "SecurityGroupInUse");

    let groups = cloud.send("POST", "security-groups", json!({"security_groups": vec![json!({}); 33]})).await;
    let groups: Vec<_> = groups.body["security_groups"].as_array().unwrap().iter().map(id).collect();
    let put = async |groups: &[&str]| cloud.put("port", &port, json!({"security_groups": groups})).await;
    put(&[groups[0], id(&stateless)]).await.refused(409, "SecurityGroupConflict");
    put(&groups).await.refused(409, "OverQuota");
    put(&groups[1..]).await.expect(200);
    cloud.update("security_group", &stateless, json!({"stateful": true})).await;
}

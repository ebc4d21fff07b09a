use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_port_shows_the_names_that_guests_resolve() {
    let cloud = Cloud::configured(|config| config.dns_domain = "cloud.test".into()).await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/24").await;
    let port = cloud.port(&network, json!({"fixed_ips": [{"ip_address": "10.0.0.5"}]})).await;
    let assigned = |hostname, fqdn| json!([{"ip_address": "10.0.0.5", "hostname": hostname, "fqdn": fqdn}]);
    assert_eq!(port["dns_assignment"], assigned("host-10-0-0-5", "host-10-0-0-5.cloud.test."));

    for (sent, name) in [("Web", "web"), ("web.cloud.test.", "web.cloud.test.")] {
        let port = cloud.update("port", &port, json!({"dns_name": sent})).await;
        assert_has(&port, json!({"dns_name": name, "dns_assignment": assigned(name, "web.cloud.test.")}));
    }
    cloud.update("network", &network, json!({"dns_domain": "Shop.test."})).await;
    let port = cloud.update("port", &port, json!({"dns_name": "web"})).await;
    assert_eq!(port["dns_assignment"], assigned("web", "web.shop.test."));
    assert_eq!(cloud.list("port", "dns_name=web").await.len(), 1);
}

/// Nova sends this for a server called `Café 1`.
#[tokio::test]
async fn an_accented_name_is_stored_as_resolvers_ask_for_it() {
    let cloud = Cloud::start().await;
    let port = cloud.port(&cloud.network().await, json!({"dns_name": "café-1"})).await;
    assert_eq!(port["dns_name"], "xn--caf-1-dsa");
}

/// Field case A6.
#[tokio::test]
async fn a_name_that_no_packet_could_carry_is_refused() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let (long_label, long_name) = ("a".repeat(64), vec!["a".repeat(60); 4].join("."));
    let requests = async {
        for name in
            ["a\nb", "a\n", "a b", "-a", "a..b", "a.1", "é é", ".", "a.elsewhere.", &long_label, &long_name]
        {
            cloud.post("port", on(&network, json!({"dns_name": name}))).await.refused(400, "HTTPBadRequest");
        }
        for domain in ["no-dot", "a\n."] {
            cloud
                .put("network", &network, json!({"dns_domain": domain}))
                .await
                .refused(400, "HTTPBadRequest");
        }
    };
    cloud.unchanged_by(requests).await;
}

#[tokio::test]
async fn a_floating_ip_takes_a_name_only_with_a_domain() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"router:external": true})).await;
    cloud.subnet(&network, "203.0.113.0/24").await;
    let fields =
        |name, domain| json!({"floating_network_id": id(&network), "dns_name": name, "dns_domain": domain});
    cloud.post("floatingip", fields("www", "")).await.refused(400, "BadRequest");
    cloud.post("floatingip", fields("www.", "shop.test.")).await.refused(400, "HTTPBadRequest");
    let ip = cloud.create("floatingip", fields("www", "shop.test.")).await;
    let cloud = cloud.restart().await;
    assert_has(&cloud.show("floatingip", &ip).await, json!({"dns_name": "www", "dns_domain": "shop.test."}));
}

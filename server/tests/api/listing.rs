use serde_json::{Value, json};

use crate::harness::*;

const BY_NAME: &str = "sort_key=name&sort_dir=asc";

/// Follows the links of one `rel` to the end, and gives each page.
async fn walk(cloud: &Cloud, first: &str, rel: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut next) = (Vec::new(), Some(format!("networks?{first}")));
    while let Some(path) = next {
        let body = cloud.get(&path).await.expect(200);
        pages.push(body["networks"].as_array().unwrap().clone());
        let link = body["networks_links"].as_array().unwrap().iter().find(|link| link["rel"] == rel);
        next = link.map(|link| link["href"].as_str().unwrap().strip_prefix(&cloud.url).unwrap().to_owned());
    }
    pages
}

#[tokio::test]
async fn pages_hold_every_record_once_in_both_directions() {
    let cloud = Cloud::start().await;
    for n in 0..12 {
        cloud
            .create(
                "network",
                json!({"name": format!("n{}", n % 3), "mtu": 900 + 50 * (n % 4), "description": "a&b"}),
            )
            .await;
    }
    cloud.network().await;
    for order in ["", BY_NAME, "sort_key=mtu&sort_dir=desc&sort_key=name&sort_dir=asc"] {
        let query = format!("description=a%26b&{order}");
        let all = cloud.list("network", &query).await;
        assert_eq!(all.len(), 12);
        for limit in [4, 5] {
            assert_eq!(walk(&cloud, &format!("{query}&limit={limit}"), "next").await.concat(), all);
            let mut pages =
                walk(&cloud, &format!("{query}&limit={limit}&page_reverse=true"), "previous").await;
            pages.reverse();
            assert_eq!(pages.concat(), all);
        }
    }
    let first = cloud.list("network", "sort_key=mtu&sort_dir=asc&sort_key=name&sort_dir=desc&limit=1").await;
    assert_has(&first[0], json!({"mtu": 900, "name": "n2"}));
}

#[tokio::test]
async fn an_operator_can_cap_pages() {
    let cloud = Cloud::configured(|config| config.pagination_max_limit = Some(2)).await;
    cloud.send("POST", "networks", json!({"networks": [{}, {}, {}]})).await.expect(201);
    for query in ["", "limit=0", "limit=9"] {
        assert_eq!(walk(&cloud, query, "next").await.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1]);
    }
}

#[tokio::test]
async fn filters_find_the_same_with_and_without_an_index() {
    let cloud = Cloud::start().await;
    let (left, right) = (cloud.network().await, cloud.network().await);
    let subnet = cloud.subnet(&left, "10.0.0.0/24").await;
    let a = cloud
        .port(&left, json!({"name": "a", "device_id": "vm", "tags": ["x", "y"], "project_id": "p"}))
        .await;
    let b = cloud.port(&left, json!({"name": "b", "binding:host_id": "h", "tags": ["x"]})).await;
    cloud.port(&right, json!({"name": "c", "device_id": "vm", "admin_state_up": false})).await;
    for (query, expected) in [
        (format!("network_id={}", id(&left)), "ab"),
        (format!("network_id={}&network_id={}&device_id=vm", id(&left), id(&right)), "ac"),
        (format!("id={}&id={}&id=junk&name=b", id(&a), id(&b)), "b"),
        (format!("fixed_ips=subnet_id={}&fixed_ips=ip_address_substr=0.3", id(&subnet)), "b"),
        (format!("mac_address={}", a["mac_address"].as_str().unwrap().to_uppercase()), "a"),
        (format!("changed_since={}", a["created_at"].as_str().unwrap()), "abc"),
    ]
    .into_iter()
    .chain(
        [
            ("network_id=junk", ""),
            ("device_id=", "b"),
            ("device_id=&device_id=vm", "abc"),
            ("binding:host_id=h", "b"),
            ("tenant_id=p", "a"),
            ("admin_state_up=0&status=DOWN", "c"),
            ("fixed_ips=ip_address=10.0.0.2", "a"),
            ("changed_since=2999-01-01T00:00:00", ""),
            ("tags=x,y", "a"),
            ("tags-any=y,z", "a"),
            ("not-tags=x,y", "bc"),
            ("not-tags-any=x,y", "c"),
        ]
        .map(|(query, expected)| (query.to_owned(), expected)),
    ) {
        assert_eq!(
            names(&cloud.list("port", &format!("{query}&{BY_NAME}")).await).concat(),
            expected,
            "{query}"
        );
    }
    assert_eq!(cloud.list("port", "name=a&fields=name&fields=unknown").await, [json!({"name": "a"})]);
    for query in
        ["speed=1", "fixed_ips=x", "sort_key=tags&sort_dir=asc", "sort_key=id&sort_dir=up", "sort_key=id"]
    {
        cloud.get(&format!("ports?{query}")).await.refused(400, "HTTPBadRequest");
    }
}

#[tokio::test]
async fn tags_are_edited_one_at_a_time_or_together() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let tags = path("network", &network) + "/tags";
    cloud.send("PUT", &tags, json!({"tags": ["old"]})).await.expect(200);
    cloud.send("PUT", &tags, json!({"tags": ["b"]})).await.expect(200);
    cloud.send("POST", &tags, json!({"tags": ["c"]})).await.expect(200);
    cloud.send("PUT", &format!("{tags}/a%2F%20z"), "").await.expect(201);
    assert_has(
        &cloud.show("network", &network).await,
        json!({"tags": ["a/ z", "b", "c"], "revision_number": 5}),
    );
    cloud.get(&format!("{tags}/b")).await.expect(204);
    cloud.send("DELETE", &format!("{tags}/b"), "").await.expect(204);
    cloud.get(&format!("{tags}/b")).await.refused(404, "TagNotFound");
    cloud.send("DELETE", &tags, "").await.expect(204);
    assert_eq!(cloud.get(&tags).await.expect(200), json!({"tags": []}));
}

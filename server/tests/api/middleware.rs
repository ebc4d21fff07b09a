//! CORS, and links behind a proxy.

use deuteron_server::Cors;

use crate::harness::*;

const DASHBOARD: &str = "https://dashboard.example";

fn granted(answer: &Answer) -> Vec<String> {
    let grants = answer.headers.iter().filter_map(|(name, value)| {
        Some(format!("{}: {}", name.as_str().strip_prefix("access-control-")?, value.to_str().unwrap()))
    });
    let mut grants: Vec<_> = grants.collect();
    grants.sort();
    grants
}

#[tokio::test]
async fn only_named_origins_methods_and_headers_are_granted() {
    let cors = Cors { expose_headers: vec!["x-a".parse().unwrap()], ..Cors::new(vec![DASHBOARD.into()]) };
    let cloud = Cloud::configured(|config| config.http.cors = Some(cors)).await;
    let preflight = async |origin, method, headers| {
        let client = cloud
            .with_header("origin", origin)
            .with_header("access-control-request-method", method)
            .with_header("access-control-request-headers", headers);
        let answer = client.send("OPTIONS", "networks", "").await;
        assert_eq!(answer.status, 200);
        assert!(answer.headers["vary"].to_str().unwrap().starts_with("origin"));
        granted(&answer)
    };
    let origin = format!("allow-origin: {DASHBOARD}");
    assert_eq!(
        preflight(DASHBOARD, "PUT", "X-Auth-Token, content-type").await,
        [
            "allow-credentials: true",
            "allow-headers: X-Auth-Token, content-type",
            "allow-methods: PUT",
            &origin,
            "max-age: 3600"
        ]
    );
    assert_eq!(preflight("https://dashboard.example.org", "PUT", "").await, [""; 0]);
    assert_eq!(preflight(DASHBOARD, "TRACE", "").await, [""; 0]);
    assert_eq!(preflight(DASHBOARD, "PUT", "x-auth-token, x-other").await, [""; 0]);

    // A page must be able to read errors too.
    for path in ["networks", "nothing", "/nothing"] {
        let answer = cloud.with_header("origin", DASHBOARD).get(path).await;
        assert_eq!(granted(&answer), ["allow-credentials: true", &origin, "expose-headers: x-a"]);
    }
    assert_eq!(granted(&cloud.with_header("origin", "null").get("networks").await), [""; 0]);
    let closed = Cloud::start().await;
    assert_eq!(granted(&closed.with_header("origin", DASHBOARD).get("networks").await), [""; 0]);
}

#[tokio::test]
async fn a_wildcard_origin_gets_no_credentials() {
    let cors = Cors {
        expose_headers: vec!["x-a".parse().unwrap()],
        ..Cors::new(vec![DASHBOARD.into(), "*".into()])
    };
    let cloud = Cloud::configured(|config| config.http.cors = Some(cors)).await;
    let granted_to = async |origin| granted(&cloud.with_header("origin", origin).get("networks").await);
    assert_eq!(
        granted_to("https://other.example").await,
        ["allow-origin: https://other.example", "expose-headers: x-a"]
    );
    assert_eq!(granted_to(DASHBOARD).await[0], "allow-credentials: true");
}

/// What the links start with, in the list of versions and in a page of networks.
async fn link_root(cloud: &Cloud, headers: &[(&'static str, &str)]) -> String {
    let client =
        headers.iter().fold(Client::clone(cloud), |client, (name, value)| client.with_header(name, value));
    let versions = client.get("/").await.expect(200);
    let root = versions["versions"][0]["links"][0]["href"].as_str().unwrap().strip_suffix("/v2.0/").unwrap();
    cloud.network().await;
    let page = client.get("networks?limit=1").await.expect(200);
    let link = page["networks_links"][0]["href"].as_str().unwrap();
    assert!(link.starts_with(&format!("{root}/v2.0/networks?")), "{link}");
    root.into()
}

#[tokio::test]
async fn links_follow_a_proxy_only_when_it_is_believed() {
    let older = [
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "outer.example:8443, inner.example"),
        ("x-forwarded-prefix", "/networking/"),
    ];
    let cloud = Cloud::configured(|config| config.http.is_behind_proxy = true).await;
    assert_eq!(link_root(&cloud, &older).await, "https://outer.example:8443/networking");
    let standard = ("forwarded", "for=192.0.2.1;Proto=https;host=\"[2001:db8::1]:1\", host=inner");
    assert_eq!(link_root(&cloud, &[standard, older[1]]).await, "https://[2001:db8::1]:1");
    let malformed =
        [("x-forwarded-proto", "javascript"), ("x-forwarded-host", "a@b"), ("x-forwarded-prefix", "/a?b")];
    assert_eq!(link_root(&cloud, &malformed).await, cloud.url);

    let direct = Cloud::start().await;
    assert_eq!(link_root(&direct, &older).await, direct.url);
}

#[tokio::test]
async fn under_noauth_a_page_of_another_origin_cannot_call() {
    let cloud = Cloud::configured(|config| {
        config.http.cors = Some(Cors::new(vec![DASHBOARD.into()]));
        config.http.allowed_hosts = vec!["cloud.example".into()];
    })
    .await;
    let cases: [(&[(&str, &str)], bool); 12] = [
        (&[("origin", &cloud.url)], true),
        (&[("origin", &cloud.url), ("sec-fetch-site", "same-origin")], true),
        (&[("sec-fetch-site", "none")], true),
        (&[("origin", DASHBOARD), ("sec-fetch-site", "cross-site")], true),
        (&[("host", "Cloud.example:9696"), ("origin", "http://cloud.example:9696")], true),
        (&[("host", "[::1]:9696")], true),
        (&[("origin", "https://other.example")], false),
        (&[("origin", "http://127.0.0.1:1")], false),
        (&[("origin", "null")], false),
        (&[("sec-fetch-site", "same-site")], false),
        (&[("host", "other.example"), ("origin", "http://other.example")], false),
        (&[("host", "other.example"), ("sec-fetch-site", "same-origin")], false),
    ];
    for (headers, is_allowed) in cases {
        let page =
            headers.iter().fold(Client::clone(&cloud), |page, (name, value)| page.with_header(name, value));
        let write = page.send("POST", "networks", r#"{"network": {}}"#).await.status;
        let read = page.get("/deuteron/v1/enrolments").await.status;
        assert_eq!((write, read), if is_allowed { (201, 200) } else { (403, 403) }, "{headers:?}");
    }
    cloud.with_header("origin", DASHBOARD).get("/deuteron/v1/agent").await.expect(403);
}

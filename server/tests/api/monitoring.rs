//! Health, and who may read the metrics. The end-to-end tests give the metrics to a real parser.

use deuteron_server::outbox::OutboxConfig;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;
use crate::nova::mock::{Nova, event};
use crate::nova::of_a_server;

pub async fn metrics(client: &Client) -> (u16, String) {
    let response = client.request("GET", "/metrics").send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn a_drained_server_is_alive_and_not_ready() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("drain");
    let cloud = Cloud::configured(|config| config.http.drain_file = Some(file.clone())).await;
    cloud.get("/readyz").await.expect(200);
    std::fs::write(&file, "").unwrap();
    assert_eq!(
        cloud.get("/readyz").await.expect(503),
        json!({"database": true, "database_is_current": true, "in_service": false, "writer": true})
    );
    cloud.get("/healthz").await.expect(200);
}

#[tokio::test]
async fn the_backlog_is_what_nova_has_not_taken() {
    let mut nova = Nova::away();
    let outbox = OutboxConfig { nova: Some(nova.named()), ..OutboxConfig::default() };
    let cloud = Cloud::configured(|config| config.outbox = outbox).await;
    let shows = async |bytes: usize| {
        metrics(&cloud)
            .await
            .1
            .contains(&format!("deuteron_outbox_backlog_bytes{{destination=\"nova\"}} {bytes}\n"))
    };
    let port = cloud.port(&cloud.network().await, of_a_server()).await;
    cloud.delete("port", &port).await.expect(204);
    assert!(shows(event("vif-deleted", &port).to_string().len()).await);
    nova.listen();
    eventually(async || shows(0).await).await;
}

//! Keystone's list of where the cloud's services are.

use serde::Deserialize;

/// Read from a token, or from the answer to `GET /v3/auth/catalog`.
#[derive(Default, Deserialize)]
pub struct Catalog {
    #[serde(default)]
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    r#type: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Catalog {
    /// Those of every interface and region.
    pub(crate) fn urls(&self, kind: &str) -> impl Iterator<Item = &str> {
        let services = self.catalog.iter().filter(move |service| service.r#type == kind);
        services.flat_map(|service| &service.endpoints).map(|endpoint| endpoint.url.as_str())
    }

    /// The URL of the first of `interfaces` that a service of this type has.
    pub fn find(&self, kind: &str, interfaces: &[String], region: Option<&str>) -> Result<&str, String> {
        let services = self.catalog.iter().filter(|service| service.r#type == kind);
        let near = services.flat_map(|service| &service.endpoints).filter(|endpoint| {
            region.is_none() || endpoint.region_id.as_deref().or(endpoint.region.as_deref()) == region
        });
        let found =
            interfaces.iter().find_map(|wanted| near.clone().find(|endpoint| endpoint.interface == *wanted));
        found.map(|endpoint| endpoint.url.as_str()).ok_or_else(|| {
            let (interfaces, region) = (interfaces.join(" or "), region.unwrap_or("any region"));
            format!("the catalog has no {interfaces} {kind} endpoint in {region}")
        })
    }
}

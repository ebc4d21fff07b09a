//! The operator's settings that flows and answers to guests depend on.

use std::any::Any;
use std::fmt::Debug;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Settings {
    /// `u32::MAX` is a lease without end.
    pub dhcp_lease_seconds: u32,
    /// When DHCPv4 clients renew and rebind. Zero leaves that to follow from the lease.
    pub dhcp_renewal_seconds: u32,
    pub dhcp_rebinding_seconds: u32,
    /// DHCPv4 broadcasts to every client that has no address yet.
    pub dhcp_broadcast_reply: bool,
    /// With no final dot.
    pub dns_domain: String,
    /// Where guests find their own node's services, on every network.
    pub service_address: Ipv4Addr,
    /// Routers' IPv6 default route, where their external subnets name no gateway.
    pub ipv6_gateway: Option<Ipv6Addr>,
    /// For how long after a migration a port's idle TCP connections can still be taken up again.
    pub migration_grace_seconds: u32,
    /// The most nodes that a flood is tunnelled to without relays.
    pub flood_fanout: u16,
    pub features: FeatureSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dhcp_lease_seconds: 86_400,
            dhcp_renewal_seconds: 0,
            dhcp_rebinding_seconds: 0,
            dhcp_broadcast_reply: false,
            dns_domain: "openstacklocal".into(),
            service_address: Ipv4Addr::new(169, 254, 169, 254),
            ipv6_gateway: None,
            migration_grace_seconds: 900,
            flood_fanout: 256,
            features: FeatureSettings::default(),
        }
    }
}

/// The features' own settings, each found by its type.
#[derive(Clone, Debug, Default)]
pub struct FeatureSettings(Vec<Arc<dyn AnySettings>>);

trait AnySettings: Any + Debug + Send + Sync {}

impl<T: Any + Debug + Send + Sync> AnySettings for T {}

impl FeatureSettings {
    pub fn set<T: Any + Debug + Send + Sync>(&mut self, settings: T) {
        self.0.retain(|other| !(&**other as &dyn Any).is::<T>());
        self.0.push(Arc::new(settings));
    }

    /// The default, unless others were set.
    pub fn get<T: Any + Clone + Default>(&self) -> T {
        self.0
            .iter()
            .find_map(|settings| (&**settings as &dyn Any).downcast_ref::<T>())
            .cloned()
            .unwrap_or_default()
    }
}

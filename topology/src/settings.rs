//! The operator's settings that flows and answers to guests depend on.

use std::any::Any;
use std::fmt::Debug;
use std::net::Ipv6Addr;
use std::sync::Arc;

use crate::dhcp::DhcpSettings;

#[derive(Clone, Debug)]
pub struct Settings {
    pub dhcp: Arc<DhcpSettings>,
    /// Routers' IPv6 default route, where their external subnets name no gateway.
    pub ipv6_gateway: Option<Ipv6Addr>,
    /// For how long after a migration a port's idle TCP connections can still be taken up again.
    pub migration_grace_seconds: u32,
    /// For how long an appliance that moves may keep its old connections open.
    pub connection_drain_seconds: u32,
    /// The most nodes that a flood is tunnelled to without relays.
    pub flood_fanout: u16,
    /// The largest packet that fits every type of tunnel.
    pub tunnel_mtu: u16,
    pub features: FeatureSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dhcp: Arc::default(),
            ipv6_gateway: None,
            migration_grace_seconds: 900,
            connection_drain_seconds: 240,
            flood_fanout: 256,
            tunnel_mtu: 1450,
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

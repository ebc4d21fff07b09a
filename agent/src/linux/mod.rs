//! The kernel's namespaces, network devices and settings.

pub mod namespace;
pub mod netdev;
pub mod sysctl;

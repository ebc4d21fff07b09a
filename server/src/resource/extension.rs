//! An entry of `/v2.0/extensions`.

/// Tells clients that a part of the API is available.
#[derive(Clone, Copy)]
pub struct Extension {
    pub alias: &'static str,
    /// Neutron's name for it. Some clients, such as Manila, look an extension up by name.
    pub name: &'static str,
    pub description: &'static str,
}

//! What a feature adds to an import, besides its resources.

use super::{Lists, Report};

/// These rules apply even while the feature is disabled.
#[derive(Default)]
pub(crate) struct ImportRules {
    /// The collections to read even if the feature is disabled, so that the report lists what is lost.
    pub reported_paths: &'static [&'static str],
    /// The `device_owner` of ports that the feature creates for itself, which are not imported.
    pub internal_port_owners: &'static [&'static str],
    /// The name prefixes of such networks.
    pub internal_network_prefixes: &'static [&'static str],
    /// Attributes that each server computes for itself, and whose loss is not reported.
    pub derived_attributes: &'static [&'static str],
    /// Edits the lists before any record is created.
    pub translate: Option<fn(&mut Lists, &mut Report)>,
}

//! The URL prefixes under which resources are served.

use crate::error::ErrorMembers;

pub(super) const RESOURCE_PATHS: &str = "/v2.0/{*path}";

/// The API of another OpenStack service, which a feature serves beside the Networking API.
#[derive(Clone, Copy)]
pub(crate) struct SecondaryApi {
    /// Its type in Keystone's catalog and in access rules.
    pub service_type: &'static str,
    /// A root for this service's endpoint alone. Its paths are also served without it.
    pub root: &'static str,
    /// The first segment of its resources' paths, which follows either `/v2/` or `/v2.0/`.
    pub prefix: &'static str,
    /// The version document lists v2.0 up to this minor version.
    pub minor_version: u8,
    pub error_members: ErrorMembers,
}

/// A secondary API as it is mounted. A disabled one has no resources, but keeps its error format.
#[derive(Clone)]
pub(crate) struct MountedApi {
    pub(super) api: SecondaryApi,
    pub(super) is_enabled: bool,
    pub(super) patterns: Vec<String>,
}

impl MountedApi {
    pub fn new(api: SecondaryApi, is_enabled: bool) -> Self {
        let patterns =
            |root| ["v2.0", "v2"].map(|version| format!("{root}/{version}/{}/{{*path}}", api.prefix));
        Self { api, is_enabled, patterns: ["", api.root].map(patterns).concat() }
    }
}

pub(crate) struct Paths(pub Vec<MountedApi>);

impl Paths {
    /// The secondary API that has this route pattern.
    pub(super) fn api_of(&self, pattern: &str) -> Option<&SecondaryApi> {
        self.0.iter().find(|it| it.patterns.iter().any(|own| own == pattern)).map(|it| &it.api)
    }

    /// Returns a path's root, which may be empty, and what follows the version, without `.json` or a final slash.
    pub(super) fn split<'p>(&self, path: &'p str) -> Option<(&'static str, &'p str)> {
        let rooted = self.0.iter().find_map(|it| Some((it.api.root, path.strip_prefix(it.api.root)?)));
        let (root, path) = rooted.unwrap_or(("", path));
        let path = path.strip_prefix("/v2.0/").or_else(|| path.strip_prefix("/v2/"))?.trim_end_matches('/');
        Some((root, path.strip_suffix(".json").unwrap_or(path)))
    }
}

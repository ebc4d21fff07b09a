//! Maps a path to its route pattern, so that clients cannot create new metric labels.

use std::collections::HashMap;
use std::sync::Arc;

use crate::resource::Registry;

const ROOT: &str = "/v2.0/";
const ANY: &str = "{id}";

/// By their first segment below the root, and the most exact first.
pub(super) struct RouteLabels(HashMap<String, Vec<Arc<str>>>);

impl RouteLabels {
    pub fn of(registry: &Registry) -> Self {
        let collections = registry.endpoints().flat_map(|endpoint| {
            ["", "/*", "/*/tags", "/*/tags/*"].map(|rest| format!("{}{rest}", endpoint.names().path))
        });
        let others = registry.custom_routes().into_iter().map(|(_, pattern)| pattern);
        let mut all: Vec<_> =
            collections.chain(others).chain(["extensions", "extensions/*"].map(Into::into)).collect();
        all.sort_by_key(|pattern| pattern.matches('*').count());
        let mut patterns = HashMap::<_, Vec<_>>::new();
        for pattern in all {
            let first = pattern.split('/').next().unwrap_or_default().to_owned();
            patterns.entry(first).or_default().push(format!("{ROOT}{}", pattern.replace('*', ANY)).into());
        }
        Self(patterns)
    }

    pub fn find(&self, path: &str) -> Option<&Arc<str>> {
        let candidates = self.0.get(path.split('/').next()?)?;
        candidates.iter().find(|pattern| {
            let mut segments = path.split('/');
            pattern[ROOT.len()..]
                .split('/')
                .all(|wanted| segments.next().is_some_and(|found| wanted == ANY || wanted == found))
                && segments.next().is_none()
        })
    }
}

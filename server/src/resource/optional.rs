//! Plugins that are switched off. Their records may still exist and cause flows, so their callbacks
//! stay, and keep those whole. Only what clients would see is taken away.

use deuteron_topology::Record;

use super::Resource;

/// How many attributes, filters and actions a resource has.
pub(crate) type Extent = [usize; 3];

pub(crate) trait Retractable {
    fn extent(&self) -> Extent;

    /// Takes away what was added since it had that extent or, with none, its collection.
    fn retract(&mut self, extent: Option<Extent>);
}

impl<R: Record> Retractable for Resource<R> {
    fn extent(&self) -> Extent {
        [self.attributes.len(), self.filters.len(), self.actions.len()]
    }

    fn retract(&mut self, extent: Option<Extent>) {
        let Some([attributes, filters, actions]) = extent else { return self.names.path = "" };
        self.attributes.truncate(attributes);
        self.filters.truncate(filters);
        self.actions.truncate(actions);
    }
}

//! Hides disabled plugins. Their records may still exist and cause flows, so their callbacks stay and keep
//! those records consistent. Only what clients would see is removed.

use deuteron_topology::Record;

use super::Resource;

/// How many attributes, filters and actions a resource has.
pub(crate) type Checkpoint = [usize; 3];

pub(crate) trait Disable {
    fn checkpoint(&self) -> Checkpoint;

    /// Removes what was added after the checkpoint. With no checkpoint, it hides the whole collection.
    fn hide_since(&mut self, checkpoint: Option<Checkpoint>);
}

impl<R: Record> Disable for Resource<R> {
    fn checkpoint(&self) -> Checkpoint {
        [self.attributes.len(), self.filters.len(), self.actions.len()]
    }

    fn hide_since(&mut self, checkpoint: Option<Checkpoint>) {
        let Some([attributes, filters, actions]) = checkpoint else { return self.names.path = "" };
        self.attributes.truncate(attributes);
        self.filters.truncate(filters);
        self.actions.truncate(actions);
    }
}

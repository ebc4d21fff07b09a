//! The changes of one write, or of a batch of writes, before they are committed.

use deuteron_topology::{FastMap, Model, RecordRef, Stored};

use crate::outbox::Message;

pub(crate) type Effect = Box<dyn FnOnce() + Send>;
pub(crate) type Bodies = FastMap<RecordRef, (Stored, String)>;

/// A private copy of the model for one write to change. It is thrown away if the write fails.
pub struct Draft {
    pub model: Model,
    pub messages: Vec<Message>,
    /// Run in the order of the writes, once they are durable and published.
    pub after_commit: Vec<Effect>,
    /// The JSON of some changed records. A long write encodes its own, to save the writer's time.
    pub(crate) bodies: Bodies,
}

impl Draft {
    pub fn of(model: Model) -> Self {
        Self { model, messages: Vec::new(), after_commit: Vec::new(), bodies: Bodies::default() }
    }
}

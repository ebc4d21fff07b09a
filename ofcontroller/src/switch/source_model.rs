//! The model that a program came from. Failing closed must read that one, and not the newest, in which
//! a deferred project may have moved on.

use deuteron_topology::Model;
use tokio::sync::watch;

pub struct SourceModel {
    /// Kept only while it is needed. A snapshot that each idle session kept would hold on to old records.
    own: Option<Model>,
    /// The compiler's. It gives the same program, or else a new target is on its way.
    compiled: watch::Receiver<Model>,
}

impl SourceModel {
    pub fn new(own: Option<Model>, compiled: watch::Receiver<Model>) -> Self {
        Self { own, compiled }
    }

    /// The same model each time, until [`Self::release`].
    pub fn model(&mut self) -> Model {
        self.own.get_or_insert_with(|| self.compiled.borrow().clone()).clone()
    }

    pub fn release(&mut self) {
        self.own = None;
    }
}

#[cfg(test)]
mod tests {
    use deuteron_topology::Revision;

    use super::*;

    fn at(revision: i64) -> Model {
        let mut model = Model::default();
        model.edition.revision = Revision(revision);
        model
    }

    #[test]
    fn a_program_keeps_its_own_model_while_the_compiler_moves_on() {
        let (compiler, compiled) = watch::channel(at(2));
        let mut source = SourceModel::new(Some(at(1)), compiled);
        assert_eq!(source.model().revision().0, 1);
        source.release();
        assert_eq!(source.model().revision().0, 2);
        compiler.send_replace(at(3));
        assert_eq!(source.model().revision().0, 2);
    }
}

//! What a client may conclude from the answers that it got, and no more.

use deuteron_tests::Value;

use super::kinds::Kind;

/// One record, which only one worker writes. Its name is never used again.
#[derive(Debug, Default)]
pub struct Entry {
    pub name: String,
    /// As it was last acknowledged or read. `None` while it is not known to have been made.
    pub known: Option<Value>,
    /// Changes that got no clear answer. A frozen server may still make one, after any later change.
    pub unanswered: Vec<Value>,
    pub may_be_deleted: bool,
    pub is_deleted: bool,
}

impl Entry {
    /// Holds a read that began after the last answer against all that is known.
    pub fn check(&mut self, kind: &Kind, read: Option<&Value>) {
        match (read, &self.known) {
            (None, None) => {}
            (None, Some(_)) => {
                assert!(self.may_be_deleted, "a record was lost: {self:?}");
                self.is_deleted = true;
            }
            (Some(read), known) => {
                assert!(!self.is_deleted, "a deleted record is back: {read}");
                if let Some(known) = known {
                    let agrees = |fields: &[&str], with: &Value| fields.iter().all(|it| read[it] == with[it]);
                    let is_explained = agrees(&kind.constant_fields(), known)
                        && self.unanswered.iter().chain([known]).any(|written| agrees(kind.written, written))
                        && read["revision_number"].as_u64() >= known["revision_number"].as_u64();
                    assert!(is_explained, "a write was lost: read {read}, after {self:?}");
                }
                self.known = Some(read.clone());
            }
        }
    }

    pub fn id(&self) -> Option<&str> {
        self.known.as_ref().filter(|_| !self.is_deleted)?["id"].as_str()
    }
}

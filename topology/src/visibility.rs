//! What a caller may see of the model.

use crate::{Kind, Model, RecordRef};

pub trait Visibility {
    /// Whether nodes and bridges are visible.
    fn is_operator(&self) -> bool;
    fn records(&self, model: &Model, kind: Kind) -> Vec<RecordRef>;
    /// `attribute` is named as in the API.
    fn shows(&self, model: &Model, record: RecordRef, attribute: &str) -> bool;
}

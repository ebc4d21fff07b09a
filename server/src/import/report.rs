//! The result of an import.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::resource::Object;

const MAX_REFUSALS: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub is_stored: bool,
    /// How many of each list, by its path.
    pub carried: BTreeMap<String, usize>,
    pub losses: Vec<Loss>,
    /// The aliases that only the other server lists.
    pub missing_extensions: Vec<String>,
    /// If any record is refused, none is stored.
    pub refused: usize,
    /// The first of those.
    pub refusals: Vec<Refusal>,
}

/// Records that are left out, in whole or in part, for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub path: String,
    pub reason: String,
    pub ids: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub path: String,
    pub id: String,
    pub reason: String,
}

impl Report {
    pub(super) fn add_loss(&mut self, path: &str, item: &Object, reason: &str) {
        match self.losses.iter_mut().find(|loss| loss.path == path && loss.reason == reason) {
            Some(loss) => loss.ids.push(label(item)),
            None => {
                self.losses.push(Loss { path: path.into(), reason: reason.into(), ids: vec![label(item)] })
            }
        }
    }

    pub(crate) fn add_lost_attribute(&mut self, path: &str, item: &Object, name: &str) {
        self.add_loss(path, item, &format!("the value of {name} is not kept"));
    }

    pub(super) fn refuse(&mut self, path: &str, item: &Object, reason: impl ToString) {
        self.refused += 1;
        if self.refusals.len() < MAX_REFUSALS {
            self.refusals.push(Refusal { path: path.into(), id: label(item), reason: reason.to_string() });
        }
    }
}

/// A quota has no id, and goes by its project.
fn label(item: &Object) -> String {
    let id = ["id", "project_id", "tenant_id"].iter().find_map(|key| item.get(*key).and_then(Json::as_str));
    id.unwrap_or("(no id)").into()
}

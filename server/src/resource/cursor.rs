//! Allocates keys, segment ids and slots in rotation.
//!
//! A number that was just released is therefore the last to be reused, and concurrent writes choose different
//! numbers.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use deuteron_topology::{Model, Space};

/// Where the search goes on in each space's range. It starts at random, away from other servers'.
static CURSORS: Mutex<BTreeMap<(Space, u128), u128>> = Mutex::new(BTreeMap::new());

/// `range` must not be empty.
pub(crate) fn next_free(model: &Model, space: Space, range: RangeInclusive<u128>) -> Option<u128> {
    let mut cursors = CURSORS.lock().unwrap_or_else(PoisonError::into_inner);
    let cursor = cursors.entry((space, *range.start())).or_insert_with(|| rand::random_range(range.clone()));
    let free = model.free_from(space, range, *cursor)?;
    *cursor = free.saturating_add(1);
    Some(free)
}

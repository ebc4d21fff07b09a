//! Bounds what each caller may have in progress, so that none can crowd out another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Quota {
    per_caller: usize,
    /// By slot, so it has at most 65,536 entries.
    callers: Mutex<HashMap<u16, Arc<Semaphore>>>,
}

impl Quota {
    pub fn new(per_caller: usize) -> Self {
        Self { per_caller, callers: Mutex::default() }
    }

    /// The share is given back when it is dropped.
    pub fn take(&self, slot: u16) -> Option<OwnedSemaphorePermit> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        let shares = callers.entry(slot).or_insert_with(|| Arc::new(Semaphore::new(self.per_caller)));
        shares.clone().try_acquire_owned().ok()
    }
}

//! What the table knows of the call chain around a call that waits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::Moment;
use crate::model::timing::SUSPECT_WAIT;
use crate::store::Key;

/// Shared by the tickets of a call that may wait while it holds keys: it is nested, or has several.
#[derive(Debug)]
pub(crate) struct Nesting {
    /// The keys of the enclosing calls, on any manager, outermost first.
    held: Vec<Key>,
    /// A body of the same manager makes the call, so a shutdown's grace covers it too.
    pub(super) has_grace: bool,
    /// When the call's wait begins to look like a deadlock.
    pub(super) suspect_at: Moment,
    is_reported: AtomicBool,
}

impl Nesting {
    pub fn new(held: Vec<Key>, has_grace: bool, began: Moment) -> Self {
        Self {
            held,
            has_grace,
            suspect_at: began + SUSPECT_WAIT,
            is_reported: AtomicBool::new(false),
        }
    }

    /// The keys to name in a warning, with the call's `own` last. It gives them once, as a call warns once.
    pub(super) fn take_keys(&self, own: impl Iterator<Item = Key>) -> Option<Vec<Key>> {
        let keys = Vec::from_iter(self.held.iter().cloned().chain(own));
        (!keys.is_empty() && !self.is_reported.swap(true, Relaxed)).then_some(keys)
    }
}

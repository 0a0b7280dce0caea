//! What the table knows of the call chain around a call that waits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::Moment;
use crate::model::timing::SUSPECT_WAIT;
use crate::store::Key;

/// Shared by the tickets of one call that runs inside other locked calls.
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

    /// The keys to name in a warning. It gives them once, as a call warns once.
    pub(super) fn take_keys(&self) -> Option<Vec<Key>> {
        (!self.is_reported.swap(true, Relaxed)).then(|| self.held.clone())
    }
}

//! One call's use of one key.

use std::sync::{Arc, OnceLock};

use tokio::sync::Semaphore;

use crate::engine::{Handle, Ticket};
use crate::model::Access;
use crate::store::Lane;

/// Gives the key up when dropped, at whatever stage. A nested call keeps the outer call's use
/// alive, so the key is freed when the last of them ends.
#[derive(Debug)]
pub(crate) struct KeyUse {
    pub manager: Handle,
    pub ticket: Arc<Ticket>,
    /// Whether its call is re-entrant.
    pub admits_nested: bool,
    origin: Origin,
    /// Lets in one at a time of the calls that are nested directly in this one. Most have none.
    nested_slot: OnceLock<Box<Semaphore>>,
}

#[derive(Debug)]
enum Origin {
    Queue,
    Outer(Arc<KeyUse>),
    Ended,
}

impl KeyUse {
    /// Puts the ticket in the key's queue.
    pub fn queue(manager: &Handle, ticket: Ticket, admits_nested: bool, via: Lane) -> Arc<Self> {
        let queued = Arc::new(Self {
            manager: manager.clone(),
            ticket: Arc::new(ticket),
            admits_nested,
            origin: Origin::Queue,
            nested_slot: OnceLock::new(),
        });
        manager.engine().arrive(&queued.ticket, via);
        queued
    }

    /// Enters under this call's hold, once the nested calls that came earlier have ended.
    pub async fn nest(self: Arc<Self>) -> Arc<Self> {
        if self.nested_calls_exclude_each_other()
            && let Ok(slot) = self.nested_slot().acquire().await
        {
            slot.forget();
        }
        Arc::new(Self {
            manager: self.manager.clone(),
            ticket: self.ticket.clone(),
            admits_nested: true,
            origin: Origin::Outer(self),
            nested_slot: OnceLock::new(),
        })
    }

    fn nested_slot(&self) -> &Semaphore {
        self.nested_slot.get_or_init(|| Box::new(Semaphore::new(1)))
    }

    pub fn nested_calls_exclude_each_other(&self) -> bool {
        self.ticket.terms.access != Access::Read
    }

    pub fn is_nested(&self) -> bool {
        matches!(self.origin, Origin::Outer(_))
    }

    /// Like a drop, but a caller that will wait for the release chooses the lane that sends it.
    pub fn close(self: Arc<Self>, via: Lane) {
        if let Some(mut last) = Arc::into_inner(self)
            && let Some(outer) = last.end(via)
        {
            outer.close(via);
        }
    }

    /// Returns the outer call's use, if any. A second call does nothing.
    fn end(&mut self, via: Lane) -> Option<Arc<Self>> {
        match std::mem::replace(&mut self.origin, Origin::Ended) {
            Origin::Queue => {
                self.manager.engine().leave(&self.ticket, via);
                None
            }
            Origin::Outer(outer) => {
                if outer.nested_calls_exclude_each_other() {
                    outer.nested_slot().add_permits(1);
                }
                Some(outer)
            }
            Origin::Ended => None,
        }
    }
}

impl Drop for KeyUse {
    fn drop(&mut self) {
        self.end(Lane::Cleanup);
    }
}

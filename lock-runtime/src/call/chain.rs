//! The call chain: the keys of the bodies that are running the current call, which may re-enter them.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::task;

use super::key_use::KeyUse;
use crate::engine::Handle;
use crate::store::Key;

thread_local! {
    /// The keys of the bodies that are on this thread's stack right now, outermost first.
    /// The task id keeps out tasks that a body polls itself, as in a `LocalSet`.
    static CHAIN: RefCell<Vec<(Option<task::Id>, Arc<KeyUse>)>> = const { RefCell::new(Vec::new()) };
}

/// The innermost use in the chain that belongs to `manager` and is wanted.
pub(super) fn find(manager: &Handle, is_wanted: impl Fn(&KeyUse) -> bool) -> Option<Arc<KeyUse>> {
    CHAIN.with_borrow(|chain| {
        let found = chain.iter().rfind(|(task, outer)| {
            outer.manager.is(manager) && is_wanted(outer) && *task == task::try_id()
        });
        found.map(|(_, outer)| outer.clone())
    })
}

/// The whole chain, for a body that may go on in another task. The copy keeps its keys held.
pub(super) fn capture() -> Vec<Arc<KeyUse>> {
    CHAIN.with_borrow(|chain| {
        let of_this_task = chain.iter().filter(|(task, _)| *task == task::try_id());
        of_this_task.map(|(_, outer)| outer.clone()).collect()
    })
}

/// The key of each hold in the chain, outermost first.
pub(super) fn keys() -> Vec<Key> {
    CHAIN.with_borrow(|chain| {
        let holds =
            (chain.iter()).filter(|(task, outer)| *task == task::try_id() && !outer.is_nested());
        holds.map(|(_, outer)| outer.ticket.key.clone()).collect()
    })
}

/// Adds `uses` to the chain for one poll of a body, or for the whole of a blocking one.
pub(super) fn extend(uses: &[Arc<KeyUse>]) -> Extension {
    Extension {
        outer_len: join_extension(uses),
    }
}

/// Adds `uses` to the innermost [`Extension`], and returns the chain's length before that.
pub(super) fn join_extension(uses: &[Arc<KeyUse>]) -> usize {
    let task = task::try_id();
    CHAIN.with_borrow_mut(|chain| {
        let outer_len = chain.len();
        chain.extend(uses.iter().map(|key_use| (task, key_use.clone())));
        outer_len
    })
}

/// When dropped, cuts the chain back to what it was.
pub(super) struct Extension {
    outer_len: usize,
}

impl Drop for Extension {
    fn drop(&mut self) {
        CHAIN.with_borrow_mut(|chain| chain.truncate(self.outer_len));
    }
}

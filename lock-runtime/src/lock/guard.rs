//! Ownership of a hold.

use std::fmt;

use super::{Held, Sql};
use crate::call::Hold;
use crate::error::LockError;
use crate::model::OnCancel;
use crate::store::Lane;

/// A lock from [`Lock::acquire`](crate::Lock::acquire). It offers all that [`Held`] does.
///
/// Dropping it releases the lock in the background, from any thread, unless
/// [`on_cancel`](crate::Lock::on_cancel) says otherwise. Nothing stops the code that holds a guard
/// when the lock is lost: check [`is_held`](Self::is_held), or prefer [`Lock::run`](crate::Lock::run).
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    hold: Hold,
    held: Held,
    /// A drop is a guard's usual end, unless it has asked for its key to be kept.
    is_cut_by_drop: bool,
}

impl LockGuard {
    pub(super) fn new(hold: Hold, on_cancel: Option<OnCancel>) -> Self {
        Self {
            held: Held(hold.view.clone()),
            hold,
            is_cut_by_drop: on_cancel.is_some_and(|it| it != OnCancel::Release),
        }
    }

    /// A view of the hold to keep, or to send to another task. It does not keep the lock.
    pub fn held(&self) -> Held {
        self.held.clone()
    }

    /// As [`Held::fencing_token`].
    pub fn fencing_token(&self) -> u64 {
        self.held.fencing_token()
    }

    /// As [`Held::fencing_token_for`].
    pub fn fencing_token_for(&self, key: impl AsRef<str>) -> Option<u64> {
        self.held.fencing_token_for(key)
    }

    /// As [`Held::fence`], with the same errors.
    pub fn fence(&self, sql: Sql) -> Result<String, LockError> {
        self.held.fence(sql)
    }

    /// As [`Held::is_held`].
    pub fn is_held(&self) -> bool {
        self.held.is_held()
    }

    /// As [`Held::lost`].
    pub fn lost(&self) -> impl Future<Output = ()> {
        self.held.lost()
    }

    /// As [`Held::stopping`].
    pub fn stopping(&self) -> impl Future<Output = ()> {
        self.held.stopping()
    }

    /// Releases the lock, and waits for the store to confirm it, for one request timeout at most.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock had been lost. A release that merely fails is no error:
    /// it is retried in the background, and the lease is the backstop.
    ///
    /// # Cancel safety
    ///
    /// The lock is released even if the future is dropped, polled or not.
    pub fn release(mut self) -> impl Future<Output = Result<(), LockError>> {
        self.hold.finish_body();
        async move { self.hold.release(Lane::Caller).await }
    }

    /// [`release`](Self::release) for code that is not async. It needs no runtime, and inside one
    /// it blocks the thread.
    ///
    /// # Errors
    ///
    /// As for [`release`](Self::release).
    pub fn release_blocking(mut self) -> Result<(), LockError> {
        self.hold.release_blocking()
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        match self.is_cut_by_drop {
            true => self.hold.cut_body(),
            false => self.hold.finish_body(),
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.held).finish()
    }
}

//! Ownership of a hold.

use std::fmt;
use std::time::Duration;

use super::{Held, Sql};
use crate::call::Hold;
use crate::error::LockError;
use crate::model::{OnCancel, Voucher};
use crate::store::Lane;

/// A lock from [`Lock::acquire`](crate::Lock::acquire). It offers all that [`Held`] does.
///
/// Dropping it releases the lock in the background, from any thread, unless
/// [`on_cancel`](crate::Lock::on_cancel) says otherwise. Nothing stops the code that holds a guard
/// when the lock is lost: check [`is_held`](Self::is_held), or prefer [`Lock::run`](crate::Lock::run).
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    pub(crate) hold: Hold,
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

    /// Ends the guard, and keeps its key taken for `time` with no process behind it. Whoever has
    /// the voucher can [`resume`](crate::Lock::resume) the lock until then. Its note stays visible.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_runtime::LockError> {
    /// # let locks = lock_runtime::LockManager::in_memory();
    /// let guard = locks.lock("doc:7").note("ann").acquire().await?;
    /// let voucher = guard.detach(Duration::from_secs(600)).await?;
    /// // In a later request, or another process:
    /// let guard = locks.lock("doc:7").resume(&voucher).acquire().await?;
    /// guard.release().await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock had been lost, and [`LockError::Unavailable`] if the store
    /// doesn't confirm it within a request timeout. [`LockError::Refused`] unless the guard has one
    /// exclusive key and no `min_hold`, and `time` is from 100 ms to the manager's `max_lease`.
    /// After any error the manager frees the key.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, polled or not, the manager frees the key.
    pub fn detach(mut self, time: Duration) -> impl Future<Output = Result<Voucher, LockError>> {
        self.hold.finish_body();
        async move { self.hold.detach(time).await }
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

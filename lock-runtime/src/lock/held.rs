//! What a body knows of its lock.

use std::fmt;

use crate::call::HoldView;

/// A view of a hold: its fencing token, and whether it still stands.
///
/// It is owned and cloneable, so it can go to another task. It does not keep the lock.
///
/// ```
/// # use lock_runtime::{LockError, LockManager};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// let locks = LockManager::in_memory();
/// let held = locks.lock("report").run(|held| async move {
///     assert!(held.is_held());
///     held
/// }).await?;
/// assert!(!held.is_held());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Held(pub(crate) HoldView);

impl Held {
    /// A number below 2^53. An exclusive holder's is greater than that of every earlier one.
    ///
    /// Send it with each write, and have the resource refuse one that is lower than the highest it
    /// has seen: that stops a holder which lost the lock while its write was on the way.
    /// With several keys it is the token of the first in sorted order. Tokens of readers and
    /// permit holders are in no promised order. Under `when(false)` it is 0.
    pub fn fencing_token(&self) -> u64 {
        self.0.first_token()
    }

    /// The fencing token of one of the keys, or `None` if it is not among them.
    /// Give the key without the manager's prefix.
    pub fn fencing_token_for(&self, key: impl AsRef<str>) -> Option<u64> {
        let found = self
            .0
            .tickets
            .binary_search_by_key(&key.as_ref(), |ticket| self.0.name(ticket));
        found.ok().map(|index| self.0.tickets[index].token())
    }

    /// Whether every key is still held. It makes no request, so a long computation can ask often.
    /// Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Waits until the hold has ended, by loss or by release. Under `when(false)` it never returns.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        self.0.ended().await;
    }

    /// Waits until the manager's [`shutdown`](crate::LockManager::shutdown) has begun, or the hold
    /// has ended. A long body that ends on this hands its lock over without using up the grace.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn stopping(&self) {
        tokio::select! {
            () = self.0.shutdown_begun() => {}
            () = self.0.ended() => {}
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self
            .0
            .tickets
            .iter()
            .map(|ticket| self.0.name(ticket))
            .collect();
        f.debug_struct("Held")
            .field("keys", &keys)
            .field("fencing_token", &self.fencing_token())
            .field("is_held", &self.is_held())
            .finish()
    }
}

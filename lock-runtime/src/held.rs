//! What a body knows of its lock.

use std::fmt;
use std::sync::Arc;

use futures_util::future::select_all;

use crate::LockError;
use crate::clock::Clock;
use crate::ticket::Ticket;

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
pub struct Held {
    /// Sorted by key. Empty under `when(false)`.
    tickets: Vec<Arc<Ticket>>,
    prefix_len: usize,
    clock: Clock,
}

impl Held {
    pub(crate) fn new(tickets: Vec<Arc<Ticket>>, prefix_len: usize, clock: Clock) -> Self {
        Self {
            tickets,
            prefix_len,
            clock,
        }
    }

    /// A number greater than that of every earlier exclusive holder of the key, and below 2^53.
    ///
    /// Send it with each write, and have the resource refuse one that is lower than the highest it
    /// has seen: that stops a holder which lost the lock while its write was on the way.
    /// With several keys it is the token of the first in sorted order. Tokens of readers and
    /// permit holders are in no promised order. Under `when(false)` it is 0.
    pub fn fencing_token(&self) -> u64 {
        self.tickets.first().map_or(0, |ticket| ticket.token())
    }

    /// The fencing token of one of the keys, or `None` if it is not among them.
    /// Give the key without the manager's prefix.
    pub fn fencing_token_for(&self, key: impl AsRef<str>) -> Option<u64> {
        let found = self
            .tickets
            .binary_search_by_key(&key.as_ref(), |ticket| self.name(ticket));
        found.ok().map(|index| self.tickets[index].token())
    }

    /// Whether every key is still held. It makes no request, so a long computation can ask often.
    /// Once false, it stays false.
    pub fn is_held(&self) -> bool {
        let now = self.clock.now();
        !self.tickets.is_empty() && self.tickets.iter().all(|ticket| ticket.is_held(now))
    }

    /// Waits until the hold has ended, by loss or by release. Under `when(false)` it never returns.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        match &self.tickets[..] {
            [] => std::future::pending().await,
            [ticket] => ticket.ended().await,
            tickets => {
                drop(select_all(tickets.iter().map(|ticket| Box::pin(ticket.ended()))).await)
            }
        }
    }

    pub(crate) fn loss(&self) -> Option<LockError> {
        self.tickets.iter().find_map(|ticket| {
            let reason = ticket.loss(|| self.clock.now())?;
            let key = self.name(ticket).to_owned();
            Some(LockError::Lost { key, reason })
        })
    }

    pub(crate) async fn released(&self) {
        for ticket in &self.tickets {
            ticket.released().await;
        }
    }

    fn name<'a>(&self, ticket: &'a Ticket) -> &'a str {
        &ticket.key[self.prefix_len..]
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self
            .tickets
            .iter()
            .map(|ticket| self.name(ticket))
            .collect();
        f.debug_struct("Held")
            .field("keys", &keys)
            .field("fencing_token", &self.fencing_token())
            .field("is_held", &self.is_held())
            .finish()
    }
}

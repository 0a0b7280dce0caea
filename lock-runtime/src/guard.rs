//! Ownership of a hold.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::frame::Frame;
use crate::observe::Observation;
use crate::{Held, LockError, LossReason};

/// A lock from [`Lock::acquire`](crate::Lock::acquire). It offers all that [`Held`] does.
///
/// Dropping it releases the lock in the background, from any thread. Nothing stops the code that
/// holds a guard when the lock is lost: check [`Held::is_held`], or prefer
/// [`Lock::run`](crate::Lock::run).
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    pub(crate) frames: Vec<Arc<Frame>>,
    pub(crate) held: Held,
    pub(crate) observation: Option<Observation>,
}

impl LockGuard {
    /// Releases the lock, and waits for Redis to confirm it, for one request timeout at most.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock had been lost. A release that merely fails is no error:
    /// it is retried in the background, and the lease is the backstop.
    ///
    /// # Cancel safety
    ///
    /// The lock is released even if the future is dropped, polled or not.
    pub async fn release(mut self) -> Result<(), LockError> {
        self.end().await
    }

    pub(crate) async fn end(&mut self) -> Result<(), LockError> {
        self.frames.drain(..).for_each(Frame::close);
        // Where Redis has been silent for a whole lease, there is no point in waiting for it.
        let unreachable = matches!(
            self.held.loss(),
            Some(LockError::Lost {
                reason: LossReason::NotRenewed,
                ..
            })
        );
        if !unreachable {
            self.held.released().await;
        }
        self.observe_end().map_or(Ok(()), Err)
    }

    fn observe_end(&mut self) -> Option<LockError> {
        let observation = self.observation.take()?;
        let loss = self.held.loss();
        observation.hold_ended(loss.as_ref());
        loss
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.observe_end();
    }
}

impl Deref for LockGuard {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.held
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.held).finish()
    }
}

//! The builder for one lock call.

mod endings;
mod fence;
mod guard;
mod held;
mod lead;
#[cfg(feature = "serde")]
pub(crate) mod once;

use std::fmt;
use std::time::Duration;

pub use self::fence::{Sql, is_stale_fence};
pub use self::guard::LockGuard;
pub use self::held::Held;
use crate::call::{Label, Spec};
use crate::engine::Handle;
use crate::model::{Mode, OnCancel, OnLost, Options, Site, Voucher};

/// A lock call being put together, from [`LockManager::lock`](crate::LockManager::lock) or
/// [`lock_all`](crate::LockManager::lock_all).
///
/// It has the options of [`distributed_lock`](crate::distributed_lock), with the same defaults.
/// A value out of range makes the call fail with [`Refused`](crate::LockError::Refused).
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockManager};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// # let locks = LockManager::in_memory();
/// let token = locks
///     .lock("lock:coupon:7")
///     .wait(Duration::from_secs(5))
///     .run(|held| async move { held.fencing_token() })
///     .await?;
/// assert!(token > 0);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing is locked until an ending such as `run` or `acquire` is used"]
pub struct Lock(pub(crate) Spec);

impl Lock {
    pub(crate) fn new(manager: Option<Handle>, label: Label, keys: Vec<String>) -> Self {
        Self(Spec {
            manager,
            label,
            keys,
            options: Options::default(),
        })
    }

    /// How long the lock outlives a dead holder: from 100 ms to 30 days, by default the manager's.
    ///
    /// It is renewed every third of this. Unlike in Redisson, giving a lease does not turn
    /// renewal off; [`renew(false)`](Self::renew) does.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.options.lease = Some(lease);
        self
    }

    /// How long to wait for a busy lock, or for the store to come back. The default, zero, fails fast.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.0.options.wait = wait;
        self
    }

    /// Waits with no limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// With `false` the lease is fixed: the lock is lost when it ends.
    pub fn renew(mut self, renew: bool) -> Self {
        self.0.options.fixed_lease = !renew;
        self
    }

    /// The lock is lost this long after it was won, so that a stuck body can't keep it. The key is
    /// then freed as [`on_cancel`](Self::on_cancel) says.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.0.options.max_hold = Some(max_hold);
        self
    }

    /// The key stays taken at least this long after it was won, even if its holder dies.
    /// The call still returns as soon as the body ends.
    ///
    /// It counts on the server's clock. A call that is cancelled before its body starts leaves none.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.0.options.min_hold = min_hold;
        self
    }

    /// What happens to the body of [`run`](Self::run) when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.0.options.on_lost = on_lost;
        self
    }

    /// What happens to the lock when a body that has started is cut short. By default the key
    /// lingers. To let a dropped body go on instead, end with [`run_to_end`](Self::run_to_end).
    ///
    /// A guard that is dropped without a [`release`](LockGuard::release) counts as cut short only
    /// if this option is given.
    pub fn on_cancel(mut self, on_cancel: OnCancel) -> Self {
        self.0.options.on_cancel = Some(on_cancel);
        self
    }

    /// With `false` the call never enters a hold of its call chain, and lets no nested call into
    /// its own: either is busy at once.
    ///
    /// The default is `true`, but `false` for [`run_blocking`](Self::run_blocking). Such a body may
    /// run other people's jobs on its thread, as under rayon, and those look like nested calls.
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.0.options.reentrant = Some(reentrant);
        self
    }

    /// With `false` the call returns as soon as its release is on its way, which saves it a round
    /// trip. This process's next call for the key waits for that release, and is never busy
    /// because of it.
    ///
    /// A loss that only the release finds then goes to the log, and another process may find the key
    /// busy for one more trip. Call [`shutdown`](crate::LockManager::shutdown) before the process
    /// exits, or the key may stay taken for its lease.
    pub fn await_release(mut self, await_release: bool) -> Self {
        self.0.options.leaves_early = !await_release;
        self
    }

    /// Names the call in metrics, logs and [`Holder::function`](crate::Holder::function), in place of
    /// its file and line, which change with each edit. Calls with one name count as one function
    /// when a [linger](OnCancel::Linger) is sized.
    ///
    /// The call is refused if the name is blank, has a control character or is over 256 bytes.
    pub fn name(mut self, name: &'static str) -> Self {
        self.0.label.site = Site::Named(name);
        self
    }

    /// Text that goes with the hold, such as a leader's address, for others to read as
    /// [`Holder::note`](crate::Holder::note). Over 256 bytes the call is refused.
    ///
    /// A lock passes within a process, with no request, only between calls with equal notes.
    pub fn note(mut self, text: impl AsRef<str>) -> Self {
        self.0.options.note = Some(text.as_ref().into());
        self
    }

    /// Whether to share the key with other readers. Not with [`permits`](Self::permits).
    pub fn mode(mut self, mode: Mode) -> Self {
        self.0.options.mode = Some(mode);
        self
    }

    /// Lets up to this many hold the key at once. All its callers must give the same number.
    pub fn permits(mut self, permits: u32) -> Self {
        self.0.options.permits = Some(permits);
        self
    }

    /// Takes back a lock that was [detached](LockGuard::detach), in any process. The call enters at
    /// once, ahead of all who wait, and with a greater fencing token. Its [`wait`](Self::wait) is
    /// only for a store that is away.
    ///
    /// The voucher is used up when the body starts or the guard is returned. One that is used or
    /// expired, was forced out, or is for another key gives [`Lapsed`](crate::LockError::Lapsed),
    /// and changes nothing. It needs one exclusive key, and any ending but [`lead`](Self::lead).
    pub fn resume(mut self, voucher: &Voucher) -> Self {
        self.0.options.resume = Some(voucher.id().into());
        self
    }

    /// With `false`, [`run`](Self::run) runs the body with no lock, and
    /// [`acquire`](Self::acquire) is refused.
    pub fn when(mut self, condition: bool) -> Self {
        self.0.options.skip = !condition;
        self
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("keys", &self.0.keys)
            .field("options", &self.0.options)
            .finish_non_exhaustive()
    }
}

//! Testing code that takes locks, with no server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Holder;
use crate::store::StoreError;
use crate::store::memory::MemoryServer;
use crate::{LockError, LockManager, LossReason};

/// An in-memory store that a test controls.
///
/// Each one is independent, so tests can run in parallel, and it follows tokio's clock, so time
/// can be paused.
///
/// ```
/// use lock_runtime::testing::TestLocks;
/// use lock_runtime::{LockError, distributed_lock};
///
/// #[distributed_lock(key = "lock:coupon:<id>")]
/// async fn claim(id: u64) -> Result<(), LockError> {
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let locks = TestLocks::new();
/// locks.make_busy("lock:coupon:7");
/// locks.manager().scope(async {
///     assert!(claim(7).await.unwrap_err().is_busy());
///     assert!(claim(8).await.is_ok());
/// }).await;
/// assert_eq!(locks.taken(), ["lock:coupon:8"]);
/// # }
/// ```
#[derive(Clone)]
pub struct TestLocks {
    server: Arc<MemoryServer>,
}

impl TestLocks {
    /// An empty store.
    pub fn new() -> Self {
        let server = MemoryServer::new();
        server.record_grants();
        Self { server }
    }

    /// A new manager on this store. Two of them behave like two processes.
    pub fn manager(&self) -> LockManager {
        LockManager::on_memory(&self.server)
    }

    /// Gives `key` to a foreign client until [`free`](Self::free). Whoever held it loses it.
    pub fn make_busy(&self, key: impl AsRef<str>) {
        self.server.occupy(&key.as_ref().into());
    }

    /// Undoes [`make_busy`](Self::make_busy), and wakes those who wait.
    pub fn free(&self, key: impl AsRef<str>) {
        self.server.vacate(&key.as_ref().into());
    }

    /// Takes `key` from its holders, who learn of it as soon as the runtime next runs its tasks.
    pub fn lose(&self, key: impl AsRef<str>) {
        self.server.force_release(&key.as_ref().into());
    }

    /// While `down`, every request fails: calls are unavailable, and holds that can't be renewed
    /// are lost at the end of their lease.
    pub fn set_outage(&self, down: bool) {
        self.server.set_outage(down);
    }

    /// While `cut`, this one manager can't reach the store and hears nothing from it, as after a
    /// crash or in a partition. Its holds are lost, and free for others, when their leases end.
    ///
    /// # Panics
    ///
    /// If the manager is not from this store's [`manager`](Self::manager).
    #[track_caller]
    pub fn cut_off(&self, manager: &LockManager, cut: bool) {
        let is_ours = self.server.cut_off(manager.0.engine().client(), cut);
        assert!(is_ours, "`cut_off` needs a manager of the same `TestLocks`");
    }

    /// The keys that the store has granted so far, in order. A re-entry adds nothing, and nor
    /// does a lock that passed straight to a waiter of the same manager.
    pub fn taken(&self) -> Vec<String> {
        self.server.grants()
    }
}

impl Default for TestLocks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TestLocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestLocks").finish_non_exhaustive()
    }
}

/// Each kind of [`LockError`], to test how your code handles it. The error's variants may grow, so
/// other crates can't write them out.
///
/// ```
/// use lock_runtime::testing::Fault;
///
/// assert!(Fault::Outage.error("order:7").is_transient());
/// assert!(!Fault::Denied.error("order:7").is_transient());
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// [`LockError::Busy`], with this [`retry_after`](LockError::retry_after) and a foreign holder.
    Busy(Option<Duration>),
    /// [`LockError::Unavailable`] that [may pass](LockError::is_transient).
    Outage,
    /// [`LockError::Unavailable`] that lasts, as for a wrong password.
    Denied,
    /// [`LockError::Lost`].
    Lost(LossReason),
    /// [`LockError::AlreadyDone`].
    AlreadyDone,
    /// [`LockError::Lapsed`].
    Lapsed,
    /// [`LockError::Refused`].
    Refused,
    /// [`LockError::Config`], which has no key.
    Config,
    /// [`LockError::NoManager`].
    NoManager,
    /// [`LockError::ShutDown`].
    ShutDown,
}

impl Fault {
    /// The error that a call for `key` would get.
    pub fn error(self, key: impl Into<String>) -> LockError {
        let (key, holder) = (key.into(), Holder::unknown());
        match self {
            Self::Busy(retry_after) => LockError::Busy {
                key,
                holder,
                retry_after,
            },
            Self::Outage => {
                LockError::unavailable(Some(&key), StoreError::transient("a simulated outage"))
            }
            Self::Denied => {
                LockError::unavailable(Some(&key), StoreError::rejected("a simulated denial"))
            }
            Self::Lost(reason) => LockError::Lost { key, reason },
            Self::AlreadyDone => LockError::AlreadyDone { key, holder },
            Self::Lapsed => LockError::Lapsed { key },
            Self::Refused => LockError::refused(Some(&key), "a simulated mistake"),
            Self::Config => LockError::config("a simulated mistake"),
            Self::NoManager => LockError::NoManager { key: Some(key) },
            Self::ShutDown => LockError::ShutDown { key: Some(key) },
        }
    }
}

//! The handle through which a program takes locks.

mod ambient;
mod builder;
mod operate;
mod ready;
mod watch;

use std::fmt;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;

pub use self::ambient::set_global;
pub use self::builder::LockManagerBuilder;
use crate::call::{Label, sleep};
use crate::engine::{Clock, Config, Handle};
use crate::lock::Lock;
use crate::log;
use crate::model::Site;
use crate::store::memory::MemoryServer;
use crate::store::{Identity, Store};

/// How long a shutdown waits for its last warnings to be written.
const LOG_PATIENCE: Duration = Duration::from_millis(100);

/// A process's access to its locks. Make one at start-up; clones are cheap and share everything.
///
/// It serves any number of tokio runtimes and outlives each. Its watchdog thread stops when the
/// last clone is gone and the last release is done.
///
/// ```no_run
/// # use lock_runtime::{LockError, LockManager};
/// # async fn example() -> Result<(), LockError> {
/// let locks = LockManager::connect("redis://127.0.0.1:6379").await?;
/// lock_runtime::set_global(locks.clone())?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct LockManager(pub(crate) Handle);

impl LockManager {
    /// A manager whose locks exclude only callers of this manager: for tests and demos.
    ///
    /// It runs on the caller's runtime and clock, so it works under paused time, and a body that
    /// blocks the runtime also blocks renewal. [`TestLocks`](crate::testing::TestLocks) adds
    /// ways to make things go wrong.
    pub fn in_memory() -> Self {
        Self::on_memory(&MemoryServer::new())
    }

    pub(crate) fn on_memory(server: &Arc<MemoryServer>) -> Self {
        let (store, identity) = server.connect();
        Self::new(store, identity, Clock::Tokio, Config::default())
    }

    pub(crate) fn new(
        store: Arc<dyn Store>,
        identity: Identity,
        clock: Clock,
        config: Config,
    ) -> Self {
        Self(Handle::new(store, identity, clock, config))
    }

    /// Starts a call that locks `key`.
    #[track_caller]
    pub fn lock(&self, key: impl AsRef<str>) -> Lock {
        self.lock_all([key])
    }

    /// Starts a call that locks all of `keys` or none. Their order and any repeats don't matter.
    #[track_caller]
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Lock {
        let label = Label {
            site: Site::Call(Location::caller()),
            template: None,
        };
        let keys = keys.into_iter().map(|key| key.as_ref().to_owned());
        Lock::new(Some(self.0.clone()), label, keys.collect())
    }

    /// Refuses new calls, ends the waiting ones, and gives running bodies `grace` to finish. Until
    /// then such a body may still take further keys, but code that only has a guard may not.
    ///
    /// Bodies that outlast the grace lose their locks, and their keys [linger](crate::OnCancel::Linger). It returns when
    /// the store has been told of every lock, or a request timeout later if it doesn't answer.
    ///
    /// A result that is not stored by the end of the grace leaves its key to expire. An `inspect`,
    /// `list` or `force_release` that is under way at the end fails as unavailable.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the shutdown goes on even if the future is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        self.0.engine().shut_down(grace).await;
        if let Some(written) = log::written() {
            select(written, pin!(sleep(LOG_PATIENCE))).await;
        }
    }

    #[cfg(test)]
    pub(crate) fn engine(&self) -> &Arc<crate::engine::Engine> {
        self.0.engine()
    }
}

impl fmt::Debug for LockManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockManager").field(&self.0).finish()
    }
}

//! The inside of a `LockManager`: its engine and its settings.

use std::sync::Arc;
use std::time::Duration;

use super::{Clock, Engine};
use crate::error::LockError;
use crate::model::{MAX_LEASE, Options, Terms};
use crate::store::{Delay, Identity, Key, Store, StoreError};

/// An engine and its settings. The engine stops once the last clone is gone and nothing is owed.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    config: Config,
}

#[derive(Debug, Clone)]
pub(crate) struct Config {
    pub prefix: String,
    pub default_lease: Duration,
    pub max_lease: Duration,
    pub request_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            prefix: String::new(),
            default_lease: Duration::from_secs(30),
            max_lease: MAX_LEASE,
            request_timeout: Duration::from_secs(2),
        }
    }
}

impl Handle {
    pub fn new(store: Arc<dyn Store>, identity: Identity, clock: Clock, config: Config) -> Self {
        let engine = Engine::new(store, identity, clock, config.request_timeout);
        Self(Arc::new(Inner { engine, config }))
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn prefix(&self) -> &str {
        &self.0.config.prefix
    }

    pub fn full_key(&self, key: &str) -> Key {
        match self.prefix() {
            "" => key.into(),
            prefix => [prefix, key].concat().into(),
        }
    }

    pub fn terms(&self, options: &Options) -> Result<Terms, String> {
        options.terms(self.0.config.default_lease, self.0.config.max_lease)
    }

    /// Gives the reason if the manager can't be used in this process.
    pub fn check_process(&self) -> Result<(), String> {
        if self.0.engine.is_forked() {
            let reason = "the manager was made before a fork, and would take locks as the parent \
                          process; make the manager after the fork";
            return Err(reason.into());
        }
        Ok(())
    }

    /// The error for a failed request. It names the store, unless the runtime is to blame.
    pub fn unavailable(&self, key: Option<&str>, fault: StoreError) -> LockError {
        let store = self.0.engine.store.name();
        let culprit = match (fault.delay(), self.0.engine.clock) {
            // The in-memory store answers at once, so only the runtime can have been slow.
            (Some(_), Clock::Tokio) => "the runtime was too busy to take the lock".into(),
            // The answer may have come in time and lain unread in its socket, and we can't tell.
            (Some(Delay::LateGrant), Clock::System) => {
                format!("{store} was slow, or the runtime too busy to take the lock")
            }
            (Some(Delay::NoAnswer) | None, _) => format!("{store} is unavailable"),
        };
        LockError::unavailable(key, fault.context(culprit))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.engine.abandon();
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.config().fmt(f)
    }
}

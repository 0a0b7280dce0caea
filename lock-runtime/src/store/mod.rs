//! Where locks live, and what every store must do.
//!
//! - **The rules.** Each operation acts on one key, atomically, as `record` defines it. Requests
//!   may run in any order. A store should keep the order of one batch's requests for one key, but
//!   only a place in line depends on that.
//! - **Time.** An entry lasts at least its time to live from when the request was sent. Only the
//!   store's own clock decides when it has expired.
//! - **Tokens.** A grant's token is the store's time in microseconds since 1970, read once the key
//!   is won. A manager that passes a hold on adds one for each pass, and at most one for each
//!   microsecond, so the next grant's token is greater than all of those.
//! - **Answers.** A grant, a renewal or a legacy is reported only once it is as durable as the store
//!   can make it. After an error the request may still run, unless the error says that it was never sent.
//! - **Notices** may be lost, late or repeated.

// Each store uses only a part of what they share. A build with all features finds dead code.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "redis")),
    allow(dead_code, unused_imports)
)]

mod credentials;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod database_url;
#[cfg(feature = "cli")]
pub(crate) mod diagnosis;
mod error;
mod form;
mod identity;
mod link;
pub(crate) mod memory;
mod message;
#[cfg(feature = "mysql")]
mod mysql;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod record;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(test, feature = "backend"))]
pub(crate) mod rows;
mod settings;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::credentials::Credentials;
pub(crate) use self::credentials::Provider;
pub use self::error::StoreError;
pub(crate) use self::error::{Delay, ErrorKind, WithSources};
pub(crate) use self::identity::{ClientId, Identity};
#[cfg(test)]
pub(crate) use self::link::GracePeriod;
pub use self::message::Key;
pub(crate) use self::message::{
    Answer, Blocked, Claim, Forced, HandOver, Hint, InLine, Keep, Leaving, Notice, Op, Owner,
    Place, Reply, Request, RequestNumber,
};
pub(crate) use self::open::Source;
pub(crate) use self::settings::{Settings, TlsSettings};

/// One manager's access to the locks.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// What errors call it, as in "Redis is unavailable".
    fn name(&self) -> &'static str;

    /// Reaches the server, and checks that it can keep locks. It leaves nothing running.
    /// A store on which this is not called connects once `listen` runs or a session is used.
    async fn connect(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Opens the session of one lane, inside the tokio runtime that will use it.
    fn session(self: Arc<Self>, lane: Lane) -> Arc<dyn Session>;

    /// Delivers notices until dropped, reconnecting as needed. The watchdog runs it.
    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync));

    /// How long a request for `key` must wait because its server is slow or silent, unless
    /// `Notice::Answering` comes first. With `None` it must be sent now. A repeat says how long the
    /// request before it has been `unanswered`. This comes under the table's lock: it must not block.
    fn holds_back(&self, _key: &str, _unanswered: Option<Duration>) -> Option<Duration> {
        None
    }

    /// Says whether the manager holds any lock, whenever that changes. It must not block.
    fn note_holds(&self, _holds_locks: bool) {}

    /// Starts or stops listening for the release of `key` by another library.
    /// Calls for one key alternate, and come under the table's lock: they must not block.
    fn follow_foreign(&self, _key: &Key, _following: bool) {}

    /// Whether each of its servers is fit to keep locks whose keys start with `prefix`.
    #[cfg(feature = "cli")]
    async fn diagnose(&self, _prefix: &str) -> Vec<diagnosis::Report> {
        Vec::new()
    }
}

/// A way for requests to reach the store. Each lane has a session of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// On a caller's runtime, which saves two hops between threads. There is one for each runtime.
    Caller,
    /// On the watchdog's thread, so it works while a caller's runtime is blocked or has ended.
    Cleanup,
    /// On the watchdog's thread, for renewals alone, so that no crowd of waiters holds them up.
    Renewals,
}

/// The connections of one lane.
#[async_trait]
pub(crate) trait Session: Send + Sync {
    /// Given where a batch costs a commit, which takes about as long for this many keys as for one.
    fn keys_in_a_commit(&self) -> Option<usize> {
        None
    }

    /// Does the connections' reading and writing, for as long as it is polled. In the task that
    /// sends the requests, that saves each of them two hops between tasks.
    async fn drive(&self) {
        std::future::pending().await
    }

    /// Runs the requests and answers each exactly once, within the request timeout.
    /// Answers come in groups as they arrive, so that a slow node delays only its own keys.
    async fn execute(&self, batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync));

    /// The keys that start with `prefix` and may be locks, in any order and perhaps repeated.
    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError>;
}

impl dyn Session {
    /// Runs the requests and collects their answers, in any order.
    pub(crate) async fn collect(&self, batch: Vec<Request>) -> Vec<Answer> {
        let answers = parking_lot::Mutex::new(Vec::new());
        self.execute(batch, &|group| answers.lock().extend(group))
            .await;
        answers.into_inner()
    }
}

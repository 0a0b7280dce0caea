//! What a database must do to keep locks. `lock_runtime::backend` publishes it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::change::{Change, Written};
use super::row::Row;
use crate::store::{ClientId, Key, Notice, StoreError};

/// The most keys in one read or write.
pub(crate) const MOST_KEYS: usize = 128;

/// A database that keeps locks, for [`LockManager::builder_for`](crate::LockManager::builder_for).
///
/// Implement it, and [`Rows`], under `#[async_trait]`.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// What errors call it, as in "MySQL is unavailable".
    fn name(&self) -> &'static str;

    /// Where it is, for messages. It must have no password in it.
    fn address(&self) -> &str;

    /// Opens a connection to the primary, and checks that locks can be kept there.
    ///
    /// A manager keeps two or three connections, on different tokio runtimes. About every 20 s it
    /// opens another for a moment, to see which server answers.
    async fn dial(&self, request: DialRequest) -> Result<Opened, StoreError>;

    /// Does any further upkeep, for as long as it is polled.
    #[doc(hidden)]
    async fn tend(&self) {}
}

/// What [`Backend::dial`] is told.
#[derive(Debug)]
pub struct DialRequest {
    /// The dial is dropped at this time.
    pub deadline: Instant,
    pub(crate) purpose: Purpose,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    Requests,
    /// Requests, and hearing the notices for this client.
    Listening(ClientId, UnboundedSender<Notice>),
    /// Only to see which server answers.
    Check,
}

/// A new connection.
pub struct Opened {
    /// What requests go through.
    pub rows: Arc<dyn Rows>,
    /// The connection's reading and writing, if something must poll that. It should end when the
    /// connection breaks, and once `rows` is dropped.
    pub traffic: Option<BoxFuture<'static, ()>>,
    /// Names the server's process, where a restart or a failover can lose writes. A manager that
    /// meets another name closes its older connections, and gives the server a grace period.
    pub run: Option<String>,
    /// The same for as long as the server forgets no durable write, which spares it that period.
    pub(crate) history: Option<String>,
}

impl Opened {
    /// A connection with no `traffic` and no `run`.
    pub fn new(rows: Arc<dyn Rows>) -> Self {
        Self {
            rows,
            traffic: None,
            run: None,
            history: None,
        }
    }
}

impl fmt::Debug for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Opened");
        shown.field("run", &self.run).finish_non_exhaustive()
    }
}

/// One connection to a table that has a [`Row`] for each key in use.
///
/// Calls may overlap, and must not block the thread. The manager bounds each by its request
/// timeout, and may drop it at any await. A call has at most 128 keys, and no key comes twice.
#[async_trait]
pub trait Rows: Send + Sync {
    /// The row of each key, in their order, and the store's time in microseconds since 1970.
    ///
    /// It must see every write that has been answered, and read the time after the rows. If it finds
    /// no row, any time will do.
    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError>;

    /// Makes each change, atomically, if its conditions hold, and answers for each in their order.
    ///
    /// It should wait for a row that someone has locked no longer than `patience`. It may then
    /// answer [`Written::No`] for the other keys, which are tried again.
    async fn write(
        &self,
        changes: &[(Key, Change)],
        patience: Duration,
    ) -> Result<Vec<Written>, StoreError>;

    /// Some of the keys that start with `prefix` and may have a live entry. The first page's
    /// `cursor` is empty.
    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError>;

    /// Looks at the next `rows` rows after `cursor`, and deletes those of format
    /// [`FORMAT`](super::format::FORMAT) whose entries have all expired.
    ///
    /// An empty `cursor` is the start of the table. A manager's first is a few random bytes.
    async fn sweep(&self, cursor: &[u8], rows: usize) -> Result<Swept, StoreError>;

    /// A round trip that does nothing.
    async fn ping(&self) -> Result<(), StoreError>;

    /// A call has stalled, and was dropped. Its statement must not stay on the server.
    #[doc(hidden)]
    fn give_up(&self) {}

    #[doc(hidden)]
    fn notices(&self) -> NoticeSupport {
        NoticeSupport::None
    }

    /// What `lockctl doctor` shows, each with the name of its check.
    #[doc(hidden)]
    #[cfg(feature = "cli")]
    async fn examine(&self) -> Result<crate::store::diagnosis::Findings, StoreError> {
        Ok(Vec::new())
    }
}

/// Some keys, and the cursor for the next page if there is one.
pub type Page = (Vec<Key>, Option<Vec<u8>>);

/// How many rows a sweep deleted, and its next cursor unless it has reached the end of the table.
pub type Swept = (usize, Option<Vec<u8>>);

/// What a connection does with notices. The driver polls unless it hears them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticeSupport {
    None,
    Sends,
    SendsAndHears,
}

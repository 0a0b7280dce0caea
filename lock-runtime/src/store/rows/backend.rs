//! What a database must do to keep locks. It stores texts and checks conditions on them, and knows
//! no rule of the line.
//!
//! The driver bounds every call by the request timeout, and may drop it at any await. After an
//! error of the kind `Disconnected`, it closes the connection and tries once more on a new one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::edit::Edit;
use super::format::OwnerId;
use crate::store::record::Micros;
use crate::store::{ClientId, Key, Notice, StoreError};

/// The most keys in one read or write.
pub(crate) const MOST_KEYS: usize = 128;

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// What errors call it, as in "PostgreSQL is unavailable".
    fn name(&self) -> &'static str;

    /// Where it is, for messages. It has no password in it.
    fn address(&self) -> &str;

    /// Logs in at the primary, and checks that its table can keep locks.
    async fn dial(&self, purpose: Purpose, deadline: Instant) -> Result<Opened, StoreError>;

    /// Does any further upkeep, for as long as it is polled.
    async fn tend(&self) {}

    #[cfg(feature = "cli")]
    async fn diagnose(&self) -> Vec<crate::store::diagnosis::Report> {
        Vec::new()
    }
}

pub(crate) enum Purpose {
    Requests,
    /// Requests, and hearing the notices for this client.
    Listening(ClientId, UnboundedSender<Notice>),
    /// Only to see which server answers.
    Check,
}

pub(crate) struct Opened {
    pub rows: Arc<dyn Rows>,
    /// Does the connection's reading and writing while it is polled, and ends with the connection.
    pub traffic: BoxFuture<'static, ()>,
    /// The same for as long as the server's process runs.
    pub run: String,
    /// The same for as long as the server forgets no durable write. `None` if that can't be told.
    pub history: Option<String>,
}

/// One connection.
#[async_trait]
pub(crate) trait Rows: Send + Sync {
    /// Whether notices can arrive on such a connection. If not, the driver polls.
    fn carries_notices(&self) -> bool;

    /// The row of each key, in their order.
    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Row>>, StoreError>;

    /// Makes each change, atomically, if its conditions hold. No key comes twice. It waits for a
    /// row no longer than `patience`, and may then answer `No` for the other keys.
    async fn write(
        &self,
        changes: &[(Key, Change)],
        patience: Duration,
    ) -> Result<Vec<Written>, StoreError>;

    /// Some of the keys that start with `prefix` and may have a live entry. The first page's
    /// `cursor` is empty.
    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError>;

    /// Deletes some rows whose entries have all expired, at a cost that doesn't grow with the table.
    /// True if it is worth going on. The first call of a sweep usually finds nothing, and should be cheapest.
    async fn sweep(&self, is_first: bool) -> Result<bool, StoreError>;

    async fn ping(&self) -> Result<(), StoreError>;

    /// A call has stalled, and was dropped. Its statement must not stay on the server.
    fn give_up(&self) {}
}

/// Some keys, and the cursor for the next page if there is one.
pub(crate) type Page = (Vec<Key>, Option<Vec<u8>>);

#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub format: i16,
    pub version: i64,
    pub last_token: i64,
    /// `None` if the column holds anything but texts.
    pub entries: Option<Vec<String>>,
    /// The server's time, read after the row was.
    pub now: Micros,
}

#[derive(Debug, Clone)]
pub(crate) enum Change {
    /// Adds the row, durably, if there is none. Its `last_token` is the server's time, read when no
    /// other write of that key can come in between. With no holder, the row is empty.
    Create(Option<FirstHolder>),
    /// Deletes the row if this is its `sole_owner` and it has not expired. It needn't be durable.
    DeleteSole(OwnerId),
    /// A backend may always answer `No`. The driver then reads the row and edits it, which takes a
    /// round trip longer.
    Finish(Finish),
    Edit(Edit),
}

impl Change {
    pub(super) fn is_durable(&self) -> bool {
        match self {
            Self::Create(_) | Self::Finish(_) => true,
            Self::DeleteSole(_) => false,
            Self::Edit(edit) => edit.is_durable,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct FirstHolder {
    pub owner: OwnerId,
    pub life: Micros,
    /// The entry is the row's `last_token`, followed by this text.
    pub undated_entry: String,
}

/// Replaces a live holder's entry, durably, and gives the row a new version and no `sole_owner`.
/// Every waiter that the row has afterwards is called in.
#[derive(Debug, Clone)]
pub(crate) struct Finish {
    /// The holder's JSON starts with this. Then comes its token, as an offset from its first number.
    pub holder: String,
    pub token: u64,
    pub life: Micros,
    /// The new entry is the server's time, followed by this text.
    pub undated_entry: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    /// A condition failed, and nothing was written.
    No,
    /// Someone else has locked the row, and nothing was written.
    Blocked,
    Created {
        token: u64,
    },
    Yes,
    /// An edit with a new version was made, but someone else had come or gone since the read.
    OnChangedRow,
}

impl Written {
    pub(crate) fn is_made(self) -> bool {
        !matches!(self, Self::No | Self::Blocked)
    }
}

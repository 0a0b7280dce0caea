//! The driver for databases that keep one row for each key in use.
//!
//! ```text
//! session ──tasks──▶ round ──read, write──▶ backend
//!                      │
//!                    plan ──▶ Record::apply
//! ```
//!
//! A lane's `session` makes one `task` for each key of a batch. A `round` reads
//! the rows, and `plan` decides what to write and to answer. A `change` carries the conditions of a
//! write. If they fail, the task goes into the next round. `format` has the stored entries.

mod backend;
mod blocked;
mod change;
mod dialer;
mod edit;
pub(crate) mod format;
pub(crate) mod key_hash;
mod plan;
mod polling;
mod round;
mod row;
mod session;
mod task;
#[cfg(test)]
mod tests;
mod unflushed;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc::{self, UnboundedReceiver};

pub use self::backend::{Backend, DialRequest, Opened, Page, Rows, Swept};
pub(crate) use self::backend::{NoticeSupport, Purpose};
use self::blocked::BlockedKeys;
pub(crate) use self::change::Finish;
pub use self::change::{Change, FirstHolder, SoleHolder, Written};
use self::dialer::Dialer;
pub use self::edit::{Edit, GrantConditions};
use self::polling::Polls;
pub use self::row::Row;
use self::session::RowSession;
use super::link::{Endpoint, Watchdog, WatchdogLinks};
use super::{Identity, Lane, Notice, Session, Store, StoreError};
use crate::log;
use crate::model::timing::REDIAL;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A day of results is millions of rows, so a sweep reads only this many at first, and then at a
/// time. It goes on while one in `WORTH_SWEEPING` has expired, which bounds both its cost and the share
/// of expired rows.
const SWEPT_ROWS: [usize; 2] = [32, 512];
const WORTH_SWEEPING: usize = 8;

pub(crate) struct RowStore {
    endpoint: Arc<Endpoint<Dialer>>,
    watchdog: Watchdog,
    /// The cleanup link also listens, polls and sweeps.
    links: Arc<WatchdogLinks<Dialer>>,
    polls: Arc<Polls>,
    notices: tokio::sync::Mutex<UnboundedReceiver<Notice>>,
}

impl RowStore {
    pub fn new(backend: Arc<dyn Backend>, identity: Identity, timeout: Duration) -> Arc<Self> {
        let (notices, heard) = mpsc::unbounded_channel();
        let dialer = Dialer {
            backend,
            identity,
            notices,
            unflushed: Default::default(),
            had_table: Default::default(),
            blocked: BlockedKeys::new(timeout),
        };
        let (endpoint, watchdog) = (Endpoint::new(dialer, timeout), Watchdog::default());
        Arc::new(Self {
            links: WatchdogLinks::new(&endpoint, watchdog.clone()),
            endpoint,
            watchdog,
            polls: Arc::default(),
            notices: heard.into(),
        })
    }

    /// Removes the rows of dead holders and old results. They block no one, so a failure can wait
    /// for the next sweep.
    async fn keep_sweeping(&self) {
        // It starts anywhere, so that managers share the work.
        let mut cursor = fastrand::u64(..).to_be_bytes().to_vec();
        loop {
            if let Err(fault) = self.sweep(&mut cursor).await {
                log::write(move || {
                    tracing::debug!(error = %fault.in_full(), "expired locks were not swept");
                });
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn sweep(&self, cursor: &mut Vec<u8>) -> Result<(), StoreError> {
        let connection = self.links.cleanup.connection().await?;
        let mut rows = SWEPT_ROWS[0];
        loop {
            let (swept, next) = connection
                .call(connection.client.sweep(cursor, rows))
                .await?;
            let wraps_around = next.is_none() && !cursor.is_empty();
            let is_worth_it = next.is_some() && swept * WORTH_SWEEPING >= rows;
            *cursor = next.unwrap_or_default();
            if is_worth_it {
                rows = SWEPT_ROWS[1];
            } else if !wraps_around {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Store for RowStore {
    fn name(&self) -> &'static str {
        self.endpoint.target.backend.name()
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.endpoint.visit().await
    }

    fn session(self: Arc<Self>, lane: Lane) -> Arc<dyn Session> {
        self.watchdog.note_session(lane);
        Arc::new(RowSession::new(lane, &self.links, self.polls.clone()))
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let forward = async {
            let mut notices = self.notices.lock().await;
            while let Some(notice) = notices.recv().await {
                notify(notice);
            }
        };
        tokio::join!(
            forward,
            self.endpoint.pace.brake.report(notify),
            self.links.tend(REDIAL),
            self.polls.run(&self.links.cleanup),
            self.keep_sweeping(),
            self.endpoint.target.backend.tend(),
        );
    }

    fn note_holds(&self, holds_locks: bool) {
        self.watchdog.note_holds(holds_locks);
    }

    fn holds_back(&self, _: &str, unanswered: Option<Duration>) -> Option<Duration> {
        self.endpoint.pace.holds_back(unanswered)
    }

    #[cfg(feature = "cli")]
    async fn diagnose(&self, _prefix: &str) -> Vec<super::diagnosis::Report> {
        use super::diagnosis::{Report, latency, unreachable};
        let examine = async {
            let link = super::link::Link::new(self.endpoint.clone(), Some(Lane::Caller), None);
            let connection = link.connection().await?;
            let latency = latency(|| connection.call(connection.client.ping())).await;
            let mut findings = connection.call(connection.client.examine()).await?;
            findings.insert(0, ("latency", latency));
            Ok(findings)
        };
        vec![Report {
            title: format!("{} {}", self.name(), self.endpoint.target),
            findings: (examine.await)
                .unwrap_or_else(|fault| vec![("connection", unreachable(fault))]),
        }]
    }
}

//! Tells one server from another, and a promoted standby from the primary that it replaced.

use std::collections::HashMap;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio_postgres::{Client, Error};

use super::fault;
use super::table::marked;
use crate::store::StoreError;

/// One run of a primary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Server {
    pub started: SystemTime,
    /// `None` where the server won't tell.
    pub history: Option<History>,
}

/// A restart keeps both parts. A standby has its primary's system, and its promotion starts a
/// higher timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct History {
    system: i64,
    timeline: i64,
}

#[derive(Default)]
pub(super) struct Servers {
    /// Where the newest connection led.
    pub latest: Mutex<Option<Server>>,
    highest_timelines: Mutex<HashMap<i64, i64>>,
}

/// The control file names a new timeline only after a checkpoint, but the log's files do at once.
const HISTORY: &str = "\
SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint \
FROM pg_control_system()";

impl Servers {
    /// An heir is a standby of the latest server that has been promoted.
    pub fn is_latest_or_heir(&self, server: Server) -> bool {
        let latest = *self.latest.lock();
        let is_heir = |(old, new): (History, History)| {
            old.system == new.system && old.timeline < new.timeline
        };
        let history = latest.and_then(|latest| latest.history);
        latest == Some(server) || history.zip(server.history).is_some_and(is_heir)
    }

    /// Asks a primary for its history, unless that is known already.
    pub async fn identify(&self, client: &Client, started: SystemTime) -> Result<Server, Error> {
        let latest = *self.latest.lock();
        if let Some(latest) = latest.filter(|latest| latest.started == started) {
            return Ok(latest);
        }
        let history = match client.query_typed_one(&marked(HISTORY), &[]).await {
            Ok(row) => Some(History {
                system: row.try_get(0)?,
                timeline: row.try_get(1)?,
            }),
            Err(error) if fault::is_withheld(&error) => {
                // A pooler must get no statement before this reply has ended.
                client.check_connection().await?;
                None
            }
            Err(error) => return Err(error),
        };
        Ok(Server { started, history })
    }

    /// Notes the server's timeline, and fails if its system has been seen on a higher one.
    pub fn check_timeline(&self, server: Server, address: &str) -> Result<(), StoreError> {
        let Some(History { system, timeline }) = server.history else {
            return Ok(());
        };
        let mut highest_timelines = self.highest_timelines.lock();
        let highest = highest_timelines.entry(system).or_default();
        if timeline < *highest {
            return Err(StoreError::transient(format_args!(
                "{address} is a former primary on timeline {timeline}, and the locks have moved \
                 to timeline {highest}"
            )));
        }
        *highest = timeline;
        Ok(())
    }
}

//! Which server keeps the locks, and what a change of server means.

use std::collections::HashMap;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::{Client, Error};

use super::fault;
use super::table::marked;
use crate::store::{GracePeriod, StoreError};

/// One run of a primary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Server {
    pub started: SystemTime,
    /// `None` where the server won't tell.
    history: Option<History>,
}

/// A restart keeps both parts. A standby has its primary's system, and its promotion starts a
/// higher timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct History {
    system: i64,
    timeline: i64,
}

#[derive(Default)]
pub(super) struct Servers {
    /// Where the newest connection led. Connections to any other server are given up.
    pub latest: watch::Sender<Option<Server>>,
    /// The latest server's. Its lock also makes dials take turns at changing `latest`.
    grace: Mutex<GracePeriod>,
    highest_timelines: Mutex<HashMap<i64, i64>>,
}

/// The control file names a new timeline only after a checkpoint, but the log's files do at once.
const HISTORY: &str = "\
SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint \
FROM pg_control_system()";

impl Servers {
    pub fn is_latest(&self, server: Server) -> bool {
        *self.latest.borrow() == Some(server)
    }

    /// An heir is a standby of the latest server that has been promoted.
    pub fn is_latest_or_heir(&self, server: Server) -> bool {
        let latest = self.latest.borrow().and_then(|latest| latest.history);
        let is_heir = |(old, new): (History, History)| {
            old.system == new.system && old.timeline < new.timeline
        };
        self.is_latest(server) || latest.zip(server.history).is_some_and(is_heir)
    }

    /// Asks a primary for its history, unless that is known already.
    pub async fn identify(&self, client: &Client, started: SystemTime) -> Result<Server, Error> {
        let latest = *self.latest.borrow();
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

    /// Makes all connections follow to this server, and returns its grace period.
    pub fn adopt(&self, server: Server, address: &str) -> Result<GracePeriod, StoreError> {
        let mut grace = self.grace.lock();
        // Another dial may have found a higher timeline since this one chose its host.
        self.check_timeline(server, address)?;
        if !self.is_latest(server)
            && let Some(previous) = self.latest.send_replace(Some(server))
            // With no history, a restart can't be told from a failover.
            && (server.history.is_none() || server.history != previous.history)
        {
            *grace = GracePeriod::starting_now();
        }
        Ok(*grace)
    }
}

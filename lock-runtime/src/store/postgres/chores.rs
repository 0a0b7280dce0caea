//! What a manager does in the background: it sweeps, vacuums, and checks where its URL leads.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::PostgresStore;
use super::dial::driven;
use super::table::{PAGE, Query};
use crate::store::StoreError;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A manager follows its URL to another server within this time and one dial.
const REDIAL_INTERVAL: Duration = Duration::from_secs(20);
/// Autovacuum comes once a minute at best, and a busy manager leaves millions of dead rows by then.
const WRITES_PER_VACUUM: u64 = 50_000;
/// While a long transaction keeps dead rows alive, each vacuum takes longer and frees nothing.
const REST_PER_VACUUM_TIME: u32 = 10;

#[derive(Default)]
pub(super) struct Wear {
    rows_written: AtomicU64,
    vacuum_is_due: Notify,
}

impl Wear {
    pub fn add(&self, rows: usize) {
        let before = self.rows_written.fetch_add(rows as u64, Ordering::Relaxed);
        if before / WRITES_PER_VACUUM < (before + rows as u64) / WRITES_PER_VACUUM {
            self.vacuum_is_due.notify_one();
        }
    }
}

impl PostgresStore {
    /// Removes dead holders' rows. They block no one, so a failure can wait for the next sweep.
    pub(super) async fn keep_sweeping(&self) {
        loop {
            if let Err(fault) = self.sweep().await {
                tracing::debug!(error = %fault.in_full(), "expired locks were not swept");
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let connection = self.cleanup.connection().await?;
        while let Some([count]) = connection.try_run(Query::Sweep, &[]).await?.as_deref() {
            let swept = connection.column::<i64>(count, 0)? as usize;
            self.wear.add(swept);
            if swept < PAGE {
                break;
            }
        }
        Ok(())
    }

    /// Dials a connection for a moment, which makes the lanes follow if it leads to another server.
    /// A vacuum runs on that connection, where it holds up no request.
    pub(super) async fn keep_redialling(&self) {
        loop {
            let vacuum_is_due = timeout(REDIAL_INTERVAL, self.wear.vacuum_is_due.notified());
            let vacuum_is_due = vacuum_is_due.await.is_ok();
            let Ok((connection, mut driver)) = self.dialer.dial_afresh().await else {
                continue;
            };
            let started = Instant::now();
            // For a role that doesn't own the table, the server skips it with a warning.
            let vacuum = self.dialer.table.vacuum();
            if vacuum_is_due
                && let Err(fault) = driven(&mut driver, connection.execute(&vacuum)).await
            {
                tracing::debug!(error = %fault.in_full(), "the table of locks was not vacuumed");
            }
            let rest = started.elapsed() * REST_PER_VACUUM_TIME;
            self.dialer.hang_up(connection, driver).await;
            sleep(rest.min(REDIAL_INTERVAL / 4)).await;
        }
    }
}

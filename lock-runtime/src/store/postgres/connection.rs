//! One open connection, and what all of a manager's connections share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use futures_util::future::Either;
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, Oid, ToSql, Type};
use tokio_postgres::{Client, Error, Row, Statement};

use super::fault;
use super::serial::OneAtATime;
use super::server::Server;
use super::table::{MARK, Query, Table, marked};
use crate::store::{Key, StoreError};

pub(super) type Parameter<'a> = &'a (dyn ToSql + Sync);

pub(super) struct Database {
    /// The URL's hosts, for messages.
    pub address: String,
    pub timeout: Duration,
    pub table: Table,
    /// A manager dials every few seconds, and would fill the log.
    pub exposure_warning: Once,
    /// The processes that may still run a statement of ours that we gave up, by their ids.
    pub abandoned: Mutex<BTreeMap<i32, Process>>,
    pub rows_written: AtomicU64,
    pub vacuum_is_due: Notify,
}

/// The server's process at the far end of a connection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Process {
    pub server: Server,
    pub pid: i32,
    /// A time at which it ran. A later process may get the same id.
    pub seen_at: SystemTime,
}

pub(super) struct Connection {
    pub database: Arc<Database>,
    pub client: Client,
    pub process: Process,
    pub role: String,
    pub table_oid: Oid,
    /// Behind a pooler, nothing outlasts a transaction: no setting, `LISTEN` or prepared statement.
    pub is_pooled: bool,
    pub one_at_a_time: OneAtATime,
    /// In the order of [`Query::ALL`], or none behind a pooler.
    pub prepared: Vec<Statement>,
}

impl Connection {
    pub async fn run(
        &self,
        query: Query,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        let surveyed: [Parameter<'_>; 2] = [&self.process.server.started, &self.table_oid];
        let parameters = [parameters, &surveyed].concat();
        loop {
            let run = async {
                match self.prepared.get(query as usize) {
                    Some(statement) => self.client.query(statement, &parameters).await,
                    None => {
                        let types = query.parameter_types();
                        let typed: Vec<_> = parameters.iter().copied().zip(types).collect();
                        let text = self.database.table.text(query);
                        self.client.query_typed(text, &typed).await
                    }
                }
            };
            match self.exchange(run).await {
                // Behind a pooler we can't lower a strict default isolation level.
                Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => {}
                rows => return rows.map_err(|error| self.explain(error)),
            }
        }
    }

    /// Fails, where `Row::get` would panic, if someone has altered the table.
    pub fn column<'a, T: FromSql<'a>>(&self, row: &'a Row, index: usize) -> Result<T, StoreError> {
        row.try_get(index).map_err(|error| self.explain(error))
    }

    /// The second column of a row.
    pub fn key_in(&self, row: &Row) -> Result<Key, StoreError> {
        Ok(String::from_utf8_lossy(self.column(row, 1)?).into())
    }

    /// Runs statements that have no parameters, as one transaction.
    pub async fn execute(&self, statements: &str) -> Result<(), StoreError> {
        let executed = self.exchange(self.client.batch_execute(statements)).await;
        executed.map_err(|error| self.explain(error))
    }

    /// For work that the driver doesn't bound by the request timeout.
    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let (address, timeout) = (&self.database.address, self.database.timeout);
        let outcome = tokio::time::timeout(timeout, work).await;
        outcome.unwrap_or_else(|_| Err(StoreError::timed_out(address, timeout)))
    }

    /// Every statement passes here. One that gets no answer is cancelled at the next dial.
    pub async fn exchange<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let abandon = |it: Process| self.database.abandoned.lock().extend([(it.pid, it)]);
        let unless_answered = scopeguard::guard(self.process, abandon);
        let outcome = match self.is_pooled {
            true => Either::Left(Box::pin(self.one_at_a_time.run(&self.client, work))),
            false => Either::Right(work),
        };
        let outcome = outcome.await;
        if !outcome.as_ref().is_err_and(|error| error.code().is_none()) {
            ScopeGuard::into_inner(unless_answered);
        }
        outcome
    }

    /// A server process whose commit waits for a missing standby never notices that we hung up. Left
    /// alone, one would pile up for each timeout, until the server had no connection for anyone.
    ///
    /// The process is never ended, since a middleman may own it: Pgpool-II would take the server for
    /// dead. It ends by itself once a reply can't be sent. Before that it may start on the next
    /// statement that we had sent, so one that is still running is tried again at the next dial.
    pub async fn cancel_abandoned_statements(&self) {
        // A pooler may have lent the process to another client, so only a lock's stalled statement goes.
        const CANCEL: &str = "\
            SELECT CASE WHEN query_start < now() - make_interval(secs => $4) \
              THEN pg_cancel_backend(pid) END \
            FROM pg_stat_activity WHERE pid = $1 AND backend_start <= $2 AND state = 'active' \
              AND starts_with(query, $3) AND pid <> pg_backend_pid()";
        let (cancel, stalled_after) = (marked(CANCEL), self.database.timeout.as_secs_f64() / 2.0);
        let mut abandoned = self.database.abandoned.lock().clone();
        while let Some((pid, process)) = abandoned.pop_first() {
            let parameters = [
                (&pid as _, Type::INT4),
                (&process.seen_at as _, Type::TIMESTAMPTZ),
                (&MARK as _, Type::TEXT),
                (&stalled_after as _, Type::FLOAT8),
            ];
            // The server refuses if the credentials now name another role. Locks work all the same.
            let is_running = process.server == self.process.server
                && (self
                    .exchange(self.client.query_typed(&cancel, &parameters))
                    .await)
                    .is_ok_and(|rows| !rows.is_empty());
            if !is_running {
                self.database.abandoned.lock().remove(&pid);
            }
        }
    }

    /// Adds the statement that mends the fault, where there is one.
    pub fn explain(&self, error: Error) -> StoreError {
        let lacks_grant = error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE);
        let fault = fault::from_client(&self.database.address, error);
        if !lacks_grant {
            return fault;
        }
        let grants = self.database.table.grants(&self.role);
        StoreError::rejected(format_args!("{fault}. Run: {grants}"))
    }
}

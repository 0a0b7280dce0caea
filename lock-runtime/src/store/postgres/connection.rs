//! One open connection, and what all of a manager's connections share.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::future::Either;
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, Oid, ToSql};
use tokio_postgres::{Client, Error, Row, Statement};

use super::cancel::Canceller;
use super::fault;
use super::progress::Progress;
use super::serial::OneAtATime;
use super::server::Server;
use super::table::{Query, Table};
use crate::store::{Key, StoreError};

pub(super) type Parameter<'a> = &'a (dyn ToSql + Sync);

pub(super) struct Database {
    /// The URL's hosts, for messages.
    pub address: String,
    pub timeout: Duration,
    pub table: Table,
    /// A manager dials every few seconds, and would fill the log.
    pub exposure_warning: Once,
    /// Whether the table may be created or closed.
    pub may_set_up: bool,
    pub rows_written: AtomicU64,
    pub vacuum_is_due: Notify,
}

pub(super) struct Connection {
    pub database: Arc<Database>,
    pub client: Client,
    pub server: Server,
    pub progress: Arc<Progress>,
    pub canceller: Arc<Canceller>,
    pub role: String,
    pub table_oid: Oid,
    /// Behind a pooler, nothing outlasts a transaction: no setting, `LISTEN` or prepared statement.
    pub is_pooled: bool,
    /// Whether it ends at a pooler, even one in session mode.
    pub has_middleman: bool,
    pub one_at_a_time: OneAtATime,
    /// The first of [`Query::ALL`], or none behind a pooler.
    pub prepared: Vec<Statement>,
}

impl Connection {
    pub async fn run(
        &self,
        query: Query,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        let rows = self.try_run(query, parameters, self.database.timeout).await;
        rows.map_err(|error| self.explain(error))
    }

    /// A write waits for a row or an advisory lock no longer than `patience`.
    pub async fn try_run(
        &self,
        query: Query,
        parameters: &[Parameter<'_>],
        patience: Duration,
    ) -> Result<Vec<Row>, Error> {
        let patience = patience.as_millis().max(1).to_string();
        let common: [Parameter<'_>; 3] = [&self.server.started, &self.table_oid, &patience];
        let parameters = [parameters, &common].concat();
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
                rows => return rows,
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

    /// Every statement passes here.
    pub async fn exchange<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        // It gets its number only as it is sent, or an earlier answer would pass for its own.
        let numbered = async {
            let statement = self.progress.send();
            let outcome = work.await;
            if !outcome.as_ref().is_err_and(|error| error.code().is_none()) {
                self.progress.answered(statement);
            }
            outcome
        };
        let outcome = match self.is_pooled {
            true => Either::Left(Box::pin(self.one_at_a_time.run(&self.client, numbered))),
            false => Either::Right(numbered),
        };
        outcome.await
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

//! One open connection, on which every statement has a deadline.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::Either;
use tokio::sync::watch;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, Oid, ToSql};
use tokio_postgres::{Client, Row, Statement};

use super::dial::Dialer;
use super::fault;
use super::server::Server;
use super::table::Query;
use super::turns::Turns;
use crate::store::{GracePeriod, StoreError};

pub(super) type Parameter<'a> = &'a (dyn ToSql + Sync);

/// The server's process at the far end of a connection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backend {
    pub server: Server,
    pub pid: i32,
    /// A time at which it ran. A later process may get the same id.
    pub seen_at: SystemTime,
}

pub(super) struct Connection {
    pub dialer: Arc<Dialer>,
    pub client: Client,
    pub backend: Backend,
    /// Its server's.
    pub grace: GracePeriod,
    pub role: String,
    pub table_oid: Oid,
    /// Behind a pooler, nothing outlasts a transaction: no setting, `LISTEN` or prepared statement.
    pub is_pooled: bool,
    pub turns: Turns,
    /// In the order of [`Query::ALL`], or none behind a pooler.
    pub prepared: Vec<Statement>,
    /// Set when the connection should be replaced.
    pub retired: watch::Sender<bool>,
}

impl Connection {
    pub fn is_usable(&self) -> bool {
        !*self.retired.borrow()
            && !self.client.is_closed()
            && self.dialer.servers.is_latest(self.backend.server)
    }

    /// `None` if the statement did nothing, and should be run again. Behind a pooler, a strict
    /// default isolation level can cause that. So does a change of the server or the table, and
    /// the next try then needs a new connection, whose dial follows the change or names it.
    pub async fn try_run(
        &self,
        query: Query,
        parameters: &[Parameter<'_>],
    ) -> Result<Option<Vec<Row>>, StoreError> {
        let surveyed: [Parameter<'_>; 2] = [&self.backend.server.started, &self.table_oid];
        let parameters = [parameters, &surveyed].concat();
        let run = async {
            match self.prepared.get(query as usize) {
                Some(statement) => self.client.query(statement, &parameters).await,
                None => {
                    let types = query.parameter_types();
                    let typed: Vec<_> = parameters.iter().copied().zip(types).collect();
                    let text = self.dialer.table.text(query);
                    self.client.query_typed(text, &typed).await
                }
            }
        };
        match self.exchange(run).await? {
            Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => Ok(None),
            Err(error) if fault::outdates_survey(&error) => {
                self.retired.send_replace(true);
                Ok(None)
            }
            rows => rows.map(Some).map_err(|error| self.failed(error)),
        }
    }

    /// Fails, where `Row::get` would panic, if someone has altered the table.
    pub fn column<'a, T: FromSql<'a>>(&self, row: &'a Row, index: usize) -> Result<T, StoreError> {
        row.try_get(index).map_err(|error| self.explain(error))
    }

    /// Runs statements that have no parameters, as one transaction.
    pub async fn execute(&self, statements: &str) -> Result<(), StoreError> {
        self.in_time(self.client.batch_execute(statements)).await
    }

    /// Awaits the driver for one request timeout, and retires the connection if it is at fault.
    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, StoreError> {
        (self.exchange(work).await?).map_err(|error| self.failed(error))
    }

    /// Every statement passes here. The outer error is a timeout, which covers the wait for a turn.
    async fn exchange<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<Result<T, tokio_postgres::Error>, StoreError> {
        let Dialer {
            address, timeout, ..
        } = &*self.dialer;
        let work = match self.is_pooled {
            true => Either::Left(Box::pin(self.turns.take(&self.client, work))),
            false => Either::Right(work),
        };
        tokio::time::timeout(*timeout, work).await.map_err(|_| {
            self.retired.send_replace(true);
            fault::silence(address, *timeout)
        })
    }

    fn failed(&self, error: tokio_postgres::Error) -> StoreError {
        // A new connection may find the new primary.
        let calls_for_new = [
            SqlState::READ_ONLY_SQL_TRANSACTION,
            SqlState::UNDEFINED_PSTATEMENT,
        ];
        if error.code().is_none_or(|code| calls_for_new.contains(code)) {
            self.retired.send_replace(true);
        }
        self.explain(error)
    }

    /// Adds the statement that mends the fault, where there is one.
    fn explain(&self, error: tokio_postgres::Error) -> StoreError {
        let lacks_grant = error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE);
        let fault = fault::from_driver(&self.dialer.address, error);
        if !lacks_grant {
            return fault;
        }
        let grants = self.dialer.table.grants(&self.role);
        StoreError::rejected(format_args!("{fault}. Run: {grants}"))
    }
}

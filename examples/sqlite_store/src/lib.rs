//! Locks in a SQLite file, for the processes of one host.
//!
//! This file has what the library asks of a store, and `table` has the SQL. SQLite has one writer at
//! a time, so a process that is paused inside a write stops all others, renewals included.

mod table;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use lock_runtime::backend::{
    Backend, Change, DialRequest, Key, Opened, Page, Row, Rows, StoreError, Swept, Written,
};
use rusqlite::{Connection, ErrorCode};
use tokio::sync::oneshot;

/// A backend for `LockManager::builder_for`.
pub struct Sqlite {
    path: PathBuf,
    address: String,
}

impl Sqlite {
    /// The file is created if it is missing. It must be on a local disk.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let address = path.display().to_string();
        Self { path, address }
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn name(&self) -> &'static str {
        "SQLite"
    }

    fn address(&self) -> &str {
        &self.address
    }

    async fn dial(&self, request: DialRequest) -> Result<Opened, StoreError> {
        let (path, deadline) = (self.path.clone(), request.deadline.into_std());
        let (report, opened) = oneshot::channel();
        let serve = move || match table::open(&path, deadline) {
            Ok(connection) => {
                let (jobs, queue) = mpsc::channel::<Job>();
                let _ = report.send(Ok(Worker { jobs }));
                // The queue ends once the manager drops the worker.
                queue.into_iter().for_each(|job| job(&connection));
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name("sqlite-store".into());
        thread.spawn(serve).map_err(StoreError::transient)?;
        let worker = opened.await.map_err(stopped)?.map_err(explain)?;
        Ok(Opened::new(Arc::new(worker)))
    }
}

type Job = Box<dyn FnOnce(&Connection) + Send>;

/// A connection on a thread of its own, since SQLite blocks and a manager's threads must not.
struct Worker {
    jobs: mpsc::Sender<Job>,
}

impl Worker {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, outcome) = oneshot::channel();
        let job = move |connection: &Connection| {
            // A call that was dropped while it queued would only delay those behind it.
            if !reply.is_closed() {
                let _ = reply.send(work(connection));
            }
        };
        self.jobs.send(Box::new(job)).map_err(stopped)?;
        outcome.await.map_err(stopped)?.map_err(explain)
    }
}

#[async_trait]
impl Rows for Worker {
    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let keys = keys.to_vec();
        self.run(move |db| table::read(db, &keys)).await
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        patience: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        let changes = changes.to_vec();
        self.run(move |db| table::write(db, &changes, patience))
            .await
    }

    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError> {
        let (prefix, cursor) = (prefix.to_owned(), cursor.to_vec());
        self.run(move |db| table::scan(db, &prefix, &cursor)).await
    }

    /// An index leads to the expired rows, so it needs no cursor.
    async fn sweep(&self, _: &[u8], rows: usize) -> Result<Swept, StoreError> {
        let swept = self.run(move |db| table::sweep(db, rows)).await?;
        Ok((swept, Some(Vec::new())))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.run(|_| Ok(())).await
    }
}

/// The kind of error tells the manager whether to try again.
fn explain(error: rusqlite::Error) -> StoreError {
    use ErrorCode::*;
    let fault = match error.sqlite_error_code() {
        Some(DatabaseBusy | DiskFull | OutOfMemory | FileLockingProtocolFailed) => {
            StoreError::transient("the database can't be used just now")
        }
        Some(SystemIoFailure) => StoreError::disconnected("the database's file has failed"),
        _ => StoreError::rejected("the database can't keep locks"),
    };
    fault.caused_by(error)
}

fn stopped<E>(_: E) -> StoreError {
    StoreError::disconnected("the connection's thread has stopped")
}

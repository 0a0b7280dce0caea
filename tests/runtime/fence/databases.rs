//! Three databases behind one blocking interface.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use anyhow::bail;
use lock_runtime::Sql;
use lock_testkit::{MySql, Postgres, Process};
use rusqlite::OptionalExtension;
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::support::ms;

/// The first value of the first row, or nothing, or the database's error.
pub type Reply = anyhow::Result<String>;

/// One connection, which runs one statement at a time.
pub struct Session(Box<dyn FnMut(&str) -> Reply + Send>);

impl Session {
    pub fn try_run(&mut self, statement: &str) -> Reply {
        (self.0)(statement)
    }

    #[track_caller]
    pub fn run(&mut self, statement: &str) -> String {
        self.try_run(statement).unwrap()
    }
}

pub enum Database<'a> {
    /// At this isolation level.
    Postgres(&'a Postgres, &'a str),
    MariaDb(&'a MySql, &'a str),
    Sqlite(&'a TempDir),
}

/// SQLite has no view of who waits, so its busy handler notes them.
static SQLITE_WAITERS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

impl Database<'_> {
    pub fn dialect(&self) -> Sql {
        match self {
            Self::Postgres(..) => Sql::Postgres,
            Self::MariaDb(..) => Sql::MySql,
            Self::Sqlite(_) => Sql::Sqlite,
        }
    }

    pub fn connect(&self) -> Session {
        match self {
            Self::Postgres(server, level) => {
                let mut session = postgres_session(server);
                session.run(&format!("SET default_transaction_isolation = '{level}'"));
                session
            }
            Self::MariaDb(server, level) => {
                let mut session = mariadb_session(server.session());
                session.run(&format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}"));
                // As lax as an old MySQL.
                session.run("SET sql_mode = '', check_constraint_checks = OFF");
                session
            }
            Self::Sqlite(directory) => sqlite_session(directory),
        }
    }

    /// Whether the statements that these threads run are all waiting for another transaction.
    pub fn is_blocking(&self, observer: &mut Session, threads: &[ThreadId]) -> bool {
        let waiters = match self {
            Self::Postgres(..) => "SELECT count(*) FROM pg_locks WHERE NOT granted",
            Self::MariaDb(..) => {
                "SELECT variable_value FROM information_schema.global_status \
                 WHERE variable_name = 'INNODB_ROW_LOCK_CURRENT_WAITS'"
            }
            Self::Sqlite(_) => {
                let waiters = SQLITE_WAITERS.lock().unwrap();
                return threads.iter().all(|thread| waiters.contains(thread));
            }
        };
        observer.run(waiters) == threads.len().to_string()
    }

    /// Whether this is the error with which a strict isolation level fails a transaction that
    /// overlapped another, be its token stale or fresh.
    pub fn asks_for_a_retry(&self, error: &anyhow::Error) -> bool {
        let error = format!("{error:#}");
        match self {
            Self::Postgres(_, "repeatable read" | "serializable") => {
                error.contains("could not serialize access")
            }
            Self::MariaDb(_, "serializable") => error.contains("Record has changed"),
            _ => false,
        }
    }
}

fn postgres_session(server: &Postgres) -> Session {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let connected = runtime.block_on(tokio_postgres::connect(&server.url(), NoTls));
    let (client, connection) = connected.unwrap();
    runtime.spawn(connection);
    Session(Box::new(move |statement| {
        let messages = runtime.block_on(client.simple_query(statement))?;
        let value = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        Ok(value.unwrap_or_default().to_owned())
    }))
}

fn mariadb_session(client: Process) -> Session {
    Session(Box::new(move |statement| {
        client.send_line(&format!("{statement};\nSELECT 'end of reply';"));
        let lines = std::iter::repeat_with(|| client.expect_line(""));
        let lines: Vec<_> = lines.take_while(|line| line != "end of reply").collect();
        match lines.iter().find(|line| line.starts_with("ERROR")) {
            Some(error) => bail!("{error}"),
            None => Ok(lines.into_iter().next().unwrap_or_default()),
        }
    }))
}

fn sqlite_session(directory: &TempDir) -> Session {
    let connection = rusqlite::Connection::open(directory.path().join("test.sqlite")).unwrap();
    let note_and_wait = |tries| {
        SQLITE_WAITERS.lock().unwrap().push(thread::current().id());
        thread::sleep(ms(2));
        tries < 20_000
    };
    connection.busy_handler(Some(note_and_wait)).unwrap();
    connection
        .pragma_update(None, "synchronous", "off")
        .unwrap();
    Session(Box::new(move |statement| {
        let value = connection.query_row(statement, [], |row| row.get::<_, i64>(0));
        let value = value.optional()?;
        Ok(value.map(|value| value.to_string()).unwrap_or_default())
    }))
}

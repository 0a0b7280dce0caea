//! The table of locks. Everything here blocks.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use lock_runtime::backend::{Change, FORMAT, Key, Page, Row, Written};
use rusqlite::TransactionBehavior::Immediate;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Result, Transaction, params};

/// WAL lets reads go on during a write. A key is a blob, so that it is compared byte by byte.
const SETUP: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS locks (
        key BLOB PRIMARY KEY,
        format INTEGER NOT NULL,
        version INTEGER NOT NULL,
        last_token INTEGER NOT NULL,
        expires INTEGER NOT NULL,
        entries TEXT NOT NULL
    ) STRICT;
    CREATE INDEX IF NOT EXISTS locks_by_expiry ON locks (expires);";

/// The most rows that one step of a scan takes.
const PAGE: usize = 500;
/// How long a read, a scan or a sweep waits for another connection.
const PATIENCE: Duration = Duration::from_millis(100);

pub fn open(path: &Path, deadline: Instant) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::ZERO)?;
    let patience = deadline.saturating_duration_since(Instant::now());
    patiently(patience, || db.execute_batch(SETUP))?;
    Ok(db)
}

pub fn read(db: &Connection, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64)> {
    let rows = patiently(PATIENCE, || keys.iter().map(|key| load(db, key)).collect())?;
    Ok((rows, now()))
}

pub fn write(
    db: &Connection,
    changes: &[(Key, Change)],
    patience: Duration,
) -> Result<Vec<Written>> {
    // Only `FULL` waits for the disk, which a release or a place in line doesn't need.
    let is_durable = changes.iter().any(|(_, change)| change.is_durable());
    db.pragma_update(
        None,
        "synchronous",
        if is_durable { "FULL" } else { "NORMAL" },
    )?;

    // `BEGIN IMMEDIATE` keeps every other writer out until the commit, as `apply` requires.
    let transaction = match patiently(patience, || Transaction::new_unchecked(db, Immediate)) {
        Err(error) if is_busy(&error) => return Ok(vec![Written::Blocked; changes.len()]),
        outcome => outcome?,
    };
    let mut answers = Vec::new();
    for (key, change) in changes {
        let mut row = load(&transaction, key)?;
        let written = change.apply(&mut row, now());
        if written != Written::No {
            store(&transaction, key, row)?;
        }
        answers.push(written);
    }
    transaction.commit()?;
    Ok(answers)
}

/// The cursor is the last key of the page before.
pub fn scan(db: &Connection, prefix: &str, cursor: &[u8]) -> Result<Page> {
    // No text has the byte 0xFF, so this comes after every key with the prefix.
    let (start, end) = (
        cursor.max(prefix.as_bytes()),
        [prefix.as_bytes(), &[0xFF]].concat(),
    );
    let page: Vec<Vec<u8>> = patiently(PATIENCE, || {
        db.prepare_cached(
            "SELECT key FROM locks WHERE key >= ? AND key != ? AND key < ? AND expires > ?
             ORDER BY key LIMIT ?",
        )?
        .query_map(params![start, cursor, end, now(), PAGE], |row| row.get(0))?
        .collect()
    })?;
    let keys = page.iter().map(|key| String::from_utf8_lossy(key).into());
    Ok((keys.collect(), page.get(PAGE - 1).cloned()))
}

pub fn sweep(db: &Connection, rows: usize) -> Result<usize> {
    let sql = "DELETE FROM locks WHERE key IN
               (SELECT key FROM locks WHERE expires < ? AND format = ? LIMIT ?)";
    match patiently(PATIENCE, || db.execute(sql, params![now(), FORMAT, rows])) {
        // Expired rows block no one, so they can wait for the next sweep.
        Err(error) if is_busy(&error) => Ok(0),
        deleted => deleted,
    }
}

fn load(db: &Connection, key: &str) -> Result<Option<Row>> {
    let sql = "SELECT format, version, last_token, entries FROM locks WHERE key = ?";
    let row = db.prepare_cached(sql)?.query_row([key.as_bytes()], |row| {
        Ok(Row {
            format: row.get(0)?,
            version: row.get(1)?,
            last_token: row.get(2)?,
            entries: row.get::<_, String>(3)?.lines().map(Into::into).collect(),
        })
    });
    row.optional()
}

fn store(db: &Connection, key: &str, row: Option<Row>) -> Result<usize> {
    let key = key.as_bytes();
    let Some(row) = row else {
        return db
            .prepare_cached("DELETE FROM locks WHERE key = ?")?
            .execute([key]);
    };
    let (expires, entries) = (row.expires(), row.entries.join("\n"));
    let values = params![
        key,
        row.format,
        row.version,
        row.last_token,
        expires,
        entries
    ];
    db.prepare_cached("REPLACE INTO locks VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(values)
}

/// The store's clock is the host's, which all of its processes share.
fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// Tries again while another connection is in the way. SQLite's own busy timeout sleeps longer with
/// each try, so newcomers would overtake a renewal that has waited.
fn patiently<T>(patience: Duration, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match work() {
            Err(error) if is_busy(&error) && began.elapsed() < patience => {
                sleep(Duration::from_millis(1));
            }
            outcome => return outcome,
        }
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

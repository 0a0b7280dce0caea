//! Several statements in one request.
//!
//! The server runs a script to its end with no further word from us. So a transaction takes one
//! round trip, and a client that stalls keeps no row locked. Such a request can have no parameters,
//! so keys and entries go into it only as hex digits.

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Error};

use crate::store::StoreError;

/// The server's time in microseconds since 1970, as the statement starts. No time zone bears on it.
pub(super) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

/// The answer to one statement.
pub(super) struct Reply {
    pub rows: Vec<mysql_async::Row>,
    pub changed_rows: u64,
    /// What the statement gave to `LAST_INSERT_ID`.
    pub number: u64,
}

impl Reply {
    /// Fails, where the client's own conversion would panic, if someone has altered the table.
    pub fn parsed<T: FromRow>(&mut self) -> Result<Vec<T>, StoreError> {
        let rows: Result<_, _> = self.rows.drain(..).map(T::from_row_opt).collect();
        rows.map_err(|_| StoreError::disconnected("a column of lock_records has another type"))
    }
}

pub(super) fn literal(bytes: impl AsRef<[u8]>) -> String {
    format!("x'{}'", hex::encode(bytes))
}

/// The server stops at the first statement that fails.
pub(super) async fn run(link: &mut Conn, script: &str) -> Result<Vec<Reply>, Error> {
    let (mut results, mut replies) = (link.query_iter(script).await?, Vec::new());
    while results.columns().is_some() {
        let mut reply = Reply {
            rows: Vec::new(),
            changed_rows: results.affected_rows(),
            number: results.last_insert_id().unwrap_or(0),
        };
        while let Some(row) = results.next().await? {
            reply.rows.push(row);
        }
        replies.push(reply);
    }
    // The error of a later statement shows only here.
    results.drop_result().await?;
    Ok(replies)
}

/// The last `N` replies to a script.
pub(super) fn last<const N: usize>(mut replies: Vec<Reply>) -> Result<[Reply; N], StoreError> {
    let last = replies.split_off(replies.len().saturating_sub(N));
    last.try_into().map_err(|_| incomplete())
}

pub(super) fn incomplete() -> StoreError {
    StoreError::disconnected("the server's answer is incomplete")
}

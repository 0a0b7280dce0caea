//! Several statements in one request, and what can go wrong with them.
//!
//! The server runs a script to its end with no further word from us. So a transaction takes one
//! round trip, and a client that stalls keeps no row locked. Such a request can have no parameters,
//! so keys and entries go into it only as hex digits.

use std::io::ErrorKind::InvalidData;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Error, IoError, Row, ServerError};

use crate::store::StoreError;

/// The server's time in microseconds since 1970, as the statement starts. No time zone bears on it.
pub(super) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
pub(super) const REFUSED_LOGIN: u16 = 1045;
/// The server closes the connection, is read-only or fails the proof, or the table has been altered,
/// closed to us or dropped. The next dial follows such a change, or names it.
const ENDS_CONNECTION: [u16; 10] = [1053, 1927, 4031, 1290, 1792, 1836, 1298, 1054, 1142, 1146];
/// The user, its host, its database or its lack of TLS is refused, or the server is too old.
const REFUSALS: [u16; 10] = [1044, 1045, 1049, 1064, 1130, 1251, 1698, 3118, 3159, 4151];

/// The rows of each `SELECT` or `SHOW`.
pub(super) type Results = Vec<Vec<Row>>;

pub(super) fn literal(bytes: impl AsRef<[u8]>) -> String {
    format!("x'{}'", hex::encode(bytes))
}

/// The server stops at the first statement that fails.
pub(super) async fn run(link: &mut Conn, script: &str) -> Result<Results, StoreError> {
    let (mut replies, mut results) = (link.query_iter(script).await.map_err(fault)?, Vec::new());
    while let Some(columns) = replies.columns() {
        let mut rows = Vec::new();
        while let Some(row) = replies.next().await.map_err(fault)? {
            rows.push(row);
        }
        results.extend((!columns.is_empty()).then_some(rows));
    }
    // The error of a later statement shows only here.
    replies.drop_result().await.map_err(fault)?;
    Ok(results)
}

/// Takes out the first result. It fails, where the client would panic, on an altered table.
pub(super) fn next<T: FromRow>(results: &mut Results) -> Result<Vec<T>, StoreError> {
    let parse = |rows: Vec<Row>| {
        rows.into_iter()
            .map(|it| T::from_row_opt(it).ok())
            .collect()
    };
    let rows = (!results.is_empty()).then(|| results.remove(0));
    (rows.and_then(parse)).ok_or_else(|| StoreError::disconnected("the answer has another shape"))
}

/// The server's number for an error, or zero.
pub(super) fn code(fault: &StoreError) -> u16 {
    let refusal = std::error::Error::source(fault).and_then(|it| it.downcast_ref());
    refusal.map_or(0, |it: &ServerError| it.code)
}

pub(super) fn fault(error: Error) -> StoreError {
    match error {
        Error::Server(it) => match (it.code, it.message.clone()) {
            (code, why) if ENDS_CONNECTION.contains(&code) => StoreError::disconnected(why),
            (code, why) if REFUSALS.contains(&code) => StoreError::rejected(why),
            (_, why) => StoreError::transient(why),
        }
        .caused_by(it),
        // rustls reports a bad certificate as invalid data.
        Error::Io(IoError::Io(it)) if it.kind() == InvalidData => StoreError::rejected(it),
        Error::Io(IoError::Io(it)) => StoreError::disconnected(it),
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            StoreError::rejected("it offers no TLS")
        }
        Error::Driver(it @ DriverError::ConnectionClosed) => StoreError::disconnected(it),
        other => StoreError::rejected(other),
    }
}

//! The errors of tokio-postgres, sorted into those that may pass and those that won't.

use std::error::Error as _;
use std::io;

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use super::table::HAS_CHANGED;
use crate::store::{ErrorKind, StoreError};

/// The classes of SQLSTATE for a lost connection, a rolled-back transaction, a lack of resources,
/// a lock timeout, a shutdown or cancellation, a failure of the server's system, and an internal
/// error. Neon and Supavisor give the last for their passing faults.
const PASSING_CLASSES: [&str; 7] = ["08", "40", "53", "55", "57", "58", "XX"];

pub(super) fn from_client(address: &str, error: Error) -> StoreError {
    if let Some(refusal) = error.as_db_error() {
        let message = format!("{address} answered: {}", refusal.message());
        let code = format!("SQLSTATE {}", refusal.code().code());
        let fault = StoreError::new(kind_of(refusal), message).caused_by(code);
        return match server_has_changed(refusal) {
            true => fault.unsent(),
            false => fault,
        };
    }
    let io_error = error.source().and_then(|cause| cause.downcast_ref());
    // rustls reports a bad certificate as invalid data.
    let may_pass = io_error.is_some_and(|io: &io::Error| io.kind() != io::ErrorKind::InvalidData);
    let kind = match may_pass || error.is_closed() {
        true => ErrorKind::Disconnected,
        false => ErrorKind::Rejected,
    };
    let message = format!("{address}: {error}");
    match error.into_source() {
        Some(cause) => StoreError::new(kind, message).caused_by(cause),
        None => StoreError::new(kind, message),
    }
}

/// A commit whose wait for a standby is cancelled succeeds, with only this warning.
pub(super) fn skipped_standby(warning: &DbError) -> bool {
    warning.routine() == Some("SyncRepWaitForLSN")
}

/// Whether the statement did nothing, as the server or the table is no longer what the dial found.
/// The next dial follows such a change, or names it.
fn server_has_changed(refusal: &DbError) -> bool {
    match *refusal.code() {
        // Without a unique `key_hash`, the `ON CONFLICT` of an insert is an invalid reference.
        SqlState::UNDEFINED_TABLE | SqlState::INVALID_COLUMN_REFERENCE => true,
        SqlState::READ_ONLY_SQL_TRANSACTION | SqlState::UNDEFINED_PSTATEMENT => true,
        SqlState::INVALID_TEXT_REPRESENTATION => refusal.message().contains(HAS_CHANGED),
        _ => false,
    }
}

/// Whether the server lacks a function, has it turned off, or keeps it from this role.
pub(super) fn is_withheld(error: &Error) -> bool {
    let is_in = |class| {
        error
            .code()
            .is_some_and(|code| code.code().starts_with(class))
    };
    ["0A", "42", "55", "XX"].into_iter().any(is_in)
}

pub(super) fn is_refused_login(error: &Error) -> bool {
    let is_login = |db: &DbError| db.code().code().starts_with("28") || is_poolers_refusal(db);
    error.as_db_error().is_some_and(is_login)
}

/// PgBouncer gives all of its own errors one code, so only the words tell a refused login apart.
fn is_poolers_refusal(refusal: &DbError) -> bool {
    let says = |words: &&str| refusal.message().contains(words);
    *refusal.code() == SqlState::PROTOCOL_VIOLATION
        && ["authentication failed", "no such "].iter().any(says)
}

fn kind_of(refusal: &DbError) -> ErrorKind {
    let is_in = |class| refusal.code().code().starts_with(class);
    if server_has_changed(refusal) || *refusal.code() == SqlState::ADMIN_SHUTDOWN {
        ErrorKind::Disconnected
    } else if PASSING_CLASSES.into_iter().any(is_in) && !is_poolers_refusal(refusal) {
        ErrorKind::Transient
    } else {
        ErrorKind::Rejected
    }
}

//! The errors of mysql_async, sorted into those that may pass and those that won't.

use std::io;

use mysql_async::{DriverError, Error, IoError};

use crate::store::StoreError;

/// The error of a script whose proof fails has this text.
pub(super) const HAS_CHANGED: &str = "lock_server_is_read_only_or_has_changed";

pub(super) const NO_SUCH_TABLE: u16 = 1146;
pub(super) const NOT_GRANTED: u16 = 1142;
pub(super) const DEADLOCK: u16 = 1213;
/// InnoDB's own limit, and a statement's on MariaDB and on MySQL.
pub(super) const LOCK_TIMEOUTS: [u16; 3] = [1205, 1969, 3024];

/// A connection that the server closes, a server that has turned read-only, and a table that has
/// been dropped or altered. The next dial follows such a change, or names it.
const ENDS_CONNECTION: [u16; 9] = [1053, 1927, 4031, 1290, 1792, 1836, 1054, 1142, 1146];
/// A refusal of the login, its host or its database, or of a statement.
const REFUSALS: [u16; 9] = [1044, 1045, 1049, 1130, 1251, 1698, 3118, 3159, 4151];

pub(super) fn code(error: &Error) -> Option<u16> {
    match error {
        Error::Server(refusal) => Some(refusal.code),
        _ => None,
    }
}

pub(super) fn is_refused_login(error: &Error) -> bool {
    matches!(code(error), Some(1045 | 1698))
}

pub(super) fn from_client(address: &str, error: Error) -> StoreError {
    match error {
        Error::Server(it) if it.message.contains(HAS_CHANGED) => {
            let message = format!("{address} has become read-only, or leads to another server");
            StoreError::disconnected(message).unsent()
        }
        Error::Server(it) => {
            let message = format!("{address} answered: {}", it.message.escape_debug());
            let fault = match it.code {
                code if ENDS_CONNECTION.contains(&code) => StoreError::disconnected,
                code if REFUSALS.contains(&code) || it.state == "42000" => StoreError::rejected,
                _ => StoreError::transient,
            };
            fault(message.replace("\\'", "'")).caused_by(format!("error {}", it.code))
        }
        // rustls reports a bad certificate as invalid data.
        Error::Io(IoError::Io(it)) if it.kind() != io::ErrorKind::InvalidData => {
            StoreError::disconnected(format_args!("{address}: {it}"))
        }
        Error::Driver(DriverError::ConnectionClosed) => {
            StoreError::disconnected(format_args!("{address}: the connection is closed"))
        }
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            StoreError::rejected(format_args!("{address} offers no TLS"))
        }
        Error::Io(IoError::Io(it)) => StoreError::rejected(format_args!("{address}: {it}")),
        other => StoreError::rejected(format_args!("{address}: {other}")),
    }
}

//! A row as a backend gives it.

use super::format;

/// All that is stored for one key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// [`FORMAT`](format::FORMAT) for a row that this version made. A row of any other must never be changed.
    pub format: i16,
    /// A number that this key has not had before. It changes when an owner comes or goes, and may
    /// change with every write.
    pub version: i64,
    /// Each new fencing token is greater than this.
    pub last_token: i64,
    /// One for each holder and waiter, in any order. An entry is a line of ASCII, of less than
    /// 512 KiB. It starts with two numbers, whose sum is when it expires.
    pub entries: Vec<String>,
}

impl Row {
    /// When its last entry expires, in microseconds since 1970. Zero if it has none.
    pub fn expires(&self) -> u64 {
        let expiries = self.entries.iter().map(|entry| format::expiry(entry));
        expiries.max().unwrap_or(0)
    }
}

//! The changes that the driver asks a backend to make to a row.

use super::edit::Edit;
use super::format::{self, FORMAT, OwnerId};
use super::row::Row;

/// A conditional write to one key. [`apply`](Self::apply) defines what each does.
///
/// A backend that can lock a row briefly only calls that. One that is reached over a network
/// should check the conditions on the server, so that no client keeps a row locked. It answers
/// [`Written::No`] to a variant that it doesn't know, and the manager then uses an `Edit`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Change {
    /// Adds the row, if there is none. With no holder, it has no entries.
    ///
    /// Its `last_token` is the store's time, read when no other write of that key can come in
    /// between. A backend that can't do that adds a row with no entries, whose `last_token` is the
    /// time as well as it knows, and answers [`Written::No`]. That costs a read and an `Edit`.
    Create(Option<FirstHolder>),
    /// Deletes the row of a lone holder. A backend may always answer [`Written::No`].
    DeleteSole(SoleHolder),
    /// Changes some entries of a row that was read.
    Edit(Edit),
    #[doc(hidden)]
    Finish(Finish),
}

/// The entry of a new row.
#[derive(Debug, Clone)]
pub struct FirstHolder {
    /// The entry is the row's `last_token` in decimal, followed by this text.
    pub undated_entry: String,
    /// The entry expires this many microseconds after that time.
    pub life: u64,
    pub(crate) owner: OwnerId,
}

/// Whose row to delete.
#[derive(Debug, Clone)]
pub struct SoleHolder {
    /// The row must have one entry, which contains this text and has not expired.
    pub text: String,
    pub(crate) owner: OwnerId,
}

/// Replaces a live holder's entry, and gives the row a new version. Every waiter that the row has
/// afterwards is called in.
#[derive(Debug, Clone)]
pub struct Finish {
    /// The holder's JSON starts with this. Then comes its token, as an offset from its first number.
    pub(crate) holder: String,
    pub(crate) token: u64,
    pub(crate) life: u64,
    /// The new entry is the server's time, followed by this text.
    pub(crate) undated_entry: String,
}

/// What became of a [`Change`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Written {
    /// A condition failed, and nothing was written.
    No,
    /// Someone else has locked the row, and nothing was written.
    Blocked,
    /// The answer to a `Create`.
    Created {
        /// The new row's `last_token`.
        token: u64,
    },
    /// It was made.
    Yes,
    /// An edit was made, on a row whose version was no longer [`Edit::seen_version`]. `Yes` will do
    /// too if no owner came or went by it, or the row was deleted.
    OnChangedRow,
}

impl Written {
    pub(crate) fn is_made(self) -> bool {
        !matches!(self, Self::No | Self::Blocked)
    }
}

impl Change {
    /// Whether it must outlast a crash of the store before it is answered.
    pub fn is_durable(&self) -> bool {
        match self {
            Self::Create(_) | Self::Finish(_) => true,
            Self::DeleteSole(_) => false,
            Self::Edit(edit) => edit.is_durable,
        }
    }

    /// Makes the change to `row`, which is `None` for a key that has no row.
    ///
    /// `now` is the store's time in microseconds since 1970. No other write of that key may come
    /// between reading the row and the time, and storing the result.
    pub fn apply(&self, row: &mut Option<Row>, now: u64) -> Written {
        let Some(old) = row else {
            let Self::Create(holder) = self else {
                return Written::No;
            };
            let entries = holder.iter().map(|it| format!("{now}{}", it.undated_entry));
            *row = Some(Row {
                format: FORMAT,
                version: now as i64,
                last_token: now as i64,
                entries: entries.collect(),
            });
            return Written::Created { token: now };
        };
        let new = match self {
            _ if old.format != FORMAT => None,
            Self::Create(_) => None,
            Self::DeleteSole(holder) => holder.applied_to(old, now),
            Self::Edit(edit) => edit.applied_to(old),
            Self::Finish(finish) => finish.applied_to(old, now),
        };
        let Some(mut new) = new else {
            return Written::No;
        };
        let is_as_seen = !matches!(self, Self::Edit(edit) if edit.seen_version != old.version);
        if !matches!(self, Self::Edit(edit) if !edit.changes_owners) {
            new.version = old.version.saturating_add(1).max(now as i64);
        }
        *row = (!new.entries.is_empty()).then_some(new);
        match is_as_seen || row.is_none() {
            true => Written::Yes,
            false => Written::OnChangedRow,
        }
    }
}

impl SoleHolder {
    fn applied_to(&self, row: &Row, now: u64) -> Option<Row> {
        let is_alone = matches!(&row.entries[..], [only] if only.contains(&self.text));
        let entries = Vec::new();
        (is_alone && row.expires() > now).then_some(Row { entries, ..*row })
    }
}

impl Finish {
    fn applied_to(&self, row: &Row, now: u64) -> Option<Row> {
        let token = |entry: &str| {
            let offset = entry.split_once(&self.holder)?.1.split('}').next()?;
            let written: u64 = entry.split(' ').next()?.parse().ok()?;
            written.checked_add_signed(offset.parse().ok()?)
        };
        let is_holder =
            |it: &&mut String| token(it) == Some(self.token) && format::expiry(it) > now;
        let mut row = row.clone();
        *row.entries.iter_mut().find(is_holder)? = format!("{now}{}", self.undated_entry);
        Some(row)
    }
}

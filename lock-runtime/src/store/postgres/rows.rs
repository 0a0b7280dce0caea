//! Reading and writing rows in batches: from Rust's values to the statements' parameters and back.

use std::collections::HashMap;

use super::connection::{Connection, Parameter};
use super::edit::{Decision, Edit, Kind};
use super::format::{self, Content, OwnerId};
use super::table::{FORMAT, Query};
use super::task::KeyHash;
use crate::store::record::Micros;
use crate::store::{Key, StoreError};

pub(super) struct StoredRow {
    pub key: Key,
    pub version: i64,
    /// An error if another release, or another program, wrote the row.
    pub content: Result<Content, StoreError>,
    /// The server's time at the reading.
    pub now: Micros,
}

pub(super) struct NewRow {
    pub hash: KeyHash,
    pub key: Key,
    /// `None` for an empty row.
    pub holder: Option<NewHolder>,
}

pub(super) struct NewHolder {
    pub owner: OwnerId,
    /// In microseconds.
    pub life: i64,
    /// The server puts its time before this text.
    pub undated_entry: String,
}

pub(super) struct Swap {
    pub hash: KeyHash,
    /// The version that was read.
    pub seen: i64,
    /// For a grant, the `last_token` that was read.
    pub seen_token: Option<u64>,
    pub edit: Edit,
    /// Each with its channel.
    pub notices: Vec<(String, String)>,
}

impl Connection {
    /// The rows that exist. `None` if the statement must be run again.
    pub async fn read(
        &self,
        hashes: &[KeyHash],
    ) -> Result<Option<HashMap<KeyHash, StoredRow>>, StoreError> {
        let hashes = column(hashes, |hash| &hash[..]);
        let Some(rows) = self.try_run(Query::Read, &[&hashes]).await? else {
            return Ok(None);
        };
        let load = |row| {
            let stored = StoredRow {
                key: String::from_utf8_lossy(self.column(row, 1)?).into(),
                version: self.column(row, 3)?,
                content: self.decode(row),
                now: format::micros(self.column(row, 6)?),
            };
            Ok((self.hash_in(row)?, stored))
        };
        rows.iter().map(load).collect::<Result<_, _>>().map(Some)
    }

    fn decode(&self, row: &tokio_postgres::Row) -> Result<Content, StoreError> {
        let unreadable = |why: &str| {
            let message = format!("this key's row in {} {why}", self.dialer.table.name);
            StoreError::rejected(message).unsent()
        };
        let format: i16 = self.column(row, 2)?;
        if format != FORMAT {
            return Err(unreadable(&format!(
                "has format {format}, and this release knows only format {FORMAT}; upgrade it"
            )));
        }
        let content = || Content::decode(row.try_get(5).ok()?, row.try_get(4).ok()?);
        content().ok_or_else(|| unreadable("is damaged; delete it"))
    }

    /// Adds the `new` rows where none exists, and removes the rows that hold nothing but these
    /// owners, in one commit. Returns the rows that it wrote, with their tokens.
    pub async fn insert_and_delete(
        &self,
        new: &[NewRow],
        leaving: &[(KeyHash, OwnerId)],
    ) -> Result<HashMap<KeyHash, u64>, StoreError> {
        let version = new_version()?;
        let hashes = new.iter().map(|row| &row.hash);
        let locks = advisory_locks(hashes.chain(leaving.iter().map(|(hash, _)| hash)));
        let inserting: [Parameter<'_>; 6] = [
            &column(new, |row| &row.hash[..]),
            &column(new, |row| row.key.as_bytes()),
            &column(new, |_| version),
            &column(new, |row| Some(&row.holder.as_ref()?.owner[..])),
            &column(new, |row| row.holder.as_ref().map_or(0, |new| new.life)),
            &column(new, |row| Some(row.holder.as_ref()?.undated_entry.as_str())),
        ];
        let deleting: [Parameter<'_>; 2] = [
            &column(leaving, |(hash, _)| &hash[..]),
            &column(leaving, |(_, owner)| &owner[..]),
        ];
        let locks: [Parameter<'_>; 1] = [&locks];
        let (query, parameters) = match (new, leaving) {
            (_, []) => (Query::Insert, [&locks[..], &inserting].concat()),
            ([], _) => (Query::Delete, [&locks[..], &deleting].concat()),
            _ => (
                Query::InsertAndDelete,
                [&locks[..], &inserting, &deleting].concat(),
            ),
        };
        let rows = self.try_run(query, &parameters).await?.unwrap_or_default();
        let load = |row| Ok((self.hash_in(row)?, self.column::<i64>(row, 1)? as u64));
        rows.iter().map(load).collect()
    }

    /// Makes the edits whose conditions still hold, and returns which those were.
    pub async fn swap(&self, swaps: &[Swap], durable: bool) -> Result<Vec<KeyHash>, StoreError> {
        let version = new_version()?;
        let notices: Vec<_> = (swaps.iter())
            .flat_map(|swap| swap.notices.iter().map(|notice| (&swap.hash, notice)))
            .collect();
        let parameters: [Parameter<'_>; 14] = [
            &advisory_locks(swaps.iter().map(|swap| &swap.hash)),
            &durable,
            &column(swaps, |swap| &swap.hash[..]),
            &column(swaps, |swap| swap.decision().map(|_| swap.seen)),
            &column(swaps, |swap| {
                (swap.edit.kind != Kind::Extension).then_some(version)
            }),
            &column(swaps, |swap| {
                Some(&swap.decision()?.sole_owner.as_ref()?[..])
            }),
            &column(swaps, |swap| Some(swap.decision()?.last_token as i64)),
            &column(swaps, |swap| swap.decision().is_some_and(|it| it.frees_key)),
            &column(swaps, |swap| swap.edit.removed.as_str()),
            &column(swaps, |swap| swap.edit.added.as_str()),
            &column(&notices, |(hash, _)| &hash[..]),
            &column(&notices, |(_, (channel, _))| channel.as_str()),
            &column(&notices, |(_, (_, payload))| payload.as_str()),
            &column(swaps, Swap::token_in_place_of_version),
        ];
        let rows = self.try_run(Query::Swap, &parameters).await?;
        rows.iter().flatten().map(|row| self.hash_in(row)).collect()
    }

    /// The first column of a row that was selected by one of our hashes.
    fn hash_in(&self, row: &tokio_postgres::Row) -> Result<KeyHash, StoreError> {
        let hash: &[u8] = self.column(row, 0)?;
        (hash.try_into()).map_err(|_| StoreError::rejected("a key's hash has the wrong length"))
    }
}

impl Swap {
    /// Others may join and leave faster than a distant waiter can read and write, and it would
    /// then block the line for ever. So a grant also goes ahead if no one has entered since the
    /// read, as every grant raises `last_token`. An entry that the grant replaces must prove that
    /// this is still the same row.
    fn token_in_place_of_version(&self) -> Option<i64> {
        let token = self.seen_token.filter(|_| !self.edit.removed.is_empty());
        token.map(|token| token as i64)
    }

    fn decision(&self) -> Option<&Decision> {
        match &self.edit.kind {
            Kind::Decision(decision) => Some(decision),
            Kind::Extension | Kind::Groundwork => None,
        }
    }
}

/// A version that no row has had, even in an earlier life. It is drawn for each statement, since
/// two copies of one VM snapshot would count through the same numbers.
fn new_version() -> Result<i64, StoreError> {
    let failed = |error| StoreError::transient(format_args!("no random number: {error}")).unsent();
    Ok(getrandom::u64().map_err(failed)? as i64)
}

fn column<'a, R, V>(rows: &'a [R], value: impl Fn(&'a R) -> V) -> Vec<V> {
    rows.iter().map(value).collect()
}

/// The number of a key's advisory lock is the start of its hash. Every client takes them in order.
fn advisory_locks<'a>(hashes: impl Iterator<Item = &'a KeyHash>) -> Vec<i64> {
    let start = |hash: &KeyHash| i64::from_be_bytes(std::array::from_fn(|index| hash[index]));
    let mut locks: Vec<_> = hashes.map(start).collect();
    locks.sort_unstable();
    locks
}

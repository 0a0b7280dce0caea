//! Reading and writing rows in batches: from Rust's values to the statements' parameters and back.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use async_trait::async_trait;
use sha2::{Digest, Sha256};

use super::connection::{Connection, Parameter};
use super::notices;
use super::table::{PAGE, Query, marked};
use crate::store::rows::format::OwnerId;
use crate::store::rows::{Change, Edit, FirstHolder, Page, Row, Rows, Written};
use crate::store::{Key, StoreError};

/// Autovacuum comes once a minute at best, and a busy manager leaves millions of dead rows by then.
const WRITES_PER_VACUUM: u64 = 50_000;

/// The SHA-256 of a key, which fits an index as a long key would not.
type KeyHash = [u8; 32];
/// A key's hash, the key, and what to write there.
type Target<'a, T> = (KeyHash, &'a Key, T);

fn hash(key: &Key) -> KeyHash {
    Sha256::digest(&**key).into()
}

#[async_trait]
impl Rows for Connection {
    fn carries_notices(&self) -> bool {
        !self.is_pooled
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Row>>, StoreError> {
        let hashes = column(keys, hash);
        let found = self
            .run(Query::Read, &[&column(&hashes, |it| &it[..])])
            .await?;
        let load = |row: &_| {
            let now = self
                .column::<SystemTime>(row, 6)?
                .duration_since(SystemTime::UNIX_EPOCH);
            Ok(Row {
                format: self.column(row, 2)?,
                version: self.column(row, 3)?,
                last_token: self.column(row, 4)?,
                entries: self.column(row, 5).ok(),
                now: now.unwrap_or_default().as_micros() as u64,
            })
        };
        let mut rows = self.by_hash(&found, load)?;
        Ok(hashes.iter().map(|hash| rows.remove(hash)).collect())
    }

    async fn write(&self, changes: &[(Key, Change)]) -> Result<Vec<Written>, StoreError> {
        let hashes = column(changes, |(key, _)| hash(key));
        let (mut new, mut leaving, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        for (&hash, (key, change)) in hashes.iter().zip(changes) {
            match change {
                Change::Create(holder) => new.push((hash, key, holder.as_ref())),
                Change::DeleteSole(owner) => leaving.push((hash, key, owner)),
                Change::Edit(edit) => edits.push((hash, key, edit)),
            }
        }
        // It is drawn for each write, as two copies of one VM snapshot would count alike.
        let version = getrandom::u64().map_err(StoreError::transient)? as i64;
        let written = tokio::try_join!(
            self.insert_and_delete(&new, &leaving, version),
            self.edit(&edits, version)
        );
        // Of two statements, the other may have committed.
        let are_two = (1..changes.len()).contains(&edits.len());
        let (tokens, edited) = written.map_err(|fault| fault.perhaps_sent_if(are_two))?;
        self.count_dead_rows(tokens.len() + edited.len());
        let outcome = |(hash, (_, change)): (_, &(_, Change))| match change {
            Change::Create(_) => tokens.get(hash).map(|&token| Written::Created { token }),
            Change::DeleteSole(_) => tokens.get(hash).map(|_| Written::Yes),
            Change::Edit(_) => edited.get(hash).copied(),
        };
        let outcomes = hashes.iter().zip(changes).map(outcome);
        Ok(outcomes.map(|it| it.unwrap_or(Written::No)).collect())
    }

    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError> {
        let rows = self
            .run(Query::Scan, &[&prefix.as_bytes(), &cursor])
            .await?;
        let keys = rows.iter().map(|row| self.key_in(row));
        let last_hash = rows.get(PAGE - 1).map(|row| self.column(row, 0));
        Ok((keys.collect::<Result<_, _>>()?, last_hash.transpose()?))
    }

    async fn sweep(&self) -> Result<bool, StoreError> {
        let swept = self.run(Query::Sweep, &[]).await?;
        let swept = swept
            .first()
            .map_or(Ok(0), |row| self.column::<i64>(row, 0))? as usize;
        self.count_dead_rows(swept);
        Ok(swept == PAGE)
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.execute(&marked("SELECT")).await
    }
}

impl Connection {
    /// Does both in one commit. Returns the `last_token` of each row that it wrote.
    async fn insert_and_delete(
        &self,
        new: &[Target<'_, Option<&FirstHolder>>],
        leaving: &[Target<'_, &OwnerId>],
        version: i64,
    ) -> Result<HashMap<KeyHash, u64>, StoreError> {
        let locks =
            advisory_locks((new.iter().map(|it| it.0)).chain(leaving.iter().map(|it| it.0)));
        let inserting: [Parameter<'_>; 6] = [
            &column(new, |(hash, ..)| &hash[..]),
            &column(new, |(_, key, _)| key.as_bytes()),
            &column(new, |_| version),
            &column(new, |(.., holder)| holder.map(|it| &it.owner[..])),
            &column(new, |(.., holder)| holder.map_or(0, |it| it.life as i64)),
            &column(new, |(.., holder)| holder.map(|it| &*it.undated_entry)),
        ];
        let deleting: [Parameter<'_>; 2] = [
            &column(leaving, |(hash, ..)| &hash[..]),
            &column(leaving, |(.., owner)| &owner[..]),
        ];
        let locks: [Parameter<'_>; 1] = [&locks];
        let (query, parameters) = match (new, leaving) {
            ([], []) => return Ok(HashMap::new()),
            (_, []) => (Query::Insert, [&locks[..], &inserting].concat()),
            ([], _) => (Query::Delete, [&locks[..], &deleting].concat()),
            _ => (
                Query::InsertAndDelete,
                [&locks[..], &inserting, &deleting].concat(),
            ),
        };
        let rows = self.run(query, &parameters).await?;
        self.by_hash(&rows, |row| Ok(self.column::<i64>(row, 1)? as u64))
    }

    async fn edit(
        &self,
        edits: &[Target<'_, &Edit>],
        version: i64,
    ) -> Result<HashMap<KeyHash, Written>, StoreError> {
        if edits.is_empty() {
            return Ok(HashMap::new());
        }
        let mut notices = Vec::new();
        for (hash, key, edit) in edits {
            let encode =
                |&(to, hint)| (hash, notices::channel(to), notices::encode(key, hash, hint));
            notices.extend(edit.notices.iter().map(encode));
        }
        let grants = column(edits, |(.., edit)| edit.grant.as_ref());
        let versions = column(edits, |(.., edit)| edit.new_version.as_ref());
        let parameters: [Parameter<'_>; 16] = [
            &advisory_locks(edits.iter().map(|(hash, ..)| *hash)),
            &column(edits, |(hash, ..)| &hash[..]),
            &column(edits, |(.., edit)| edit.required.join("\n")),
            &column(edits, |(.., edit)| edit.expired.join("\n")),
            &column(edits, |(.., edit)| edit.added.join("\n")),
            &column(edits, |(.., edit)| edit.is_durable),
            &column(&versions, |new| new.map(|_| version)),
            &column(&versions, |new| new.map(|it| it.seen)),
            &column(&versions, |new| Some(&(*new)?.sole_owner.as_ref()?[..])),
            &column(&grants, |grant| grant.map(|it| &*it.access)),
            &column(&grants, |grant| grant.map(|it| it.capacity)),
            &column(&grants, |grant| Some((*grant)?.seen_token? as i64)),
            &column(&grants, |grant| grant.map(|it| it.token as i64)),
            &column(&notices, |(hash, ..)| &hash[..]),
            &column(&notices, |(_, channel, _)| &**channel),
            &column(&notices, |(.., payload)| &**payload),
        ];
        let rows = self.run(Query::Edit, &parameters).await?;
        self.by_hash(&rows, |row| match self.column(row, 1)? {
            Some(true) => Ok(Written::OnChangedRow),
            Some(false) | None => Ok(Written::Yes),
        })
    }

    /// Loads rows whose first column is a key's hash.
    fn by_hash<T>(
        &self,
        rows: &[tokio_postgres::Row],
        load: impl Fn(&tokio_postgres::Row) -> Result<T, StoreError>,
    ) -> Result<HashMap<KeyHash, T>, StoreError> {
        let with_hash = |row| {
            let hash = self.column::<&[u8]>(row, 0)?.try_into();
            Ok((hash.map_err(StoreError::rejected)?, load(row)?))
        };
        rows.iter().map(with_hash).collect()
    }

    fn count_dead_rows(&self, count: usize) {
        let before = (self.database.rows_written).fetch_add(count as u64, Ordering::Relaxed);
        if before / WRITES_PER_VACUUM < (before + count as u64) / WRITES_PER_VACUUM {
            self.database.vacuum_is_due.notify_one();
        }
    }
}

fn column<'a, R, V>(rows: &'a [R], value: impl Fn(&'a R) -> V) -> Vec<V> {
    rows.iter().map(value).collect()
}

/// The number of a key's advisory lock is the start of its hash. Every client takes them in order.
fn advisory_locks(hashes: impl Iterator<Item = KeyHash>) -> Vec<i64> {
    let start = |hash: KeyHash| i64::from_be_bytes(std::array::from_fn(|index| hash[index]));
    let mut locks: Vec<_> = hashes.map(start).collect();
    locks.sort_unstable();
    locks
}

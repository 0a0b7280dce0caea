//! Reading and writing rows in batches: from Rust's values to the statements' parameters and back.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use tokio_postgres::error::SqlState;

use super::connection::{Connection, Parameter};
use super::notices;
use super::table::{PAGE, Query, marked};
use crate::store::rows::format::OwnerId;
use crate::store::rows::key_hash::{KeyHash, hash};
use crate::store::rows::{
    Change, Edit, Finish, FirstHolder, NoticeSupport, Page, Row, Rows, Swept, Written,
};
use crate::store::{Key, StoreError};

/// Autovacuum comes once a minute at best, and a busy manager leaves millions of dead rows by then.
const WRITES_PER_VACUUM: u64 = 50_000;

/// A key's hash, the key, and what to write there.
type Target<'a, T> = (KeyHash, &'a Key, T);
/// What a statement did with each key. It leaves out those for which that is `Written::No`.
type Outcomes = HashMap<KeyHash, Written>;

#[async_trait]
impl Rows for Connection {
    fn notices(&self) -> NoticeSupport {
        match self.is_pooled {
            true => NoticeSupport::Sends,
            false => NoticeSupport::SendsAndHears,
        }
    }

    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let hashes = column(keys, hash);
        let found = self
            .run(Query::Read, &[&column(&hashes, |it| &it[..])])
            .await?;
        let load = |row: &_| {
            Ok(Row {
                format: self.column(row, 2)?,
                version: self.column(row, 3)?,
                last_token: self.column(row, 4)?,
                // A column that holds anything but texts reads as a damaged entry.
                entries: self.column(row, 5).unwrap_or_else(|_| vec![String::new()]),
            })
        };
        let mut rows = self.by_hash(&found, load)?;
        // With no row, the time is not needed.
        let now = found
            .last()
            .map_or(Ok(UNIX_EPOCH), |row| self.column(row, 6))?;
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        let rows = hashes.iter().map(|hash| rows.remove(hash));
        Ok((rows.collect(), now.as_micros() as u64))
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        patience: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        let hashes = column(changes, |(key, _)| hash(key));
        let (mut new, mut leaving, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        let mut finishes = Vec::new();
        for (&hash, (key, change)) in hashes.iter().zip(changes) {
            match change {
                Change::Create(holder) => new.push((hash, key, holder.as_ref())),
                Change::DeleteSole(holder) => leaving.push((hash, key, &holder.owner)),
                Change::Finish(finish) => finishes.push((hash, key, finish)),
                Change::Edit(edit) => edits.push((hash, key, edit)),
            }
        }
        // It is drawn for each write, as two copies of one VM snapshot would count alike.
        let version = match leaving.len() < changes.len() {
            true => getrandom::u64().map_err(StoreError::transient)? as i64,
            false => 0,
        };
        let (created, edited, (), finished) = tokio::join!(
            biased;
            self.insert_and_delete(&new, &leaving, version, patience),
            self.edit(&edits, version, patience),
            self.notify(&edits, patience),
            self.finish(&finishes, version, patience),
        );
        // Of several statements, another may have committed.
        let are_several = [edits.len(), finishes.len()]
            .iter()
            .any(|it| (1..changes.len()).contains(it));
        let explain = |fault: StoreError| fault.perhaps_sent_if(are_several);
        let mut outcomes = created.map_err(explain)?;
        outcomes.extend(edited.map_err(explain)?);
        outcomes.extend(finished.map_err(explain)?);
        self.count_dead_rows(outcomes.len());
        let outcome = |(hash, (_, change)): (_, &(_, Change))| match (outcomes.get(hash), change) {
            (Some(Written::Created { .. }), Change::DeleteSole(_)) => Written::Yes,
            (written, _) => written.copied().unwrap_or(Written::No),
        };
        Ok(hashes.iter().zip(changes).map(outcome).collect())
    }

    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError> {
        let rows = self
            .run(Query::Scan, &[&prefix.as_bytes(), &cursor])
            .await?;
        let keys = rows.iter().map(|row| self.key_in(row));
        let last_hash = rows.get(PAGE - 1).map(|row| self.column(row, 0));
        Ok((keys.collect::<Result<_, _>>()?, last_hash.transpose()?))
    }

    async fn sweep(&self, cursor: &[u8], rows: usize) -> Result<Swept, StoreError> {
        let found = self.run(Query::Sweep, &[&cursor, &(rows as i64)]).await?;
        let Some(row) = found.first() else {
            return Ok((0, None));
        };
        let swept = self.column::<i64>(row, 0)? as usize;
        self.count_dead_rows(swept);
        // There is no last row if the table had fewer.
        Ok((swept, self.column(row, 1)?))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.execute(&marked("SELECT")).await
    }

    fn give_up(&self) {
        self.progress.give_up();
    }

    #[cfg(feature = "cli")]
    async fn examine(&self) -> Result<crate::store::diagnosis::Findings, StoreError> {
        super::diagnose::examine(self).await
    }
}

impl Connection {
    /// Does both in one commit. A row that it deletes also comes back as `Created`.
    async fn insert_and_delete(
        &self,
        new: &[Target<'_, Option<&FirstHolder>>],
        leaving: &[Target<'_, &OwnerId>],
        version: i64,
        patience: Duration,
    ) -> Result<Outcomes, StoreError> {
        if new.is_empty() && leaving.is_empty() {
            return Ok(Outcomes::new());
        }
        let hashes =
            Vec::from_iter((new.iter().map(|it| it.0)).chain(leaving.iter().map(|it| it.0)));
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
        let (query, parameters) = match (new, leaving) {
            ([_], []) => (Query::Insert, inserting.to_vec()),
            ([], [_]) => (Query::Delete, deleting.to_vec()),
            _ => (Query::InsertAndDelete, [&inserting[..], &deleting].concat()),
        };
        let created = |row: &_| {
            let token = self.column::<i64>(row, 1)? as u64;
            Ok(Written::Created { token })
        };
        self.run_write(query, &hashes, &parameters, patience, created)
            .await
    }

    async fn edit(
        &self,
        edits: &[Target<'_, &Edit>],
        version: i64,
        patience: Duration,
    ) -> Result<Outcomes, StoreError> {
        if edits.is_empty() {
            return Ok(HashMap::new());
        }
        let grants = column(edits, |(.., edit)| edit.grant.as_ref());
        let versions = column(edits, |(.., edit)| edit.changes_owners.then_some(edit));
        let parameters: [Parameter<'_>; 12] = [
            &column(edits, |(hash, ..)| &hash[..]),
            &column(edits, |(.., edit)| edit.required.join("\n")),
            &column(edits, |(.., edit)| edit.expired.join("\n")),
            &column(edits, |(.., edit)| edit.added.join("\n")),
            &column(edits, |(.., edit)| edit.is_durable),
            &column(&versions, |new| new.map(|_| version)),
            &column(&versions, |new| new.map(|it| it.seen_version)),
            &column(&versions, |new| Some(&(*new)?.sole_owner.as_ref()?[..])),
            &column(&grants, |grant| grant.map(|it| &*it.access)),
            &column(&grants, |grant| grant.map(|it| it.capacity)),
            &column(&grants, |grant| Some((*grant)?.seen_token? as i64)),
            &column(&grants, |grant| grant.map(|it| it.token as i64)),
        ];
        let made = |row: &_| match self.column(row, 1)? {
            Some(true) => Ok(Written::OnChangedRow),
            Some(false) | None => Ok(Written::Yes),
        };
        let hashes = column(edits, |(hash, ..)| *hash);
        self.run_write(Query::Edit, &hashes, &parameters, patience, made)
            .await
    }

    /// It follows the edits with no wait for their outcome, so a waiter that it calls in finds the
    /// new row. If an edit fails, its notices only cause a request. If this fails, they are lost.
    async fn notify(&self, edits: &[Target<'_, &Edit>], patience: Duration) {
        let (mut channels, mut payloads) = (Vec::new(), Vec::new());
        for (hash, key, edit) in edits {
            for &(to, hint) in &edit.notices {
                channels.push(notices::channel(to));
                payloads.push(notices::encode(key, hash, hint));
            }
        }
        if !channels.is_empty() {
            let _ = self
                .try_run(Query::Notify, &[&channels, &payloads], patience / 4)
                .await;
        }
    }

    /// The notices follow the write as in [`notify`](Self::notify).
    async fn finish(
        &self,
        finishes: &[Target<'_, &Finish>],
        version: i64,
        patience: Duration,
    ) -> Result<Outcomes, StoreError> {
        if finishes.is_empty() {
            return Ok(Outcomes::new());
        }
        let hashes = column(finishes, |(hash, ..)| *hash);
        let parameters: [Parameter<'_>; 6] = [
            &column(&hashes, |hash| &hash[..]),
            &column(finishes, |(.., finish)| &*finish.holder),
            &column(finishes, |(.., finish)| finish.token as i64),
            &column(finishes, |(.., finish)| finish.life as i64),
            &column(finishes, |(.., finish)| &*finish.undated_entry),
            &version,
        ];
        let subjects = column(finishes, |(hash, key, _)| notices::subject(key, hash));
        let calls = [parameters[0], &subjects];
        let both = async {
            tokio::join!(
                biased;
                self.run_write(Query::Finish, &hashes, &parameters, patience, |_| Ok(Written::Yes)),
                self.try_run(Query::CallAll, &calls, patience / 4),
            )
        };
        // Boxed, as it would enlarge the future of every write.
        Box::pin(both).await.0
    }

    /// Runs a statement that takes the advisory locks of `hashes`, and then the other `parameters`.
    async fn run_write(
        &self,
        query: Query,
        hashes: &[KeyHash],
        parameters: &[Parameter<'_>],
        patience: Duration,
        outcome: impl Fn(&tokio_postgres::Row) -> Result<Written, StoreError>,
    ) -> Result<Outcomes, StoreError> {
        let mut locks = column(hashes, advisory_lock);
        locks.sort_unstable();
        match self
            .try_run(
                query,
                &[&[&locks as Parameter<'_>], parameters].concat(),
                patience,
            )
            .await
        {
            Ok(rows) => self.by_hash(&rows, outcome),
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                Box::pin(self.blocked_among(hashes)).await
            }
            Err(error) => Err(self.explain(error)),
        }
    }

    async fn blocked_among(&self, hashes: &[KeyHash]) -> Result<Outcomes, StoreError> {
        if let [only] = hashes {
            return Ok(Outcomes::from([(*only, Written::Blocked)]));
        }
        let (locks, hashes) = (column(hashes, advisory_lock), column(hashes, |it| &it[..]));
        let blocked = self.run(Query::Blocked, &[&locks, &hashes]).await?;
        self.by_hash(&blocked, |_| Ok(Written::Blocked))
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
fn advisory_lock(hash: &KeyHash) -> i64 {
    i64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

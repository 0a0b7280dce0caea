//! A connection to the backend that checks every write.

use std::collections::{BTreeSet, HashSet};
use std::convert::identity;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use lock_runtime::backend::{Backend, Change, Key, Row, Rows, Written};
use tokio::time::sleep;

use super::verdict::Observation;
use super::{Slot, Verdict, connection};
use crate::harness::{Store, Subject};
use crate::support::{LONG, ms};

/// The most keys that a backend must take in one call.
const MOST_KEYS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(1);
/// A deadlock may void a write now and then, but not this often in a row.
const MOST_VOID_WRITES: usize = 10;
/// How far the store's clock may be from `began`, for as long as a case runs.
const MOST_SKEW: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Table {
    backend: Arc<dyn Backend>,
    rows: Arc<dyn Rows>,
    prefix: Arc<str>,
    /// By this host's clock, in microseconds since 1970.
    began: u64,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    keys: Mutex<BTreeSet<Key>>,
    versions: Mutex<HashSet<(Key, i64)>>,
    store_time: AtomicU64,
}

impl Subject for Table {
    async fn prepare(store: &Store, prefix: &str) -> (Self, BoxFuture<'static, ()>) {
        let backend = store.backend().expect("the store keeps no rows");
        let table = Self {
            rows: connection::open(&*backend).await,
            backend,
            prefix: prefix.into(),
            began: UNIX_EPOCH.elapsed().unwrap().as_micros() as u64,
            seen: Arc::default(),
        };
        (table.clone(), Box::pin(table.clear()))
    }
}

impl Table {
    pub fn slot(&self, name: &str) -> Slot {
        let key = Key::from([&self.prefix, name].concat());
        self.seen.keys.lock().unwrap().insert(key.clone());
        // A manager rewrites entries that seem to come from the future, so it plans at a time
        // after all that the store dates.
        let now = self.began + MOST_SKEW.as_micros() as u64;
        Slot::new(self.clone(), key, now)
    }

    /// The same table, through a connection of its own.
    pub async fn reconnected(&self) -> Self {
        let rows = connection::open(&*self.backend).await;
        Self {
            rows,
            ..self.clone()
        }
    }

    /// The rows, and the store's time if there is a row. Without one a manager doesn't use it.
    pub(super) async fn read(&self, keys: &[Key]) -> (Vec<Option<Row>>, Option<u64>) {
        let (rows, now) = self.rows.read(keys).await.expect("a read failed");
        assert_eq!(rows.len(), keys.len(), "a read answers for each key");
        let now = rows.iter().any(Option::is_some).then_some(now);
        if let Some(now) = now {
            let skew = Duration::from_micros(now.abs_diff(self.began));
            assert!(
                skew < MOST_SKEW,
                "{now} is not the time in microseconds since 1970"
            );
            self.seen.store_time.fetch_max(now, SeqCst);
        }
        (rows, now)
    }

    /// Writes in batches, and again what the backend defers. Panics if it breaks the contract.
    pub async fn write(&self, changes: &[(Key, Change)]) -> Vec<Verdict> {
        let mut verdicts = vec![Verdict::Deferred; changes.len()];
        let (mut void_writes, mut progressed) = (0, Instant::now());
        loop {
            let open = (0..changes.len()).filter(|&index| verdicts[index] == Verdict::Deferred);
            let open = Vec::from_iter(open.take(MOST_KEYS));
            if open.is_empty() {
                return verdicts;
            }
            let batch = Vec::from_iter(open.iter().map(|&index| changes[index].clone()));
            let outcomes = self.write_batch(&batch).await;
            for (&index, (verdict, _)) in open.iter().zip(&outcomes) {
                verdicts[index] = *verdict;
            }
            if outcomes.iter().any(|it| it.0 != Verdict::Deferred) {
                (void_writes, progressed) = (0, Instant::now());
                continue;
            }
            void_writes += usize::from(outcomes.iter().all(|it| it.1 == Written::No));
            assert!(
                void_writes < MOST_VOID_WRITES && progressed.elapsed() < LONG,
                "a change whose conditions hold is never made: {:?} for {:#?}",
                outcomes[0].1,
                batch[0],
            );
            sleep(ms(10)).await;
        }
    }

    async fn write_batch(&self, batch: &[(Key, Change)]) -> Vec<(Verdict, Written)> {
        let keys = Vec::from_iter(batch.iter().map(|it| it.0.clone()));
        let (before, _) = self.read(&keys).await;
        let earliest = self.seen.store_time.load(SeqCst);
        let answers = self.write_unchecked(batch).await;
        let (after, latest) = self.read(&keys).await;
        let rows = before.into_iter().zip(after);
        let mut outcomes = Vec::new();
        for (((key, change), answer), (before, after)) in batch.iter().zip(answers).zip(rows) {
            let old_version = before.as_ref().map(|row| row.version);
            let new_version = after.as_ref().map(|row| row.version);
            let times = earliest..=latest.unwrap_or(u64::MAX);
            let began = self.began;
            let observation = Observation {
                change,
                before,
                answer,
                after,
                times,
                began,
            };
            outcomes.push((observation.verdict(), answer));
            if let Some(version) = new_version.filter(|_| new_version != old_version) {
                let is_new = self
                    .seen
                    .versions
                    .lock()
                    .unwrap()
                    .insert((key.clone(), version));
                assert!(is_new, "{key} has had the version {version} before");
            }
        }
        outcomes
    }

    /// For writes that race, whose rows can't be read in between.
    pub async fn write_unchecked(&self, batch: &[(Key, Change)]) -> Vec<Written> {
        let answers = self
            .rows
            .write(batch, PATIENCE)
            .await
            .expect("a write failed");
        assert_eq!(answers.len(), batch.len(), "a write answers for each key");
        answers
    }

    /// The keys of all pages, for a prefix within the case's own.
    pub async fn scan(&self, prefix: &str) -> BTreeSet<Key> {
        let prefix = [&self.prefix, prefix].concat();
        let (mut keys, mut cursor) = (BTreeSet::new(), Some(Vec::new()));
        while let Some(from) = cursor {
            let page;
            (page, cursor) = self.rows.scan(&prefix, &from).await.expect("a scan failed");
            assert_ne!(cursor, Some(from), "a scan's cursor must move");
            keys.extend(page);
        }
        keys
    }

    /// Sweeps the whole table in small steps. A backend with an index of expiries has no end to reach.
    pub async fn sweep(&self) {
        let mut cursor = Vec::new();
        loop {
            match self.rows.sweep(&cursor, 32).await.expect("a sweep failed") {
                (swept, Some(next)) if swept > 0 || next != cursor => cursor = next,
                _ => return,
            }
        }
    }

    /// Removes every row of the case.
    async fn clear(self) {
        // A forced release would leave the waiters, so this one serves only as a pattern.
        let pattern = self.slot("pattern");
        pattern.enter(identity).await;
        let Change::Edit(mut removal) = pattern.plan_force_release().await else {
            panic!("a forced release is an edit");
        };
        let keys = Vec::from_iter(self.seen.keys.lock().unwrap().clone());
        let mut changes = Vec::new();
        for keys in keys.chunks(MOST_KEYS) {
            for (key, row) in keys.iter().zip(self.read(keys).await.0) {
                let Some(row) = row else { continue };
                (removal.required, removal.seen_version) = (row.entries, row.version);
                changes.push((key.clone(), Change::Edit(removal.clone())));
            }
        }
        self.write(&changes).await;
    }
}

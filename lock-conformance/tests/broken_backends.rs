//! Each check of the topic `contract` fails on a backend with the flaw that it looks for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use lock_conformance::cases::contract::boxed;
use lock_conformance::{SharedStore, Store};
use lock_runtime::LockManager;
use lock_runtime::backend::{
    Backend, Change, DialRequest, Edit, Key, Opened, Page, Row, Rows, StoreError, Swept, Written,
};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// Not a flaw: it takes every liberty that the contract allows.
    DoesTheLeast,
    CreateOverwrites,
    CreatesWithAnOldTime,
    IgnoresRequired,
    IgnoresOwners,
    IgnoresCapacity,
    IgnoresAccess,
    IgnoresSeenToken,
    RemovesExpiredByOwner,
    RemovesOnly32,
    NeedsSeenVersion,
    HidesChangedRow,
    KeepsVersion,
    DeletesBesideOthers,
    DeletesAfterExpiry,
    AcceptsUnknownChanges,
    AnswersInReverse,
    WritesWithoutLocking,
    ScansInAnyCase,
    ScansOnePage,
    SweepsNothing,
    SweepsOnAnyExpiry,
}
use Flaw::*;

const PAGE: usize = 1000;

#[derive(Clone)]
struct Flawed {
    flaw: Flaw,
    rows: Arc<Mutex<BTreeMap<Key, Row>>>,
}

fn store(flaw: Flaw) -> Store {
    let backend = Flawed {
        flaw,
        rows: Arc::default(),
    };
    let keys = |it: &Flawed| Vec::from_iter(it.rows.lock().unwrap().keys().map(Key::to_string));
    Store::on(LockManager::builder_for(backend.clone()), backend, keys)
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

impl Flawed {
    fn apply(&self, change: &Change, row: &mut Option<Row>) -> Written {
        match (self.flaw, change, &mut *row) {
            (_, Change::Edit(edit), Some(old)) => {
                let (version, edit) = (old.version, self.distorted(edit.clone(), old));
                if self.flaw == NeedsSeenVersion && edit.seen_version != version {
                    return Written::No;
                }
                let written = Change::Edit(edit).apply(row, now());
                if let (KeepsVersion, Some(row)) = (self.flaw, row) {
                    row.version = version;
                }
                return written;
            }
            (DoesTheLeast, Change::Create(_), None) => {
                Change::Create(None).apply(row, now());
                return Written::No;
            }
            (DoesTheLeast, ..) => return Written::No,
            (CreateOverwrites, Change::Create(_), _) => *row = None,
            (CreatesWithAnOldTime, Change::Create(_), _) => {
                return change.apply(row, now() - 60_000_000);
            }
            (DeletesBesideOthers, Change::DeleteSole(holder), Some(row)) => {
                row.entries.retain(|it| it.contains(&holder.text));
            }
            (DeletesAfterExpiry, Change::DeleteSole(_), _) => return change.apply(row, 0),
            (_, Change::Create(_) | Change::DeleteSole(_) | Change::Edit(_), _) => {}
            (AcceptsUnknownChanges, ..) => return Written::Yes,
            _ => {}
        }
        change.apply(row, now())
    }

    /// The edit as this backend understands it.
    fn distorted(&self, mut edit: Edit, row: &Row) -> Edit {
        let json = |entry: &str| {
            entry
                .split(',')
                .next()
                .unwrap()
                .split('{')
                .nth(1)
                .map(str::to_owned)
        };
        let of_same_client = |entries: &[String]| {
            let is_theirs = |it: &&String| entries.iter().any(|other| json(other) == json(it));
            Vec::from_iter(row.entries.iter().filter(is_theirs).cloned())
        };
        match (self.flaw, &mut edit.grant) {
            (IgnoresRequired, _) => edit.expired.append(&mut edit.required),
            (IgnoresOwners, _) => edit.expired.extend(of_same_client(&edit.added)),
            (RemovesExpiredByOwner, _) => edit.expired = of_same_client(&edit.expired),
            (RemovesOnly32, _) => edit.required.truncate(32),
            (HidesChangedRow, _) => edit.seen_version = row.version,
            (IgnoresCapacity, Some(grant)) => grant.capacity = i64::MAX,
            (IgnoresAccess, Some(grant)) => grant.access.clear(),
            (IgnoresSeenToken, Some(grant)) => grant.seen_token = None,
            _ => {}
        }
        edit
    }
}

#[async_trait]
impl Backend for Flawed {
    fn name(&self) -> &'static str {
        "A flawed store"
    }

    fn address(&self) -> &str {
        "this process"
    }

    async fn dial(&self, _request: DialRequest) -> Result<Opened, StoreError> {
        let connection = Arc::new(self.clone());
        Ok(Opened::new(connection))
    }
}

#[async_trait]
impl Rows for Flawed {
    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let rows = self.rows.lock().unwrap();
        Ok((
            keys.iter().map(|key| rows.get(key).cloned()).collect(),
            now(),
        ))
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        _: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        let mut stale = None;
        if self.flaw == WritesWithoutLocking {
            stale = Some(self.rows.lock().unwrap().clone());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let mut rows = self.rows.lock().unwrap();
        let mut answers = vec![Written::No; changes.len()];
        let most = if self.flaw == DoesTheLeast {
            7
        } else {
            changes.len()
        };
        for ((key, change), answer) in changes.iter().zip(&mut answers).take(most) {
            let mut row = stale.as_ref().unwrap_or(&rows).get(key).cloned();
            *answer = self.apply(change, &mut row);
            rows.remove(key);
            rows.extend(row.map(|row| (key.clone(), row)));
        }
        if self.flaw == AnswersInReverse {
            answers.reverse();
        }
        Ok(answers)
    }

    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError> {
        let matches = |key: &&Key| match self.flaw {
            ScansInAnyCase => key.to_lowercase().starts_with(&prefix.to_lowercase()),
            _ => key.starts_with(prefix) && key.as_bytes() > cursor,
        };
        let page = Vec::from_iter(
            self.rows
                .lock()
                .unwrap()
                .keys()
                .filter(matches)
                .take(PAGE)
                .cloned(),
        );
        let last = page.get(PAGE - 1).filter(|_| self.flaw != ScansOnePage);
        let cursor = last.map(|key| key.as_bytes().to_vec());
        Ok((page, cursor))
    }

    async fn sweep(&self, _: &[u8], _: usize) -> Result<Swept, StoreError> {
        let is_live = |row: &Row| row.expires() > now();
        self.rows.lock().unwrap().retain(|_, row| match self.flaw {
            SweepsNothing => true,
            SweepsOnAnyExpiry => {
                let alone = |entry: &String| Row {
                    entries: vec![entry.clone()],
                    ..*row
                };
                is_live(row) && row.entries.iter().all(|entry| is_live(&alone(entry)))
            }
            _ => is_live(row),
        });
        Ok((0, None))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// The checks ask for no more than the contract does.
mod least {
    use super::*;

    static STORE: SharedStore = SharedStore::new(|| store(DoesTheLeast));
    lock_conformance::contract!();
}

macro_rules! is_caught {
    ($($test:ident: $flaw:ident by $case:ident with $words:literal;)*) => {
        $(#[test]
        #[should_panic(expected = $words)]
        fn $test() {
            SharedStore::new(|| store($flaw)).run(stringify!($case), boxed::$case);
        })*
    };
}

is_caught! {
    create_overwrites: CreateOverwrites by a_create_leaves_an_existing_row_alone with "which gives No";
    old_time: CreatesWithAnOldTime by a_create_leaves_an_existing_row_alone with "which gives Created";
    required: IgnoresRequired by an_edit_needs_its_required_entries with "which gives No";
    owners: IgnoresOwners by an_edit_adds_no_owner_twice with "which gives No";
    capacity: IgnoresCapacity by a_grant_needs_room with "which gives No";
    access: IgnoresAccess by a_grant_needs_holders_of_its_own_access with "which gives No";
    seen_token: IgnoresSeenToken by a_lone_grant_needs_the_token_that_it_saw with "which gives No";
    renewed: RemovesExpiredByOwner by an_expired_entry_that_was_renewed_stays with "which gives No";
    dozens: RemovesOnly32 by an_edit_removes_dozens_of_entries_or_none with "differs from `apply`";
    seen_version: NeedsSeenVersion by an_edit_goes_ahead_whoever_else_comes_and_goes with "is never made";
    changed_row: HidesChangedRow by an_edit_goes_ahead_whoever_else_comes_and_goes with "which gives OnChangedRow";
    same_version: KeepsVersion by an_edit_goes_ahead_whoever_else_comes_and_goes with "which gives Yes";
    beside_others: DeletesBesideOthers by delete_sole_needs_its_holder_alone with "which gives No";
    after_expiry: DeletesAfterExpiry by delete_sole_needs_a_live_holder with "which gives No";
    unknown_change: AcceptsUnknownChanges by a_result_needs_its_holder with "which gives No";
    batch_order: AnswersInReverse by each_change_of_a_batch_has_its_own_outcome with "differs from `apply`";
    no_locking: WritesWithoutLocking by writes_that_race_are_atomic with "took the last place";
    any_case: ScansInAnyCase by keys_are_compared_byte_by_byte with "a scan for";
    one_page: ScansOnePage by a_scan_pages_through_all_keys with "a scan lists each key";
    no_sweep: SweepsNothing by a_sweep_removes_expired_rows_and_no_live_one with "a sweep removes";
    live_swept: SweepsOnAnyExpiry by a_sweep_removes_expired_rows_and_no_live_one with "mixed was swept";
}

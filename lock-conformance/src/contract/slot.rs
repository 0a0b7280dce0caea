//! One key of the table, and the changes that managers would make to its row as it is now.

use std::future::ready;
use std::time::Duration;

use lock_runtime::backend::{Change, Key, Row};
use lock_runtime::{Lock, LockError, LockGuard};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::planner::Planner;
use super::{Table, Verdict};
use crate::support::HOUR;

/// Longer than the lease of [`Planner::lock`].
const TWO_HOURS: u64 = 2 * HOUR.as_micros() as u64;

/// A process that has asked for the key.
pub struct Owner {
    planner: Planner,
    call: JoinSet<Result<LockGuard, LockError>>,
}

#[derive(Clone)]
pub struct Slot {
    table: Table,
    pub key: Key,
    /// The time at which changes are planned.
    now: u64,
}

impl Slot {
    pub(super) fn new(table: Table, key: Key, now: u64) -> Self {
        Self { table, key, now }
    }

    /// Plans so long ago that the entries have expired by now. The row must have no later entry, so
    /// it starts with [`enter_empty_row`](Self::enter_empty_row).
    pub fn earlier(&self) -> Self {
        let now = self.now - TWO_HOURS;
        Self {
            now,
            ..self.clone()
        }
    }

    /// Plans as if the entries had expired. They haven't, so no manager can sweep the row meanwhile.
    pub fn later(&self) -> Self {
        let now = self.now + TWO_HOURS;
        Self {
            now,
            ..self.clone()
        }
    }

    pub async fn row(&self) -> Option<Row> {
        self.table
            .read(std::slice::from_ref(&self.key))
            .await
            .0
            .remove(0)
    }

    /// Plans a grant, or a place in line if the lock waits.
    pub async fn plan_entry(&self, options: fn(Lock) -> Lock) -> (Owner, Change) {
        let (planner, mut call) = (Planner::new(), JoinSet::new());
        let ask = async { drop(call.spawn(options(planner.lock()).acquire())) };
        let change = planner.plan(self.row().await, self.now, ask).await;
        (Owner { planner, call }, change)
    }

    pub async fn plan_release(&self, owner: Owner) -> Change {
        let row = self.row().await.expect("a holder's row is gone");
        self.plan_release_from(row, owner).await
    }

    pub async fn plan_release_from(&self, row: Row, mut owner: Owner) -> Change {
        let guard = owner.call.join_next().await.unwrap().unwrap().unwrap();
        let release = async { guard.release().await.unwrap() };
        owner.planner.plan(Some(row), self.now, release).await
    }

    /// Waits for the owner's next renewal, for which a second has passed.
    pub async fn plan_renewal(&self, owner: &Owner) -> Change {
        let now = self.now + Duration::from_secs(1).as_micros() as u64;
        owner.planner.plan(self.row().await, now, ready(())).await
    }

    pub async fn plan_force_release(&self) -> Change {
        let planner = Planner::new();
        planner
            .plan(self.row().await, self.now, planner.force_release())
            .await
    }

    /// Makes a holder, and plans the storing of its result. The key must have a row already, or the
    /// store would pick a token that the planner doesn't know.
    pub async fn enter_and_plan_result(&self) -> Change {
        let (planner, (finish, finished)) = (Planner::new(), oneshot::channel());
        let body = async |_| Ok::<u32, LockError>(finished.await.unwrap());
        let start = async { drop(tokio::spawn(planner.lock().run_once(HOUR, body))) };
        self.makes(&planner.plan(self.row().await, self.now, start).await)
            .await;
        let end = async { finish.send(7).unwrap() };
        planner.plan(self.row().await, self.now, end).await
    }

    /// Plans an entry and writes it. That takes two tries where a `Create` only adds an empty row.
    pub async fn enter(&self, options: fn(Lock) -> Lock) -> Owner {
        loop {
            let (owner, change) = self.plan_entry(options).await;
            if self.write(&change).await == Verdict::Made {
                return owner;
            }
        }
    }

    /// Makes a first holder whose entry has the planned time, and not the store's.
    pub async fn enter_empty_row(&self, options: fn(Lock) -> Lock) -> Owner {
        // Another case's manager may sweep the empty row.
        loop {
            self.write(&Change::Create(None)).await;
            let (owner, change) = self.plan_entry(options).await;
            if matches!(change, Change::Edit(_)) && self.write(&change).await == Verdict::Made {
                return owner;
            }
        }
    }

    /// Others must stay, since a backend may decline the release of a lone holder.
    pub async fn leave(&self, owner: Owner) {
        self.makes(&self.plan_release(owner).await).await;
    }

    pub async fn write(&self, change: &Change) -> Verdict {
        self.table
            .write(&[(self.key.clone(), change.clone())])
            .await[0]
    }

    /// Also shows that the case has set up what it meant to, as does `refuses`.
    pub async fn makes(&self, change: &Change) {
        assert_eq!(self.write(change).await, Verdict::Made, "{change:#?}");
    }

    pub async fn refuses(&self, change: &Change) {
        assert_eq!(self.write(change).await, Verdict::Refused, "{change:#?}");
    }
}

//! Has a real manager plan a change, on a copy of a row and with a clock that stands still.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use lock_runtime::backend::{
    Backend, Change, DialRequest, Key, Opened, Page, Row, Rows, StoreError, Swept, Written,
};
use lock_runtime::{Lock, LockManager};
use tokio::sync::oneshot;

use crate::support::{HOUR, LONG, within};

/// Stands for one process.
pub struct Planner {
    locks: LockManager,
    sandbox: Sandbox,
}

impl Planner {
    pub fn new() -> Self {
        let sandbox = Sandbox::default();
        let builder = LockManager::builder_for(sandbox.clone());
        let builder = builder.request_timeout(LONG).max_lease(24 * HOUR);
        let locks = builder.connect_lazy().unwrap();
        Self { locks, sandbox }
    }

    /// Entries don't name their key, so what is planned for this lock suits any.
    pub fn lock(&self) -> Lock {
        self.locks.lock("k").lease(HOUR).renew(false)
    }

    pub async fn force_release(&self) {
        self.locks.force_release("k").await.unwrap();
    }

    /// The first change that the manager makes to `row` at the time `now`, during `action` or after.
    pub async fn plan(
        &self,
        row: Option<Row>,
        now: u64,
        action: impl Future<Output = ()>,
    ) -> Change {
        let (sender, change) = oneshot::channel();
        let first_change = Some(sender);
        *self.sandbox.0.lock().unwrap() = State {
            row,
            now,
            first_change,
        };
        action.await;
        within(LONG, "the manager makes a change", change)
            .await
            .unwrap()
    }
}

/// A store of one row.
#[derive(Clone, Default)]
struct Sandbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    row: Option<Row>,
    now: u64,
    first_change: Option<oneshot::Sender<Change>>,
}

#[async_trait]
impl Backend for Sandbox {
    fn name(&self) -> &'static str {
        "The kit's sandbox"
    }

    fn address(&self) -> &str {
        "memory"
    }

    async fn dial(&self, _: DialRequest) -> Result<Opened, StoreError> {
        Ok(Opened::new(Arc::new(self.clone())))
    }
}

#[async_trait]
impl Rows for Sandbox {
    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let state = self.0.lock().unwrap();
        Ok((vec![state.row.clone(); keys.len()], state.now))
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        _: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        let state = &mut *self.0.lock().unwrap();
        let make = |(_, change): &(Key, Change)| {
            let written = change.apply(&mut state.row, state.now);
            if let Some(sender) = state.first_change.take_if(|_| written != Written::No) {
                // It fails only if the case has.
                let _ = sender.send(change.clone());
            }
            written
        };
        Ok(changes.iter().map(make).collect())
    }

    async fn scan(&self, _: &str, _: &[u8]) -> Result<Page, StoreError> {
        Err(StoreError::rejected("the sandbox has no keys to list"))
    }

    /// The row stays, as a change is being planned for it.
    async fn sweep(&self, _: &[u8], _: usize) -> Result<Swept, StoreError> {
        Ok((0, None))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

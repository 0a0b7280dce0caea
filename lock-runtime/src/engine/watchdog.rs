//! The watchdog runs the table's timers and hears the store's notices, whatever the callers do.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::{CHUNK, Engine, Route};

impl Engine {
    /// Gives the watchdog a thread and a runtime of its own, so that no body can block it.
    pub async fn start_watchdog_thread(self: &Arc<Self>) -> io::Result<()> {
        let engine = self.clone();
        let (started, start) = oneshot::channel();
        let run = move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            match builder.enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    let lanes = engine.open_watchdog_lanes();
                    let _ = started.send(Ok(()));
                    engine.watch().await;
                    join_all(lanes).await;
                }),
                Err(error) => drop(started.send(Err(error))),
            }
        };
        std::thread::Builder::new()
            .name("lock-watchdog".into())
            .spawn(run)?;
        start.await.map_err(io::Error::other)?
    }

    /// Runs until the engine has nothing left to do and never will.
    pub(super) async fn watch(self: Arc<Self>) {
        // In a task of its own, a flood of notices can't use up the timers' turn.
        let engine = self.clone();
        let listener = tokio::spawn(async move {
            engine.store.listen(&|notice| engine.noticed(notice)).await;
        });
        self.run_timers().await;
        listener.abort();
        self.close_lanes();
    }

    async fn run_timers(self: &Arc<Self>) {
        loop {
            let alarm = pin!(self.alarm.notified());
            let (due, finished) = self.change(Route::Watchdog, |state, now, effects| {
                state.table.run_timers(now, CHUNK, effects);
                state.watchdog_wakes_at = state.table.next_due();
                (state.watchdog_wakes_at, state.is_finished())
            });
            match due {
                _ if finished => return,
                None => alarm.await,
                Some(due) if due <= self.clock.now() => tokio::task::yield_now().await,
                Some(due) => drop(tokio::time::timeout_at(due.into(), alarm).await),
            }
        }
    }
}

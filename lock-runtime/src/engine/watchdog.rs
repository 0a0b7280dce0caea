//! The watchdog runs the table's timers and hears the store's notices, whatever the callers do.

use std::io;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Builder;

use super::{CHUNK, Engine};
use crate::log;
use crate::store::Lane;

impl Engine {
    /// Gives the watchdog a thread and a runtime of its own, so that no body can block it.
    /// Once that has succeeded, it does nothing.
    pub fn ensure_watchdog_thread(self: &Arc<Self>) -> io::Result<()> {
        let mut has_thread = self.has_watchdog_thread.lock();
        if *has_thread {
            return Ok(());
        }
        let engine = self.clone();
        let (started, start) = mpsc::channel();
        let run = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                log::never_block_this_thread();
                let lanes = engine.open_watchdog_lanes(runtime.handle());
                let _ = started.send(Ok(()));
                runtime.block_on(async {
                    engine.run_watchdog().await;
                    join_all(lanes).await;
                });
            }
            Err(error) => drop(started.send(Err(error))),
        };
        std::thread::Builder::new()
            .name("lock-watchdog".into())
            .spawn(run)?;
        start.recv().map_err(io::Error::other)??;
        *has_thread = true;
        Ok(())
    }

    /// Runs until the manager is dropped or shut down, and its last release is done.
    pub(super) async fn run_watchdog(self: Arc<Self>) {
        // Notices get a task of their own, so that a flood of them can't delay the timers.
        let engine = self.clone();
        let listener = tokio::spawn(async move {
            engine
                .store
                .listen(&|notice| engine.take_notice(notice))
                .await;
        });
        self.run_timers().await;
        listener.abort();
        self.close_lanes();
    }

    async fn run_timers(self: &Arc<Self>) {
        loop {
            let alarm = pin!(self.alarm.notified());
            let (due, finished) = self.change(Lane::Cleanup, |state, now, effects| {
                state.table.run_timers(now, CHUNK, effects);
                state.watchdog_wakes_at = state.table.next_due();
                (state.watchdog_wakes_at, state.is_finished())
            });
            match due.map(|due| due - self.clock.now()) {
                _ if finished => return,
                None => alarm.await,
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                Some(rest) => drop(tokio::time::timeout(rest, alarm).await),
            }
        }
    }
}

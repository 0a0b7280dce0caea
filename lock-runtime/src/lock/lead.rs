//! Leader election: one candidate at a time runs its body, and the rest stand by.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::{Held, Lock};
use crate::call::{Call, Reentry, acquire, sleep};
use crate::error::LockError;
use crate::model::{LOG_TARGET, Mode};

/// The least time from one try for the lock to the next, so that neither a fault nor terms that
/// end at once make a busy loop. It doubles while a fault lasts.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

impl Lock {
    /// Stands for leader: waits for the lock with no limit, through outages too, and runs `body`
    /// for each term that it wins. Each term has a greater fencing token than the last.
    ///
    /// After a loss it stands again, also if the body ended on seeing the loss. Terms begin at least
    /// 100 ms apart. It returns the
    /// value of a body that ends while it still has the lock. It never re-enters a hold of the
    /// call chain, and [`wait`](Self::wait) is ignored.
    ///
    /// ```
    /// # use lock_runtime::{LockError, LockManager};
    /// # async fn schedule() {}
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), LockError> {
    /// # let locks = LockManager::in_memory();
    /// locks.lock("scheduler").lead(|held| async move {
    ///     tokio::select! {
    ///         () = schedule() => {}
    ///         () = held.stopping() => {}
    ///     }
    /// }).await
    /// # }
    /// ```
    ///
    /// The body is called once for each term, so it can borrow what it captures, but not mutably.
    /// Put state that outlasts a term in a mutex:
    ///
    /// ```
    /// # use lock_runtime::{LockError, testing::TestLocks};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), LockError> {
    /// # let store = TestLocks::new();
    /// # let locks = store.manager();
    /// # let leader = tokio::spawn(async move {
    /// let terms = tokio::sync::Mutex::new(0);
    /// locks.lock("scheduler").lead(async |_| {
    ///     let mut terms = terms.lock().await;
    ///     *terms += 1;
    /// #   if *terms == 1 { store.lose("scheduler") }
    /// }).await?;
    /// # Ok::<_, LockError>(terms.into_inner()) });
    /// # assert_eq!(leader.await.unwrap()?, 2);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`LockError::ShutDown`] if the manager shuts down before a body has ended with its lock.
    /// [`LockError::Refused`] for a request that can never succeed, for `when(false)`, `resume` and a
    /// shared mode. Outside tokio, [`LockError::Unavailable`] if no thread can be started to time a
    /// pause. Any other fault is logged as a warning and tried again.
    ///
    /// # Cancel safety
    ///
    /// As for [`run`](Self::run). A term that is cut short lingers for 1 s.
    // An `AsyncFnMut` bound would allow mutable borrows. But the compiler then infers no argument
    // type for a plain closure, and can't prove `Send` for a spawned leader whose body borrows.
    pub async fn lead<F, Fut>(self, mut body: F) -> Result<Fut::Output, LockError>
    where
        F: FnMut(Held) -> Fut,
        Fut: Future,
    {
        self.check_leadable()?;
        let mut candidate = self.wait_forever();
        candidate.0.options.is_term = true;
        loop {
            let mut call = candidate.win_term().await?;
            let next_try = Instant::now() + FIRST_PAUSE;
            let output = call.supervise(body(candidate.held_by(&call))).await;
            if call.finish_intact().await
                && let Some(output) = output
            {
                return Ok(output);
            }
            let rest = next_try.saturating_duration_since(Instant::now());
            candidate.pause(rest).await?;
        }
    }

    async fn win_term(&mut self) -> Result<Call, LockError> {
        let mut pause = FIRST_PAUSE;
        loop {
            match acquire(&mut self.0, Reentry::Barred)
                .await
                .map_err(LockError::from)
            {
                Ok(hold) => return Ok(Call::with(Some(hold), &self.0.options)),
                // With no limit on the wait, only a hold of the call chain is ever busy.
                Err(error) if error.is_unavailable() || error.is_busy() => {
                    warn!(target: LOG_TARGET, %error, ?pause, "can't stand for leader; retrying");
                }
                Err(error) => return Err(error),
            }
            self.pause(pause).await?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Reports a shutdown itself: under a hold of the call chain, the next try would only be busy.
    async fn pause(&self, time: Duration) -> Result<(), LockError> {
        let Some(manager) = &self.0.manager else {
            return Ok(());
        };
        let key = self.first_key();
        tokio::select! {
            biased;
            () = manager.engine().shutdown_begun() => Err(LockError::ShutDown {
                key: key.map(str::to_owned),
            }),
            slept = sleep(time) => slept.map_err(|cause| LockError::unavailable(key, cause)),
        }
    }

    fn first_key(&self) -> Option<&str> {
        self.0.keys.iter().min().map(String::as_str)
    }

    fn check_leadable(&self) -> Result<(), LockError> {
        let options = &self.0.options;
        let reason = if options.skip {
            "when(false) leaves no lock to lead with; call `lead` only where it should stand"
        } else if options.mode == Some(Mode::Read) || options.permits.is_some() {
            "a leader has its key alone; remove `mode` or `permits`"
        } else if options.resume.is_some() {
            "a voucher works once, and a leader stands again and again; remove `resume`"
        } else {
            return Ok(());
        };
        Err(LockError::refused(self.first_key(), reason))
    }
}

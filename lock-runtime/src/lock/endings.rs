//! The ways to end the builder: with a body or a guard, async or blocking.

use super::{Held, Lock, LockGuard};
use crate::call::{Call, HoldView, Reentry, Refusal, Surroundings, acquire, acquire_blocking};
use crate::error::LockError;
use crate::model::OnCancel;

pub(super) const LOSS_IS_REPORTED: &str =
    "only a loss cancels the body, and `finish` has reported it";

impl Lock {
    /// Takes the lock and returns its guard. A guard is not re-entrant: it neither enters a hold
    /// of the call chain nor lets other calls into its own.
    ///
    /// # Errors
    ///
    /// Any [`LockError`] but `Lost`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, and frees a lock that was on its way.
    pub async fn acquire(mut self) -> Result<LockGuard, LockError> {
        self.check_guardable()?;
        let hold = acquire(&mut self.0, Reentry::Never).await?;
        Ok(LockGuard::new(hold, self.0.options.on_cancel))
    }

    /// [`acquire`](Self::acquire) for code that is not async. It needs no runtime, and inside one
    /// it blocks the thread.
    ///
    /// # Errors
    ///
    /// Any [`LockError`] but `Lost`.
    pub fn acquire_blocking(mut self) -> Result<LockGuard, LockError> {
        self.check_guardable()?;
        let hold = acquire_blocking(&mut self.0, Reentry::Never)?;
        Ok(LockGuard::new(hold, self.0.options.on_cancel))
    }

    /// Runs `body` under the lock, as the attribute does, and then awaits the release.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock ended before the body did. With any other error the body
    /// did not start.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the body, and then does with the lock as
    /// [`on_cancel`](Self::on_cancel) says: by default the key lingers for a while.
    pub async fn run<F, Fut>(self, body: F) -> Result<Fut::Output, LockError>
    where
        F: FnOnce(Held) -> Fut,
        Fut: Future,
    {
        let (mut call, held) = self.enter().await?;
        let output = call.supervise(body(held)).await;
        call.finish().await?;
        Ok(output.expect(LOSS_IS_REPORTED))
    }

    /// [`run`](Self::run) for a body that can fail: its error and the lock's come back as one.
    ///
    /// ```
    /// # use lock_runtime::LockManager;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// # let locks = LockManager::in_memory();
    /// let moved: Result<u32, Box<dyn std::error::Error>> = locks
    ///     .lock_all(["account:1", "account:2"])
    ///     .try_run(|_held| async move { Ok("25".parse()?) })
    ///     .await;
    /// assert_eq!(moved.unwrap(), 25);
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The body's, or those of [`run`](Self::run).
    ///
    /// # Cancel safety
    ///
    /// As for [`run`](Self::run).
    pub async fn try_run<F, Fut, T, E>(self, body: F) -> Result<T, E>
    where
        F: FnOnce(Held) -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        self.run(body).await?
    }

    /// [`run`](Self::run) for a body that its caller must not cut short, such as one that commits.
    /// It is the attribute's `on_cancel = "finish"`, and overrides [`on_cancel`](Self::on_cancel).
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    ///
    /// # Cancel safety
    ///
    /// A call that is dropped while it waits for the lock leaves the queue. Once the body has
    /// started, a drop moves it to a task of its own, where it ends under the lock and its result
    /// is dropped. If there is no runtime, or the runtime drops that task, the key is left to
    /// [expire](OnCancel::Expire).
    pub async fn run_to_end<F, Fut>(self, body: F) -> Result<Fut::Output, LockError>
    where
        F: FnOnce(Held) -> Fut,
        Fut: Future + Send + 'static,
    {
        let surroundings = Surroundings::capture();
        let (call, held) = self.on_cancel(OnCancel::Expire).enter().await?;
        let body = body(held);
        surroundings.body_started().set();
        let locked = async move {
            let output = call.supervise(body).await;
            (output, call)
        };
        let (output, mut call) = surroundings.run_to_end(locked).await;
        call.finish().await?;
        Ok(output.expect(LOSS_IS_REPORTED))
    }

    /// [`run`](Self::run) for code that is not async. It needs no runtime, and inside one it
    /// blocks the thread. Locked calls further down the thread's stack re-enter the hold only
    /// under [`reentrant(true)`](Self::reentrant).
    ///
    /// ```
    /// let locks = lock_runtime::LockManager::in_memory();
    /// let token = locks.lock("report").run_blocking(|held| held.fencing_token())?;
    /// assert!(token > 0);
    /// # Ok::<(), lock_runtime::LockError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run). A loss can't stop the body, so `Lost` comes after its end.
    pub fn run_blocking<T>(mut self, body: impl FnOnce(Held) -> T) -> Result<T, LockError> {
        let hold = match self.0.options.skip {
            true => None,
            false => Some(acquire_blocking(&mut self.0, Reentry::Allowed)?),
        };
        let mut call = Call::with(hold, &self.0.options);
        let held = self.held_by(&call);
        let output = call.supervise_blocking(|| body(held));
        call.finish_blocking()?;
        Ok(output)
    }

    /// Takes the lock, or enters a hold of the call chain.
    pub(super) async fn enter(mut self) -> Result<(Call, Held), Refusal> {
        let hold = match self.0.options.skip {
            true => None,
            false => Some(acquire(&mut self.0, Reentry::Allowed).await?),
        };
        let call = Call::with(hold, &self.0.options);
        let held = self.held_by(&call);
        Ok((call, held))
    }

    pub(super) fn held_by(&self, call: &Call) -> Held {
        let skipped = || HoldView::of_nothing(self.0.manager.as_ref());
        Held(call.view().unwrap_or_else(skipped))
    }

    fn check_guardable(&self) -> Result<(), LockError> {
        let reason = "when(false) leaves no lock to guard; use `run` or `try_run`";
        match self.0.options.skip {
            true => Err(LockError::refused(None, reason)),
            false => Ok(()),
        }
    }
}

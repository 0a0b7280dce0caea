//! Running a body until it has succeeded once, and giving everyone its result.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::endings::LOSS_IS_REPORTED;
use super::{Held, Lock};
use crate::call::{Call, Surroundings};
use crate::error::LockError;
use crate::model::{OnCancel, ResultText};

impl Lock {
    /// Runs `body` unless it has succeeded for this key within `remember`, which is from 1 s to 30
    /// days. It is the attribute's `remember`, and needs one exclusive key.
    ///
    /// An `Ok` is stored as JSON, and every call that waits or comes later gets it. An `Err` or a
    /// panic stores nothing, and the next in line runs. A crash between the work and its record
    /// repeats the work. The key must say whose request it is, or one user gets another's result.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use lock_runtime::{LockError, LockManager};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), LockError> {
    /// # let locks = LockManager::in_memory();
    /// let charge = |receipt: u32| {
    ///     let lock = locks.lock("charge:ann:7f3a").wait(Duration::from_secs(30));
    ///     lock.run_once(Duration::from_secs(3600), move |_held| async move {
    ///         Ok::<_, LockError>(receipt)
    ///     })
    /// };
    /// assert_eq!(charge(1).await?, 1);
    /// assert_eq!(charge(2).await?, 1);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The body's, or those of [`run`](Self::run). [`LockError::AlreadyDone`] if an earlier value
    /// was over 64 KiB, could not be serialized, or is not a `T`. [`LockError::Refused`] with
    /// `min_hold` or `await_release(false)`, and in a call that is nested in a hold of the key.
    ///
    /// # Cancel safety
    ///
    /// As for [`run_to_end`](Self::run_to_end), and the moved body's result is stored. If
    /// [`on_cancel`](Self::on_cancel) is given, as for [`run`](Self::run).
    pub async fn run_once<F, Fut, T, E>(mut self, remember: Duration, body: F) -> Result<T, E>
    where
        F: FnOnce(Held) -> Fut,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize + DeserializeOwned,
        E: From<LockError>,
    {
        let (options, surroundings) = (&mut self.0.options, Surroundings::capture());
        let runs_to_end = options.on_cancel.is_none();
        options.on_cancel.get_or_insert(OnCancel::Expire);
        options.remember = Some(remember);
        let (call, held) = match self.enter().await {
            Ok(entered) => entered,
            Err(refusal) => return Ok(replay(refusal.result.as_ref(), refusal.error)?),
        };
        let body = body(held);
        if runs_to_end {
            surroundings.body_started().set();
        }
        let locked = async move {
            let output = call.supervise(body).await;
            remember_if_ok(&call, output.as_ref());
            (output, call)
        };
        let (output, mut call) = surroundings.run_to_end(locked).await;
        call.finish().await?;
        output.expect(LOSS_IS_REPORTED)
    }
}

pub(crate) fn remember_if_ok<T: Serialize, E>(call: &Call, output: Option<&Result<T, E>>) {
    if let Some(Ok(value)) = output {
        // This stands if the value won't serialize, even if that panics.
        if call.succeed(ResultText::default())
            && let Ok(json) = serde_json::to_string(value)
        {
            call.succeed(ResultText::new(&json));
        }
    }
}

/// The value of an earlier call, or else the error.
pub(crate) fn replay<T: DeserializeOwned>(
    result: Option<&ResultText>,
    error: LockError,
) -> Result<T, LockError> {
    // Why it can't be read is left out, as that would quote the value.
    let value = result.and_then(|json| serde_json::from_str(json.as_str()).ok());
    value.ok_or(error)
}

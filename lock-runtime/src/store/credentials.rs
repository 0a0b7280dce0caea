//! A user name and password that are fetched for each new connection.

use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use humantime::format_duration;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};

use super::StoreError;

/// What a new connection logs in with. See
/// [`LockManagerBuilder::credentials`](crate::LockManagerBuilder::credentials).
///
/// Its `Debug` form leaves out the password.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) user: String,
    pub(crate) password: String,
}

impl Credentials {
    /// An empty `user` stands for the server's default user.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            password: password.into(),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Credentials");
        shown.field("user", &self.user).finish_non_exhaustive()
    }
}

type Cause = Box<dyn Error + Send + Sync>;
type Ask = dyn Fn() -> BoxFuture<'static, Result<Credentials, Cause>> + Send + Sync;

/// A call that blocks its thread can't be cancelled, and each new dial makes another. With no limit
/// they would fill the runtime's blocking pool, which the program's files and DNS need too.
const CALLS_AT_ONCE: usize = 64;

/// The program's source of credentials. A panic in it is caught, and fails one connection.
#[derive(Clone)]
pub(crate) struct Provider {
    ask: Arc<Ask>,
    room: Arc<Semaphore>,
}

impl UnwindSafe for Provider {}
impl RefUnwindSafe for Provider {}

impl Provider {
    pub fn new<F, E>(ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Cause>,
    {
        Self {
            ask: Arc::new(move || {
                let answer = ask();
                Box::pin(async { answer.await.map_err(Into::into) })
            }),
            room: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
        }
    }

    /// Gives up a little before the request's `timeout`, so that the request fails with this cause.
    /// Every failure is transient, and marked as unsent.
    pub async fn fetch(&self, timeout: Duration) -> Result<Credentials, StoreError> {
        let limit = timeout * 9 / 10;
        let timed_out = |_| Err(format!("it timed out after {}", format_duration(limit)).into());
        let answer = tokio::time::timeout(limit, self.ask_on_a_thread()).await;
        answer.unwrap_or_else(timed_out).map_err(|cause| {
            let fault = StoreError::transient("the provider of credentials failed");
            fault.caused_by(cause).unsent()
        })
    }

    /// On a thread of its own, a provider that blocks holds up no renewal.
    async fn ask_on_a_thread(&self) -> Result<Credentials, Cause> {
        let room = self.room.clone().acquire_owned().await?;
        let (ask, runtime) = (self.ask.clone(), Handle::current());
        let (_cancel_on_drop, cancelled) = oneshot::channel::<()>();
        let answer = tokio::task::spawn_blocking(move || {
            let _room = room;
            runtime.block_on(async {
                match select(ask(), cancelled).await {
                    Either::Left((answer, _)) => answer,
                    Either::Right(_) => Err("it was cancelled".into()),
                }
            })
        });
        // The panic's message may hold a secret.
        answer.await.unwrap_or_else(|_| Err("it panicked".into()))
    }
}

//! What differs between today's workers and those of earlier releases, in tests/released.

use lock_runtime::{Held, Lock, LockError, OnCancel};

use crate::history::{Cancel, Version};

pub const VERSION: Version = Version::Today;
pub const CANCELS: &[Cancel] = &[
    Cancel::Linger,
    Cancel::Release,
    Cancel::Finish,
    Cancel::Expire,
];

pub async fn run<F>(
    lock: Lock,
    cancel: Cancel,
    body: impl FnOnce(Held) -> F + Send + 'static,
) -> Result<F::Output, LockError>
where
    F: Future<Output: Send> + Send + 'static,
{
    match cancel {
        Cancel::Linger => lock.run(body).await,
        Cancel::Release => lock.on_cancel(OnCancel::Release).run(body).await,
        Cancel::Finish => lock.run_to_end(body).await,
        Cancel::Expire => lock.on_cancel(OnCancel::Expire).run(body).await,
    }
}

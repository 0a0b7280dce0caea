//! Why a call did not get, or did not keep, its lock.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Holder;
use crate::store::{StoreError, WithSources};

/// Why a call did not get, or did not keep, its lock.
///
/// For the key that the error names, only [`Lost`](Self::Lost) means that the body started.
/// Keys are given as the caller wrote them, without the manager's prefix.
///
/// ```
/// use lock_runtime::LockError;
///
/// fn http_status(error: &LockError) -> u16 {
///     match error {
///         LockError::Busy { .. } => 409,
///         LockError::Unavailable { .. } | LockError::ShutDown { .. } => 503,
///         _ => 500,
///     }
/// }
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum LockError {
    /// Others had the lock, or were ahead in line, until the wait ended.
    #[non_exhaustive]
    Busy {
        /// The key that was busy.
        key: String,
        /// Who had it, or was next in line for it, when last seen.
        holder: Holder,
        /// As [`LockError::retry_after`] gives it.
        retry_after: Option<Duration>,
    },
    /// The store could not be reached, did not answer in time, or refused the request; or the
    /// caller's runtime was too busy to take the lock.
    #[non_exhaustive]
    Unavailable {
        /// The key asked for, if there was one.
        key: Option<String>,
        /// What went wrong. `Display` prints it and its sources, so `source()` doesn't repeat them.
        cause: Arc<dyn Error + Send + Sync>,
    },
    /// The body started, and the lock ended before it did. Its work may be partly or wholly done.
    #[non_exhaustive]
    Lost {
        /// The key that was lost.
        key: String,
        /// How it was lost.
        reason: LossReason,
    },
    /// Under `remember`, the body has succeeded before, and this call can't have its value. That
    /// was over 64 KiB, could not be serialized, or is not of this call's type. The body did not start.
    #[non_exhaustive]
    AlreadyDone {
        /// The key that is finished.
        key: String,
        /// Who ran the body, and when.
        holder: Holder,
    },
    /// The voucher is used or expired, was forced out, or is for another key. The body did not start.
    #[non_exhaustive]
    Lapsed {
        /// The key asked for.
        key: String,
    },
    /// The request can never succeed as written, such as a blank key or a lease out of range.
    #[non_exhaustive]
    Refused {
        /// The key asked for, if there was one.
        key: Option<String>,
        /// What is wrong with the request.
        reason: String,
    },
    /// The URL or a setting of the manager is wrong.
    #[non_exhaustive]
    Config {
        /// What is wrong, and what to write.
        reason: String,
    },
    /// The attribute found no scoped and no global manager.
    #[non_exhaustive]
    NoManager {
        /// The key asked for, if there was one.
        key: Option<String>,
    },
    /// The manager was shut down.
    #[non_exhaustive]
    ShutDown {
        /// The key asked for, if there was one.
        key: Option<String>,
    },
}

/// How a held lock was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossReason {
    /// No renewal was confirmed before the lease ran out.
    NotRenewed,
    /// The store no longer had it: it was deleted, evicted, or forgotten in a restart or failover.
    Removed,
    /// Its fixed lease (`renew = false`) ended.
    LeaseEnded,
    /// It was held for `max_hold`.
    MaxHold,
    /// The grace period of a shutdown ended.
    ShutDown,
    /// Its holder had released it. Only [`Held::fence`](crate::Held::fence) reports this.
    Released,
}

impl LockError {
    /// The key that the error is about, if it is about one.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Busy { key, .. }
            | Self::Lost { key, .. }
            | Self::AlreadyDone { key, .. }
            | Self::Lapsed { key } => Some(key),
            Self::Unavailable { key, .. }
            | Self::Refused { key, .. }
            | Self::NoManager { key }
            | Self::ShutDown { key } => key.as_deref(),
            Self::Config { .. } => None,
        }
    }

    /// Whether someone else had the lock. The body did not start.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy { .. })
    }

    /// Whether the store failed. The body did not start.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    /// Whether the lock ended before the body did. Don't retry blindly: the body started.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Lost { .. })
    }

    /// Whether the same call may work if it is made again later: the key was busy, or the store had
    /// a fault that may pass, such as a timeout or a failover. The body did not start.
    ///
    /// It is false for a lasting refusal, such as a wrong password, and for every other error. A
    /// [`Lost`](Self::Lost) body did start, so only its author knows whether a retry is safe.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Busy { holder, .. } => !holder.is_in_the_call_chain(),
            Self::Unavailable { cause, .. } => {
                cause.downcast_ref().is_some_and(StoreError::is_transient)
            }
            _ => false,
        }
    }

    /// For a busy key whose exclusive holder [has ended](Holder::has_ended), the time from this error until
    /// that holder's claim runs out. It suits a `Retry-After` header. Others may get the key first.
    ///
    /// It is `None` while the holder runs, since its lease doesn't say when it will finish.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Busy { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    pub(crate) fn unavailable(
        key: Option<&str>,
        cause: impl Error + Send + Sync + 'static,
    ) -> Self {
        Self::Unavailable {
            key: key.map(str::to_owned),
            cause: Arc::new(cause),
        }
    }

    pub(crate) fn refused(key: Option<&str>, reason: impl Into<String>) -> Self {
        Self::Refused {
            key: key.map(str::to_owned),
            reason: reason.into(),
        }
    }

    pub(crate) fn config(reason: impl Into<String>) -> Self {
        Self::Config {
            reason: reason.into(),
        }
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = self.key() {
            write!(f, "lock {key:?}: ")?;
        }
        match self {
            Self::Busy { holder, .. } if holder.encloses_the_call() => write!(
                f,
                "busy, held further up this call chain by {holder}; if that function calls this \
                 one, write `reentrant = true` on both functions",
            ),
            Self::Busy { holder, .. } if holder.is_finished() => write!(f, "busy, as {holder}"),
            Self::Busy { holder, .. } => write!(f, "busy, held by {holder}"),
            Self::Unavailable { cause, .. } => WithSources(&**cause).fmt(f),
            Self::Lost { reason, .. } => write!(f, "lost while in use: {reason}"),
            Self::AlreadyDone { holder, .. } => write!(
                f,
                "already done, but with no value that this call can read: {holder}",
            ),
            Self::Lapsed { .. } => f.write_str(
                "the voucher has lapsed: it is used or expired, was forced out, or is for another key",
            ),
            Self::Refused { reason, .. } => write!(f, "request refused: {reason}"),
            Self::Config { reason } => write!(f, "bad lock configuration: {reason}"),
            Self::NoManager { .. } => f.write_str(
                "no lock manager is set: call `lock_runtime::set_global` at start-up, \
                 run inside `LockManager::scope`, or give the attribute `manager = ...`",
            ),
            Self::ShutDown { .. } => f.write_str("the lock manager is shut down"),
        }
    }
}

impl Error for LockError {}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRenewed => "the lease ran out before a renewal was confirmed",
            Self::Removed => "it was removed from the store",
            Self::LeaseEnded => "its fixed lease ended",
            Self::Released => "it had been released",
            Self::MaxHold => "it reached its max_hold",
            Self::ShutDown => "the manager shut down",
        })
    }
}

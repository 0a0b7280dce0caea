//! What a store says of its own fitness, for `lockctl doctor`.

// Public only for `lockctl`, through the hidden module.
#![allow(missing_docs)]

use std::time::{Duration, Instant};

use super::form::Form;
use super::{ErrorKind, StoreError};
use crate::error::LockError;

/// The findings about one server.
pub struct Report {
    pub title: String,
    pub findings: Findings,
}

/// Each with the name of its check.
pub type Findings = Vec<(&'static str, Finding)>;

pub struct Finding {
    pub verdict: Verdict,
    pub seen: String,
}

pub enum Verdict {
    Fine,
    /// Locks work, at a risk or a cost. It carries the advice.
    Warning(&'static str),
    /// Locks don't work.
    Broken(&'static str),
}

impl Verdict {
    pub fn on(self, seen: impl ToString) -> Finding {
        let seen = seen.to_string();
        Finding {
            verdict: self,
            seen,
        }
    }
}

/// The finding for a server that gave no answer.
pub(super) fn unreachable(fault: StoreError) -> Finding {
    Verdict::Broken("Check the server and the network to it.").on(fault.in_full())
}

pub(super) async fn latency<F: Future<Output = Result<(), StoreError>>>(
    ping: impl Fn() -> F,
) -> Finding {
    const PINGS: usize = 21;
    const SLOW: Duration = Duration::from_millis(10);
    let mut times = Vec::new();
    for _ in 0..PINGS {
        let sent = Instant::now();
        match ping().await {
            Ok(()) => times.push(sent.elapsed()),
            Err(fault) => return unreachable(fault),
        }
    }
    times.sort_unstable();
    let (median, worst) = (times[PINGS / 2], times[PINGS - 1]);
    let verdict = match median < SLOW {
        true => Verdict::Fine,
        false => Verdict::Warning(
            "A lock costs two round trips. Move the server nearer, and keep leases far above the worst.",
        ),
    };
    verdict.on(format!(
        "median {median:.1?}, worst {worst:.1?} of {PINGS} round trips"
    ))
}

/// Whether `text` is meant as a store's address, and so may hold a password.
pub fn is_url(text: &str) -> bool {
    #[cfg(feature = "redis")]
    if super::redis::is_url(text) {
        return true;
    }
    Form::of(text).is_some()
}

/// Whether the store failed for lack of a permission.
pub fn is_denial(error: &LockError) -> bool {
    let LockError::Unavailable { cause, .. } = error else {
        return false;
    };
    cause.downcast_ref().is_some_and(StoreError::is_denial)
}

/// Whether a manager that only looks has found no table of locks.
pub fn is_not_set_up(error: &LockError) -> bool {
    let LockError::Unavailable { cause, .. } = error else {
        return false;
    };
    (cause.downcast_ref()).is_some_and(|fault: &StoreError| fault.kind() == ErrorKind::NotSetUp)
}

/// A key that no one else has.
pub fn trial_key() -> String {
    format!(
        "lockctl:doctor:{:016x}",
        getrandom::u64().unwrap_or_default()
    )
}

//! What a manager and its store say to each other.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::store::Site;
use crate::{Holder, LockInfo};

/// A key as the store sees it, prefix included.
pub(crate) type Key = Arc<str>;

/// Names one try for a lock and the hold that it wins. Unique within a manager, and never used
/// again once its release is queued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner(pub u64);

/// A place in the line between processes: the store's time of joining, in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place(pub u64);

impl Place {
    /// Asks for a new place, behind everyone.
    pub const BACK: Self = Self(0);
}

/// Whom a holder tolerates beside itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Write,
    Read,
    /// One of this many permits.
    Permit(u32),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim {
    pub owner: Owner,
    pub access: Access,
    pub site: Site,
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub key: Key,
    pub op: Op,
    /// When it was queued. A lease counts from here.
    pub sent: Instant,
    /// Set where the manager will send it again soon. A connection that stays silent this long
    /// must take no new requests, though its reply is still awaited.
    pub patience: Option<Duration>,
}

/// Every operation but `ForceRelease` is safe to run twice.
#[derive(Debug, Clone)]
pub(crate) enum Op {
    /// Takes the lock for `ttl`; failing that, takes or keeps a place in `line`, if given.
    Acquire {
        claim: Claim,
        ttl: Duration,
        line: Option<Place>,
    },
    /// Makes the hold that won `token` last at least `ttl` from now.
    Renew {
        claim: Claim,
        ttl: Duration,
        token: u64,
    },
    /// Ends the owner's hold or its place in line, and puts `successor` in line in the same step.
    Release {
        owner: Owner,
        min_hold: Duration,
        successor: Option<(Claim, Place)>,
    },
    Inspect,
    ForceRelease,
}

#[derive(Debug, Clone)]
pub(crate) enum Reply {
    Granted {
        token: u64,
    },
    Blocked(Blocked),
    /// The key is in use with this other number of permits.
    PermitsDiffer(u32),
    /// Whether the hold was still there.
    Renewed(bool),
    Released {
        /// Whether the owner was there. True if in doubt, as when the request was sent twice.
        found: bool,
        next: Next,
    },
    Inspected(Option<LockInfo>),
    Forced(Forced),
}

/// Why a claim must wait.
#[derive(Debug, Clone)]
pub(crate) struct Blocked {
    pub holder: Holder,
    pub place: Place,
    /// When the obstacle expires, unless it is renewed.
    pub expires_in: Option<Duration>,
}

/// What the releasing process should do about the key now.
#[derive(Debug, Clone)]
pub(crate) enum Next {
    /// Ask whenever it likes: it named no successor, or its successor's turn has come.
    Ask,
    /// Its successor is in line.
    Wait(Blocked),
    /// The line was dissolved to let other clients in. Stay away this long.
    Pause(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forced {
    Freed,
    NotHeld,
    /// The key is not ours to delete.
    Foreign,
}

pub(crate) type Answer = (Request, Result<Reply, StoreError>);

/// A hint from the store. Any of them may be lost, late or repeated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Notice {
    Key(Key, Hint),
    /// A connection was made again or the primary moved: locks and notices may have been lost.
    Reconnected,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hint {
    /// This waiter may claim the lock.
    Turn(Owner),
    /// Ask again after this long: the key may be free then.
    Retry(Duration),
    /// A hold of ours may have been removed.
    Check,
}

/// A request that failed. Never contains a password.
#[derive(Debug, Clone)]
pub(crate) struct StoreError {
    message: Arc<str>,
    transient: bool,
    may_have_run: bool,
    key_forbidden: bool,
}

impl StoreError {
    /// A fault that may pass by itself, such as a timeout or a failover. Waiters keep trying.
    pub fn transient(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string().into(),
            transient: true,
            may_have_run: true,
            key_forbidden: false,
        }
    }

    /// A refusal, such as a wrong password or a full server. Waiters are told at once.
    pub fn rejected(message: impl fmt::Display) -> Self {
        Self {
            transient: false,
            ..Self::transient(message)
        }
    }

    /// A refusal of this key alone.
    pub fn forbidden_key(message: impl fmt::Display) -> Self {
        Self {
            key_forbidden: true,
            ..Self::rejected(message)
        }
    }

    /// Marks a request that never left, so that nothing needs cleaning up after it.
    pub fn unsent(self) -> Self {
        Self {
            may_have_run: false,
            ..self
        }
    }

    pub fn perhaps_sent(self) -> Self {
        Self {
            may_have_run: true,
            ..self
        }
    }

    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    pub fn is_forbidden_key(&self) -> bool {
        self.key_forbidden
    }

    pub fn is_transient(&self) -> bool {
        self.transient
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {}

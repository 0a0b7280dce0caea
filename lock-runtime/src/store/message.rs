//! What a manager and its store say to each other.

use std::sync::Arc;
use std::time::Duration;

use super::StoreError;
use crate::model::{Access, Holder, Legacy, LockInfo, Moment, ResultText, Site, VoucherId};

/// A key as the store sees it, prefix included. It is any text, and is compared byte by byte.
pub type Key = Arc<str>;

/// Names one try for a lock and the hold that it wins. A manager makes a new one for each try, and
/// asks for nothing more in its name once its release is queued.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner(pub u64);

impl Owner {
    /// Stands in where a request has no owner. No manager makes this number.
    pub const NONE: Self = Self(0);
}

/// Numbers the requests of one waiter. A hand-over names the request that its lease counts from.
pub(crate) type RequestNumber = u32;

/// A place in the line between processes: the store's time of joining, in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place(pub u64);

impl Place {
    /// Asks for a new place, behind everyone.
    pub const BACK: Self = Self(0);
}

/// Who asks, and for what kind of hold.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub owner: Owner,
    pub access: Access,
    pub site: Site,
    pub note: Option<Arc<str>>,
}

/// How a claim waits if the lock is busy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct InLine {
    pub place: Place,
    /// Given by a waiter that can take a hand-over.
    pub hand_over: Option<HandOver>,
    /// It asks for `FAR_WAITER_LIFE`. Such a waiter takes no hand-over, as it may be long dead by then.
    pub is_far: bool,
}

/// What a release needs in order to grant the lock to a waiter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HandOver {
    pub request: RequestNumber,
    pub lease: Duration,
}

/// How long a key stays taken after its release: until the last of these is over.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Keep {
    /// Counted from the grant.
    pub min_hold: Duration,
    /// Counted from when the store runs the release.
    pub linger: Duration,
    pub rest_of_lease: bool,
}

impl Keep {
    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }
}

/// How an owner leaves a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leaving {
    /// It had the key alone for less than `COURTEOUS_STREAK`, and keeps nothing. No rule depends on
    /// such an entry, so a store may remove it unread.
    Brief,
    Keeping(Keep),
    /// It tried to resume this voucher, and started no body. If it has won, the voucher is good again.
    Returning(VoucherId),
    /// It tried to detach with this voucher, which no one will get. The key is freed either way.
    Revoking(VoucherId),
}

impl Leaving {
    pub fn keep(self) -> Keep {
        match self {
            Self::Brief | Self::Returning(_) | Self::Revoking(_) => Keep::default(),
            Self::Keeping(keep) => keep,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub key: Key,
    pub op: Op,
    /// When it was queued. A lease counts from here.
    pub sent: Moment,
    /// How long the manager waits for the answer before it sends the request again, if it does.
    /// A store can use that time to find a silent connection before the repeat comes.
    pub patience: Option<Duration>,
}

/// Every operation but `ForceRelease` is safe to run twice.
#[derive(Debug, Clone)]
pub(crate) enum Op {
    /// Takes the lock for `ttl`; failing that, takes or keeps a place in `line`, if given.
    Acquire {
        claim: Claim,
        ttl: Duration,
        line: Option<InLine>,
        /// Its caller would take a result, so the key may well be finished. No rule depends on this.
        remembers: bool,
    },
    /// Takes a detached key for `ttl`, ahead of the line, if it is kept for this voucher.
    Resume {
        claim: Claim,
        ttl: Duration,
        voucher: VoucherId,
    },
    /// Makes the hold that won `token` last at least `ttl` from now.
    Renew {
        claim: Claim,
        ttl: Duration,
        token: u64,
    },
    /// Ends the hold that won `token`, and leaves the legacy in its place.
    Settle {
        claim: Claim,
        token: u64,
        legacy: Legacy,
    },
    /// Ends the owner's hold or its place in line.
    Release {
        owner: Owner,
        leaving: Leaving,
    },
    Inspect,
    ForceRelease,
}

impl Op {
    /// Whether it can win a lock.
    pub fn is_acquire(&self) -> bool {
        matches!(self, Self::Acquire { .. } | Self::Resume { .. })
    }

    /// The owner, if this is a release that keeps nothing. Only such a release may be undone by a
    /// crash, as it alone can be sent again with the same effect.
    pub fn plain_release(&self) -> Option<Owner> {
        let Self::Release { owner, leaving } = self else {
            return None;
        };
        match leaving {
            Leaving::Brief => Some(*owner),
            Leaving::Keeping(keep) => keep.is_nothing().then_some(*owner),
            Leaving::Returning(_) | Leaving::Revoking(_) => None,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Reply {
    Granted {
        token: u64,
    },
    Blocked(Blocked),
    /// The key is in use with this other number of permits.
    PermitsDiffer(u32),
    /// The key is not kept for that voucher.
    Lapsed,
    /// Whether the hold was still there.
    Renewed(bool),
    /// Whether the key has the legacy, from this request or an earlier copy of it.
    Settled(bool),
    Released {
        /// Whether the owner was there. True if in doubt, as when the request was sent twice.
        found: bool,
        /// Set if the line was dissolved to let other libraries in. The process must not ask for
        /// the key for this long.
        pause: Option<Duration>,
    },
    Inspected(Option<LockInfo>),
    Forced(Forced),
}

/// Why a claim must wait.
#[derive(Debug, Clone)]
pub(crate) struct Blocked {
    pub holder: Holder,
    pub place: Place,
    /// When the obstacle expires, unless it is renewed. Far back, only a holder counts as one.
    pub expires_in: Option<Duration>,
    /// About `FAR_BACK` or more are ahead in line, and notices reach this manager.
    pub is_far: bool,
    /// Given if the key is finished. Such a key has no line, and the request has changed nothing.
    pub result: Option<ResultText>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forced {
    Freed,
    NotHeld,
    /// The key is not ours to delete.
    Foreign,
}

pub(crate) type Answer = (Request, Result<Reply, StoreError>);

/// A message that the store sends unasked. It may be lost, late or repeated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Notice {
    Key(Key, Hint),
    /// A connection was made again or the primary moved: locks and notices may have been lost.
    Reconnected,
    /// A server that was silent answers again, so what it held back may go.
    Answering,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hint {
    /// The lock was handed to this waiter, for its lease from its request of that number.
    Granted {
        owner: Owner,
        request: RequestNumber,
        token: u64,
    },
    /// There is room for this waiter, if it asks.
    CalledIn(Owner),
    /// Ask again after this long: the key may be free then.
    Retry(Duration),
    /// A hold of ours may have been removed.
    Check,
    /// The store may have forgotten this owner's release.
    Undone(Owner),
}

impl Hint {
    /// Turns a hand-over into a call to ask, for a notice that can't be trusted to grant a lock.
    pub fn without_grant(self) -> Self {
        match self {
            Self::Granted { owner, .. } => Self::CalledIn(owner),
            hint => hint,
        }
    }
}

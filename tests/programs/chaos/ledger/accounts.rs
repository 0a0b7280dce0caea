//! The accounts of the ledger, and how each kind is used.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The `lease` in the tellers' attributes. It is long enough for a release to hand the lock over.
pub const LEASE: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// Quick bodies and patient callers, so the lock is handed over all the time.
    Hot,
    /// A hot key whose callers hang up.
    Rushed,
    /// A write is nearly always on its way, so a restart finds one.
    Busy,
    /// Its bodies think between the read and the write, and its writes outlast the shortest linger.
    Slow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub kind: Kind,
    pub number: u8,
}

/// The ranges are in milliseconds.
pub struct Habits {
    pub accounts: u8,
    /// For each account, in each teller.
    pub callers: u8,
    /// How long a caller stays before it hangs up.
    pub patience: Range<u64>,
    pub thinking: Range<u64>,
    /// How long a write takes to land.
    pub writing: Range<u64>,
}

impl Kind {
    pub fn habits(self) -> Habits {
        let (accounts, callers, patience, thinking, writing) = match self {
            Self::Hot => (2, 2, 20_000..30_000, 0..1, 1..5),
            Self::Rushed => (4, 2, 20..600, 0..1, 2..40),
            Self::Busy => (10, 1, 1000..20_000, 0..1, 200..600),
            Self::Slow => (4, 1, 500..15_000, 0..3000, 200..2500),
        };
        Habits {
            accounts,
            callers,
            patience,
            thinking,
            writing,
        }
    }
}

impl Account {
    pub fn all() -> impl Iterator<Item = Self> {
        let of_kind =
            |kind: Kind| (0..kind.habits().accounts).map(move |number| Self { kind, number });
        [Kind::Hot, Kind::Rushed, Kind::Busy, Kind::Slow]
            .into_iter()
            .flat_map(of_kind)
    }
}

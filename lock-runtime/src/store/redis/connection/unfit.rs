//! Servers that speak Redis, but on which two can hold one lock.

use redis::{Cmd, cmd};

use crate::store::StoreError;
use crate::store::redis::config::url::Address;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unfit {
    ActiveReplica,
    ActiveActive,
    Upstash,
    ScriptsOverlap,
}

/// The starts of the lines of `INFO` that give a server away.
const SIGNS: [(&str, Unfit); 3] = [
    ("role:active-replica", Unfit::ActiveReplica),
    ("crdt_config_version:", Unfit::ActiveActive),
    ("upstash_version:", Unfit::Upstash),
];

/// Returns 1 if it meets another run of itself. Each run removes its mark before it ends, so where
/// scripts are atomic none can see another's. The reads make it last some milliseconds.
const LOOK_FOR_COMPANY: &str = "\
redis.call('HSET', KEYS[1], ARGV[1], '1')
redis.call('PEXPIRE', KEYS[1], '10000')
local met = 0
for _ = 1, 10000 do
  if redis.call('HLEN', KEYS[1]) > 1 then met = 1 break end
end
redis.call('HDEL', KEYS[1], ARGV[1])
return met";

impl Unfit {
    pub fn shown_by(info: &str) -> Option<Self> {
        let shows = |sign: &str| info.lines().any(|line| line.starts_with(sign));
        let found = SIGNS.into_iter().find(|(sign, _)| shows(sign));
        found.map(|(_, unfit)| unfit)
    }

    pub fn at(self, address: &Address) -> StoreError {
        let why = match self {
            Self::ActiveReplica => {
                "is a KeyDB active replica, whose peers grant locks too. Use a single primary"
            }
            Self::ActiveActive => {
                "is an Active-Active database, whose regions each grant locks. \
                 Use a database with a single primary"
            }
            Self::Upstash => {
                "is Upstash, which takes writes on both sides of a partition. \
                 Keep locks in Redis, Valkey or PostgreSQL"
            }
            Self::ScriptsOverlap => {
                "runs two scripts on one key at once. Start Garnet with --lua-transaction-mode"
            }
        };
        StoreError::rejected(format_args!("two could hold one lock: {address} {why}"))
    }
}

/// Two scripts to send at once on two connections. Their key starts with `stem`.
pub(super) fn overlap_test(stem: &str) -> [Cmd; 2] {
    let key = format!("{stem}{:016x}", getrandom::u64().unwrap_or_default());
    ["a", "b"].map(|mark| {
        cmd("EVAL")
            .arg(LOOK_FOR_COMPANY)
            .arg(1)
            .arg(&key)
            .arg(mark)
            .take()
    })
}

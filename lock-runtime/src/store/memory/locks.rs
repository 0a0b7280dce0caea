//! The records of an in-memory store, and the keys that a pretended foreign client holds.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::timing::TURN_BODIES;
use crate::model::{Holder, LockInfo};
use crate::store::record::{Listens, Micros, Neighbours, Notices, Record, Role};
use crate::store::{Blocked, ClientId, Forced, Identity, Key, Op, Place, Reply};

#[derive(Clone, Default)]
pub(crate) struct Locks {
    records: BTreeMap<Key, Record>,
    foreign: BTreeSet<Key>,
    /// Every key granted, if that is being recorded.
    pub grants: Option<Vec<Key>>,
    pub neighbours: Neighbours,
    last_token: u64,
    sweep_above: usize,
}

impl Locks {
    pub fn apply(
        &mut self,
        client: &Identity,
        key: &Key,
        op: &Op,
        now: Micros,
        listens: Listens<'_>,
    ) -> (Reply, Notices) {
        if self.foreign.contains(key) {
            return (foreign_reply(key, op, now), Vec::new());
        }
        // Time may be paused, or differ between runtimes, so it alone would not make tokens rise.
        // The gap leaves room for the tokens of a whole turn.
        let floor = self.last_token + TURN_BODIES;
        let record = self.records.entry(key.clone()).or_default();
        (record.last_token, record.neighbours) = (floor, self.neighbours);
        let (reply, notices) = record.apply(client, key, op, now, listens);

        if record.last_token > floor {
            self.last_token = record.last_token;
            if let Some(grants) = &mut self.grants {
                let is_new = |role| matches!(role, Role::Holder { token } if token > floor);
                let new_holders = record.holders.iter().filter(|holder| is_new(holder.role));
                grants.extend(new_holders.map(|_| key.clone()));
            }
        }
        if record.is_empty() {
            self.records.remove(key);
        }
        if self.records.len() > self.sweep_above {
            self.sweep(now);
        }
        (reply, notices)
    }

    pub fn keys(&mut self, prefix: &str, now: Micros) -> Vec<Key> {
        self.sweep(now);
        let keys = self.records.keys().filter(|key| key.starts_with(prefix));
        keys.cloned().collect()
    }

    /// Gives the key to a foreign client, and returns those who held it.
    pub fn occupy(&mut self, key: &Key) -> Vec<ClientId> {
        self.foreign.insert(key.clone());
        let record = self.records.remove(key).unwrap_or_default();
        record.holders.iter().map(|holder| holder.client).collect()
    }

    pub fn vacate(&mut self, key: &Key) {
        self.foreign.remove(key);
    }

    /// Forgets the locks that have expired.
    fn sweep(&mut self, now: Micros) {
        self.records
            .retain(|_, record| record.expires() > Some(now));
        self.sweep_above = self.records.len() * 2;
    }
}

fn foreign_reply(key: &Key, op: &Op, now: Micros) -> Reply {
    match op {
        Op::Acquire { line, .. } => {
            let place = line.map(|line| line.place);
            Reply::Blocked(Blocked {
                is_far: false,
                holder: Holder::unknown(),
                place: place.filter(|it| *it != Place::BACK).unwrap_or(Place(now)),
                expires_in: None,
                result: None,
            })
        }
        Op::Resume { .. } => Reply::Lapsed,
        Op::Settle { .. } => Reply::Settled(false),
        Op::Renew { .. } => Reply::Renewed(false),
        Op::Release { .. } => Reply::Released {
            found: false,
            pause: None,
        },
        Op::Inspect => Reply::Inspected(Some(LockInfo {
            key: key.to_string(),
            holders: vec![Holder::unknown()],
            waiters: Vec::new(),
            ttl: None,
        })),
        Op::ForceRelease => Reply::Forced(Forced::Foreign),
    }
}

//! All that a store keeps of one lock.

use std::time::Duration;

use super::entry::{Entry, Micros};
use crate::model::LockInfo;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// Holders and keepers, oldest first.
    pub holders: Vec<Entry>,
    /// In order of place.
    pub waiters: Vec<Entry>,
    /// Each new token is greater than this, even if the clock stands still.
    pub last_token: u64,
    pub neighbours: Neighbours,
    /// It is kept in a row, so its waiters are far back sooner.
    pub is_row: bool,
    /// When the present run of hand-overs began. Only a store with neighbours needs it.
    pub streak_began: Option<Micros>,
}

/// Whether other libraries lock the same keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
// The store that has neighbours runs these rules as a script; the tests run them here.
#[cfg_attr(not(test), expect(dead_code))]
pub(crate) enum Neighbours {
    #[default]
    None,
    /// They may, but none is seen.
    Possible,
    Waiting,
}

impl Record {
    /// An empty record is a free lock, and needn't be stored.
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.waiters.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.holders.iter().chain(&self.waiters)
    }

    /// When its last entry expires.
    pub fn expires(&self) -> Option<Micros> {
        self.entries().map(|entry| entry.expires).max()
    }

    /// Removes the entries whose time is up. True if there were any.
    pub(super) fn prune(&mut self, now: Micros) -> bool {
        let before = self.entries().count();
        for entries in [&mut self.holders, &mut self.waiters] {
            entries.retain_mut(|entry| {
                entry.follow_clock(now);
                entry.expires > now
            });
        }
        self.entries().count() < before
    }

    pub(super) fn inspect(&self, key: &str, now: Micros) -> Option<LockInfo> {
        let mut live = self.clone();
        live.prune(now);
        let last_holder = live.holders.iter().map(|holder| holder.expires).max();
        let expires = last_holder.or(live.expires())?;
        Some(LockInfo {
            key: key.to_owned(),
            holders: live.holders.iter().map(Entry::describe).collect(),
            waiters: live.waiters.iter().map(Entry::describe).collect(),
            ttl: Some(Duration::from_micros(expires - now)),
        })
    }
}

//! A write to a row that was read, and what must still be true for it to go ahead.
//!
//! Other clients change the row between the read and the write, and in a crowd they always do. So
//! an edit names single entries, and fails only for a change that matters to it.

use std::collections::BTreeMap;

use super::format::{self, Content, OwnerId};
use crate::model::Access;
use crate::store::ClientId;
use crate::store::record::{Entry, Micros, Notices, Record, Role};

/// It goes ahead if the row has all of `required`, no owner would have two entries afterwards, and
/// the conditions of any `grant` hold. If that leaves no entry, the row is deleted.
#[derive(Debug, Clone)]
pub(crate) struct Edit {
    /// Entries to remove. The edit rests on these being unchanged.
    pub required: Vec<String>,
    /// Other clients' expired entries, to remove if they are still there. One that was renewed just
    /// in time has another text, so it stays, and takes up room.
    pub expired: Vec<String>,
    pub added: Vec<String>,
    pub grant: Option<GrantConditions>,
    /// `None` for renewals and heartbeats, which keep the row's version and its `sole_owner`.
    pub new_version: Option<NewVersion>,
    /// Whether it must be on disk before it is reported. If a crash undoes a place in line,
    /// the next heartbeat takes it again. If it undoes a release, that is sent again.
    pub is_durable: bool,
    /// For other clients, to send if the edit is made.
    pub notices: Notices,
}

/// The conditions under which an edit may add holders.
#[derive(Debug, Clone)]
pub(crate) struct GrantConditions {
    /// Afterwards, every entry without [`format::WAITER`] must contain this text, and there may be
    /// at most `capacity` of those.
    pub access: String,
    pub capacity: i64,
    /// Given for a lone holder, whose token must be the greatest yet. The row must still have
    /// this `last_token`.
    pub seen_token: Option<u64>,
    /// `last_token` rises to this, and by one at least.
    pub token: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct NewVersion {
    pub seen: i64,
    /// To store if the row still has the version `seen`, and is left with one entry. Otherwise the
    /// row gets no `sole_owner`.
    pub sole_owner: Option<OwnerId>,
}

impl Edit {
    /// Turns the `stored` entries, which were read at `now`, into those that the rules `decided`.
    pub(super) fn between(stored: &Content, decided: &Record, us: ClientId, now: Micros) -> Self {
        let id = |entry: &Entry| (entry.client, entry.owner);
        let mut added: BTreeMap<_, _> = decided.entries().map(|it| (id(it), it)).collect();
        let mut removed = Vec::new();
        for stored @ (entry, _) in &stored.entries {
            match added.get(&id(entry)) == Some(&entry) {
                true => drop(added.remove(&id(entry))),
                false => removed.push(stored),
            }
        }
        let is_extended = |old: &Entry| added.get(&id(old)).is_some_and(|new| new.role == old.role);
        let only_extends =
            added.len() == removed.len() && removed.iter().all(|it| is_extended(&it.0));
        let (expired, required): (Vec<_>, Vec<_>) =
            (removed.into_iter()).partition(|(old, _)| old.client != us && old.expires <= now);
        let texts = |entries: &[&(Entry, String)]| entries.iter().map(|it| it.1.clone()).collect();
        Self {
            is_durable: added.values().any(|entry| entry.role != Role::Waiter),
            required: texts(&required),
            expired: texts(&expired),
            added: added.into_values().map(format::encode).collect(),
            grant: GrantConditions::between(stored, decided),
            new_version: (!only_extends).then(|| NewVersion {
                seen: stored.version,
                sole_owner: format::sole_owner(decided),
            }),
            notices: Notices::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        let changes_no_entry = self.new_version.is_none() && self.added.is_empty();
        changes_no_entry && self.grant.is_none() && self.notices.is_empty()
    }
}

impl GrantConditions {
    fn between(stored: &Content, decided: &Record) -> Option<Self> {
        let access = decided
            .holders
            .first()
            .map_or(Access::Write, |it| it.access);
        (decided.last_token != stored.last_token).then(|| Self {
            access: format::access_text(access),
            capacity: access.capacity().try_into().unwrap_or(i64::MAX),
            seen_token: (access.capacity() == 1).then_some(stored.last_token),
            token: decided.last_token,
        })
    }
}

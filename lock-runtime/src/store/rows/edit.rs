//! A write to a row that was read, and what must still be true for it to go ahead.
//!
//! Other clients change the row between the read and the write, and in a crowd they always do. So
//! an edit names single entries, and fails only for a change that matters to it.

use std::collections::BTreeMap;

use super::format::{self, Content, OwnerId, WAITER};
use super::row::Row;
use crate::model::Access;
use crate::store::ClientId;
use crate::store::record::{Entry, Micros, Notices, Record, Role};

/// Removes some entries of a row and adds others. If that leaves none, the row is deleted.
///
/// It goes ahead if the row has all of `required`, no entry that stays contains one of the
/// [`added_owners`](Self::added_owners), and the conditions of any `grant` hold. It must not fail
/// for any other change to the row, or a crowd's heartbeats would keep a distant holder from renewing.
#[derive(Debug, Clone)]
pub struct Edit {
    /// Entries to remove. The edit rests on these being unchanged.
    pub required: Vec<String>,
    /// Other clients' expired entries, to remove if they are still there. One that was renewed just
    /// in time has another text, so it stays, and takes up room.
    pub expired: Vec<String>,
    /// Entries to add.
    pub added: Vec<String>,
    /// Given if it adds holders.
    pub grant: Option<GrantConditions>,
    /// The row's version when it was read. It is no condition, and only decides the answer.
    pub seen_version: i64,
    /// The row's [`expires`](Row::expires) afterwards, if no one else has written since the read.
    pub expires: u64,
    /// False for renewals and heartbeats, which may keep the row's version.
    pub(crate) changes_owners: bool,
    /// Set if one holder or waiter is left, unless someone has come or gone since the read.
    pub(crate) sole_owner: Option<OwnerId>,
    /// If a crash undoes a place in line, the next heartbeat takes it again. If it undoes a
    /// release, that is sent again.
    pub(crate) is_durable: bool,
    /// For other clients, to send if the edit is made.
    pub(crate) notices: Notices,
}

/// The conditions under which an edit may add holders.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GrantConditions {
    /// Afterwards, every entry without [`WAITER`] must contain this text.
    pub access: String,
    /// There may be at most this many of those.
    pub capacity: i64,
    /// Given for a lone holder, whose token must be the greatest yet. The row must still have
    /// this `last_token`.
    pub seen_token: Option<u64>,
    /// `last_token` rises to this, and by one at least.
    pub token: u64,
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
            seen_version: stored.version,
            expires: decided.expires().unwrap_or(0),
            changes_owners: !only_extends,
            sole_owner: format::sole_owner(decided),
            notices: Notices::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        let changes_no_entry = !self.changes_owners && self.added.is_empty();
        changes_no_entry && self.grant.is_none() && self.notices.is_empty()
    }

    /// For each added entry, a text that only an entry of the same owner contains.
    pub fn added_owners(&self) -> impl Iterator<Item = &str> {
        self.added.iter().filter_map(|it| format::owner_text(it))
    }

    /// `None` if a condition fails.
    pub(super) fn applied_to(&self, old: &Row) -> Option<Row> {
        let mut row = old.clone();
        (row.entries).retain(|it| !self.required.contains(it) && !self.expired.contains(it));
        let has_entry = |owner| row.entries.iter().any(|it| it.contains(owner));
        let mut is_allowed = self.required.iter().all(|it| old.entries.contains(it))
            && !self.added_owners().any(has_entry);
        row.entries.extend_from_slice(&self.added);
        if let Some(grant) = &self.grant {
            let mut holders = row.entries.iter().filter(|it| !it.contains(WAITER));
            is_allowed &= holders.clone().count() as i64 <= grant.capacity
                && holders.all(|it| it.contains(&grant.access))
                && (grant.seen_token).is_none_or(|seen| seen as i64 == old.last_token);
            row.last_token = old.last_token.saturating_add(1).max(grant.token as i64);
        }
        is_allowed.then_some(row)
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

//! A write to a row that was read, and what must still be true of the row for it to go ahead.
//!
//! An edit removes some entries and adds others, and always fails if one that it removes has
//! changed. Only a grant depends on who else is in the row. If every edit did, the heartbeats of a
//! crowd would beat each write of a client with a longer round trip, and it would lose its lease.

use std::collections::BTreeMap;

use super::format::{self, Content, OwnerId};
use crate::model::timing::WAITER_LIFE;
use crate::store::record::{Entry, Micros, Record, Role, later};
use crate::store::{ClientId, Op, Owner};

pub(super) struct Edit {
    pub kind: Kind,
    /// The texts of the entries, one on each line.
    pub removed: String,
    pub added: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Renewals and heartbeats: entries of ours last longer. It keeps the row's version, since
    /// whoever takes such an entry for expired also removes it.
    Extension,
    /// Owners of ours leave, or join the line, and no one is granted anything. That is safe in
    /// any row. The rules must then run again, to let in whoever fits.
    Groundwork,
    /// All that the rules decided. It needs the version that was read.
    Decision(Decision),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Decision {
    pub sole_owner: Option<OwnerId>,
    pub last_token: u64,
    /// No entry is left, so the row goes.
    pub frees_key: bool,
}

/// The entries in which a record differs from a row.
struct Difference<'a> {
    removed: Vec<&'a (Entry, String)>,
    added: Vec<&'a Entry>,
}

impl Edit {
    /// Turns `stored` into `decided`.
    pub fn whole(stored: &Content, decided: &Record, us: ClientId) -> Self {
        let difference = Difference::between(stored, decided.entries());
        let kind = match difference.only_extends(us) && !decided.is_empty() {
            true => Kind::Extension,
            false => Kind::Decision(Decision {
                sole_owner: format::sole_owner(decided),
                last_token: decided.last_token,
                frees_key: decided.is_empty(),
            }),
        };
        difference.into_edit(kind)
    }

    /// The part of `decided` that is [`Kind::Groundwork`], if there is any. An owner that has won
    /// joins the line instead, which keeps its room until a write of its own gets through.
    pub fn groundwork<'a>(
        stored: &Content,
        decided: &Record,
        ops: impl Iterator<Item = &'a Op>,
        us: ClientId,
        now: Micros,
    ) -> Option<Self> {
        let (mut entries, decided) = (by_owner(&stored.record()), by_owner(decided));
        for (owner, joins) in ops.flat_map(moves) {
            let id = (us, owner);
            let is_inside = entries.get(&id).is_some_and(|old| old.role != Role::Waiter);
            match (joins, decided.get(&id)) {
                (false, Some(keeper)) if is_inside && keeper.role == Role::Keeper => {
                    entries.insert(id, keeper.clone());
                }
                (false, _) => drop(entries.remove(&id)),
                (true, Some(new)) if !is_inside => {
                    let waiter = Entry {
                        role: Role::Waiter,
                        since: entries.get(&id).unwrap_or(new).since,
                        expires: later(now, WAITER_LIFE),
                        written: now,
                        ..new.clone()
                    };
                    entries.insert(id, waiter);
                }
                (true, _) => {}
            }
        }
        let edit = Difference::between(stored, entries.values()).into_edit(Kind::Groundwork);
        (!edit.is_empty()).then_some(edit)
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }
}

/// The owners that `op` takes out of a row, and with `true`, those that it may put in line.
fn moves(op: &Op) -> impl Iterator<Item = (Owner, bool)> {
    let (leaver, joiner) = match op {
        Op::Acquire { claim, line, .. } => (None, line.map(|_| (claim.owner, true))),
        Op::Release {
            owner, successor, ..
        } => {
            let joiner = (successor.as_ref()).map(|next| (next.claim.owner, true));
            (Some((*owner, false)), joiner)
        }
        Op::Renew { .. } | Op::Inspect | Op::ForceRelease => (None, None),
    };
    leaver.into_iter().chain(joiner)
}

fn id(entry: &Entry) -> (ClientId, Owner) {
    (entry.client, entry.owner)
}

fn by_owner(record: &Record) -> BTreeMap<(ClientId, Owner), Entry> {
    let entries = record.entries();
    entries.map(|entry| (id(entry), entry.clone())).collect()
}

impl<'a> Difference<'a> {
    fn between(stored: &'a Content, wanted: impl Iterator<Item = &'a Entry>) -> Self {
        let mut missing: BTreeMap<_, _> = wanted.map(|entry| (id(entry), entry)).collect();
        let mut removed = Vec::new();
        for stored @ (entry, _) in &stored.entries {
            match missing.get(&id(entry)) == Some(&entry) {
                true => drop(missing.remove(&id(entry))),
                false => removed.push(stored),
            }
        }
        let added = missing.into_values().collect();
        Self { removed, added }
    }

    fn only_extends(&self, us: ClientId) -> bool {
        let roles: BTreeMap<_, _> =
            (self.removed.iter().map(|(old, _)| (id(old), old.role))).collect();
        let keeps_role = |new: &&Entry| new.client == us && roles.get(&id(new)) == Some(&new.role);
        self.added.len() == self.removed.len() && self.added.iter().all(keeps_role)
    }

    fn into_edit(self, kind: Kind) -> Edit {
        let removed = self.removed.iter().map(|(_, text)| text.as_str());
        let added = self.added.into_iter().map(format::encode);
        Edit {
            kind,
            removed: Vec::from_iter(removed).join("\n"),
            added: Vec::from_iter(added).join("\n"),
        }
    }
}

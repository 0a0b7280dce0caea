//! Rows in memory: what `store/rows` asks of a database, said in Rust.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::record::{Micros, Notices};
use crate::store::rows::format::{AFTER_OWNER, FORMAT, OwnerId, WAITER};
use crate::store::rows::{Change, Edit, Finish, Row, Written};
use crate::store::{ClientId, Hint, Key, Owner};

#[derive(Clone, Default)]
pub(crate) struct Table {
    /// Each read and write adds a microsecond, so no two see the same time.
    pub now: Micros,
    pub rows: BTreeMap<Key, Stored>,
}

#[derive(Clone)]
pub(crate) struct Stored {
    version: i64,
    last_token: u64,
    sole_owner: Option<OwnerId>,
    entries: Vec<String>,
}

impl Table {
    pub fn read(&mut self, key: &Key) -> Option<Row> {
        self.now += 1;
        self.rows.get(key).map(|row| Row {
            format: FORMAT,
            version: row.version,
            last_token: row.last_token as i64,
            entries: Some(row.entries.clone()),
            now: self.now,
        })
    }

    pub fn write(&mut self, key: &Key, change: &Change) -> Written {
        self.now += 1;
        let now = self.now;
        let (row, written) = match (change, self.rows.get(key)) {
            (Change::Create(holder), None) => {
                let entries = holder.iter().map(|it| format!("{now}{}", it.undated_entry));
                let row = Stored {
                    version: now as i64,
                    last_token: now,
                    sole_owner: holder.as_ref().map(|it| it.owner),
                    entries: entries.collect(),
                };
                (Some(row), Written::Created { token: now })
            }
            (Change::DeleteSole(owner), Some(row))
                if row.sole_owner == Some(*owner) && row.is_live(now) =>
            {
                (None, Written::Yes)
            }
            (Change::Finish(finish), Some(row)) => match row.finished(finish, now) {
                Some(row) => (Some(row), Written::Yes),
                None => return Written::No,
            },
            (Change::Edit(edit), Some(row)) => match row.edited(edit, now) {
                Some((row, written)) => (Some(row).filter(|it| !it.entries.is_empty()), written),
                None => return Written::No,
            },
            _ => return Written::No,
        };
        self.rows.remove(key);
        self.rows.extend(row.map(|row| (key.clone(), row)));
        written
    }

    /// The notices that call in every waiter of the key.
    pub fn calls_to_waiters(&self, key: &Key) -> Notices {
        let call = |entry: &String| {
            let json: serde_json::Value =
                serde_json::from_str(entry.splitn(3, ' ').nth(2)?).ok()?;
            let client = u128::from_str_radix(json["client"].as_str()?, 16).ok()?;
            Some((
                ClientId(client),
                Hint::CalledIn(Owner(json["owner"].as_u64()?)),
            ))
        };
        let entries = self.rows.get(key).into_iter().flat_map(|row| &row.entries);
        entries
            .filter(|it| it.contains(WAITER))
            .filter_map(call)
            .collect()
    }

    pub fn sweep(&mut self) {
        self.rows.retain(|_, row| row.is_live(self.now));
    }
}

fn expiry(entry: &str) -> Micros {
    entry.split(' ').take(2).flat_map(str::parse::<u64>).sum()
}

impl Stored {
    fn is_live(&self, now: Micros) -> bool {
        self.entries.iter().any(|entry| expiry(entry) > now)
    }

    fn finished(&self, finish: &Finish, now: Micros) -> Option<Self> {
        let token = |entry: &str| {
            let offset = entry.split_once(&finish.holder)?.1.split('}').next()?;
            let written: u64 = entry.split(' ').next()?.parse().ok()?;
            written.checked_add_signed(offset.parse().ok()?)
        };
        let is_holder = |it: &&mut String| token(it) == Some(finish.token) && expiry(it) > now;
        let mut row = self.clone();
        *row.entries.iter_mut().find(is_holder)? = format!("{now}{}", finish.undated_entry);
        (row.version, row.sole_owner) = (now as i64, None);
        Some(row)
    }

    /// `None` if a condition fails.
    fn edited(&self, edit: &Edit, now: Micros) -> Option<(Self, Written)> {
        let (mut row, mut written) = (self.clone(), Written::Yes);
        (row.entries).retain(|it| !edit.required.contains(it) && !edit.expired.contains(it));
        row.entries.extend_from_slice(&edit.added);
        let owners = row
            .entries
            .iter()
            .map(|it| it.split(['{']).nth(1)?.split(AFTER_OWNER).next());
        let mut is_allowed = BTreeSet::from_iter(owners).len() == row.entries.len()
            && edit.required.iter().all(|it| self.entries.contains(it));
        if let Some(grant) = &edit.grant {
            let mut holders = row.entries.iter().filter(|it| !it.contains(WAITER));
            is_allowed &= holders.clone().count() as i64 <= grant.capacity
                && holders.all(|it| it.contains(&grant.access))
                && grant.seen_token.is_none_or(|seen| seen == self.last_token);
            row.last_token = grant.token.max(self.last_token + 1);
        }
        if let Some(new) = &edit.new_version {
            let is_as_seen = self.version == new.seen;
            row.sole_owner = (new.sole_owner).filter(|_| is_as_seen && row.entries.len() == 1);
            row.version = now as i64;
            if !is_as_seen && !row.entries.is_empty() {
                written = Written::OnChangedRow;
            }
        }
        is_allowed.then_some((row, written))
    }
}

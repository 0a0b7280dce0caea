//! Rows in memory: what `store/rows` asks of a database, said in Rust.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Key;
use crate::store::record::Micros;
use crate::store::rows::format::{AFTER_OWNER, FORMAT, OwnerId, WAITER};
use crate::store::rows::{Change, Edit, Row, Written};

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

    pub fn sweep(&mut self) {
        self.rows.retain(|_, row| row.is_live(self.now));
    }
}

impl Stored {
    fn is_live(&self, now: Micros) -> bool {
        let times = |entry: &String| {
            entry
                .split(' ')
                .take(2)
                .flat_map(str::parse::<u64>)
                .sum::<u64>()
        };
        self.entries.iter().any(|entry| times(entry) > now)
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

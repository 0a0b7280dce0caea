//! Rows in memory, as a database keeps them for `store/rows`.

use std::collections::BTreeMap;

use crate::store::record::{Micros, Notices};
use crate::store::rows::format::WAITER;
use crate::store::rows::{Change, Row, Written};
use crate::store::{ClientId, Hint, Key, Owner};

#[derive(Clone, Default)]
pub(crate) struct Table {
    /// Each read and write adds a microsecond, so no two see the same time.
    pub now: Micros,
    pub rows: BTreeMap<Key, Row>,
}

impl Table {
    pub fn read(&mut self, keys: &[Key]) -> (Vec<Option<Row>>, Micros) {
        self.now += 1;
        let rows = keys.iter().map(|key| self.rows.get(key).cloned());
        (rows.collect(), self.now)
    }

    pub fn write(&mut self, key: &Key, change: &Change) -> Written {
        self.now += 1;
        let mut row = self.rows.remove(key);
        let written = change.apply(&mut row, self.now);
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
        self.rows.retain(|_, row| row.expires() > self.now);
    }
}

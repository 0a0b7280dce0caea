//! The statements that read rows, and the sweep.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;

use super::connection::Connection;
use super::fault::{self, DEADLOCK, LOCK_TIMEOUTS};
use super::script::{NOW, incomplete, literal};
use super::write::{KeyHash, Transaction, hash, is_among};
use crate::store::rows::format::FORMAT;
use crate::store::rows::{Change, Row, Rows, Written};
use crate::store::{Key, StoreError};

/// The most rows that one step of a scan looks at.
const PAGE: usize = 1000;
/// A sweep reads this many rows at first, and then at a time. It goes on while an eighth have expired.
const SWEPT_ROWS: [usize; 2] = [32, 512];

#[async_trait]
impl Rows for Connection {
    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let hashes = Vec::from_iter(keys.iter().map(hash));
        let script = format!(
            "SELECT key_hash, format, version, last_token, entries FROM lock_records WHERE {}; \
             SELECT {NOW}",
            is_among(&hashes)
        );
        let [mut found, mut now] = self.run(&script).await?;
        let load = |(hash, format, version, last_token, entries): (KeyHash, _, _, _, Vec<u8>)| {
            let entries = String::from_utf8_lossy(&entries);
            let row = Row {
                format,
                version,
                last_token,
                entries: entries.lines().map(str::to_owned).collect(),
            };
            (hash, row)
        };
        let mut found: HashMap<_, _> = found.parsed()?.into_iter().map(load).collect();
        let rows = hashes.iter().map(|hash| found.remove(hash)).collect();
        Ok((rows, now.parsed()?.pop().ok_or_else(incomplete)?))
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        patience: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        let transaction = Transaction::new(changes);
        let Some(script) = transaction.script(patience) else {
            return Ok(vec![Written::No; changes.len()]);
        };
        let mut outcomes = match self.try_run(&script).await {
            Ok(replies) => transaction.outcomes(replies)?,
            Err(error) => match fault::code(&error) {
                Some(DEADLOCK) => HashMap::new(),
                Some(code) if LOCK_TIMEOUTS.contains(&code) => {
                    self.blocked_among(transaction.hashes()).await?
                }
                _ => return Err(self.explain(error)),
            },
        };
        let outcome = |(key, _): &(Key, _)| outcomes.remove(key).unwrap_or(Written::No);
        Ok(changes.iter().map(outcome).collect())
    }

    async fn scan(
        &self,
        prefix: &str,
        cursor: &[u8],
    ) -> Result<(Vec<Key>, Option<Vec<u8>>), StoreError> {
        let (length, prefix, cursor) = (prefix.len(), literal(prefix), literal(cursor));
        let script = format!(
            "SELECT key_hash, lock_key FROM lock_records WHERE key_hash > {cursor} \
             AND expires_at > {NOW} AND LEFT(lock_key, {length}) = {prefix} \
             ORDER BY key_hash LIMIT {PAGE}"
        );
        let [mut page] = self.run(&script).await?;
        let page: Vec<(Vec<u8>, Vec<u8>)> = page.parsed()?;
        let keys = page.iter().map(|it| String::from_utf8_lossy(&it.1).into());
        Ok((keys.collect(), page.get(PAGE - 1).map(|it| it.0.clone())))
    }

    async fn sweep(&self, is_first: bool) -> Result<bool, StoreError> {
        let count = SWEPT_ROWS[usize::from(!is_first)];
        let from = std::mem::take(&mut *self.sweep_cursor.lock());
        let is_over = format!("expires_at < {NOW} AND format = {FORMAT}");
        // It must not wait for a row that someone has locked, as requests are behind it.
        let script = format!(
            "SELECT key_hash, {is_over} FROM lock_records WHERE key_hash > {} \
             ORDER BY key_hash LIMIT {count} FOR UPDATE SKIP LOCKED",
            literal(&from)
        );
        let [mut seen] = self.run(&script).await?;
        let seen: Vec<(KeyHash, bool)> = seen.parsed()?;
        let expired = Vec::from_iter(seen.iter().filter(|it| it.1).map(|it| it.0));
        if !expired.is_empty() {
            let script = format!(
                "DELETE FROM lock_records WHERE {} AND {is_over}",
                is_among(&expired)
            );
            let [] = self.run(&script).await?;
        }
        // At the table's end, it goes on from the start.
        let Some((last, _)) = seen.get(count - 1) else {
            return Ok(!from.is_empty());
        };
        *self.sweep_cursor.lock() = last.to_vec();
        Ok(expired.len() * 8 >= count)
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.run("DO 0").await.map(|[]| ())
    }

    #[cfg(feature = "cli")]
    async fn examine(&self) -> Result<crate::store::diagnosis::Findings, StoreError> {
        super::diagnose::examine(self).await
    }
}

impl Connection {
    /// After a timeout, tells which keys were to blame. If none shows, as for a row that is being
    /// inserted, they all count.
    async fn blocked_among(
        &self,
        keys: Vec<(KeyHash, Key)>,
    ) -> Result<HashMap<Key, Written>, StoreError> {
        let select = format!(
            "SELECT key_hash FROM lock_records WHERE {}",
            is_among(keys.iter().map(|it| &it.0))
        );
        let script = format!("{select}; {select} FOR UPDATE SKIP LOCKED");
        let [mut all, mut free] = self.run(&script).await?;
        let locked: HashSet<KeyHash> =
            &HashSet::from_iter(all.parsed()?) - &HashSet::from_iter(free.parsed()?);
        let blocked = (keys.into_iter()).filter(|it| locked.is_empty() || locked.contains(&it.0));
        Ok(blocked.map(|(_, key)| (key, Written::Blocked)).collect())
    }
}

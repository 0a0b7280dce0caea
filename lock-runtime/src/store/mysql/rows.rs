//! What the driver asks of a connection.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;

use super::connection::Connection;
use super::script::{NOW, code, literal, next};
use super::write::{self, BY_HASH, ENTRIES, is_among};
use crate::store::rows::format::FORMAT;
use crate::store::rows::key_hash::{KeyHash, hash};
use crate::store::rows::{Change, Page, Row, Rows, Swept, Written};
use crate::store::{Key, StoreError};

const PAGE: usize = 1000;
const DEADLOCK: u16 = 1213;
/// InnoDB's own limit, and a statement's on MariaDB and on MySQL.
const LOCK_TIMEOUTS: [u16; 3] = [1205, 1969, 3024];

#[async_trait]
impl Rows for Connection {
    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let hashes = Vec::from_iter(keys.iter().map(hash));
        let select = format!("SELECT key_hash, format, version, last_token, {ENTRIES}");
        let rows = is_among(&hashes);
        let script = format!("{select} FROM lock_records WHERE {rows}; SELECT {NOW}");
        let (mut results, mut found) = (self.run(script).await?, HashMap::<KeyHash, _>::new());
        for (hash, format, version, last_token, text) in
            next::<(_, _, _, _, Vec<u8>)>(&mut results)?
        {
            let entries = Vec::from_iter(String::from_utf8_lossy(&text).lines().map(str::to_owned));
            let row = Row {
                format,
                version,
                last_token,
                entries,
            };
            found.insert(hash, row);
        }
        let rows = hashes.iter().map(|hash| found.remove(hash)).collect();
        Ok((rows, next(&mut results)?.pop().unwrap_or(0)))
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        patience: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        // It is drawn for each write, as two copies of one VM snapshot would count alike.
        let version = getrandom::u64().map_err(StoreError::transient)? as i64;
        let Some(script) = write::script(changes, version, patience) else {
            return Ok(vec![Written::No; changes.len()]);
        };
        match self.run(script).await {
            Ok(results) => write::outcomes(changes, version, results),
            Err(fault) if code(&fault) == DEADLOCK => Ok(vec![Written::No; changes.len()]),
            Err(fault) if LOCK_TIMEOUTS.contains(&code(&fault)) => self.find_blocked(changes).await,
            Err(fault) => Err(fault),
        }
    }

    async fn scan(&self, prefix: &str, cursor: &[u8]) -> Result<Page, StoreError> {
        let (length, prefix, cursor) = (prefix.len(), literal(prefix), literal(cursor));
        let script = format!(
            "SELECT key_hash, lock_key FROM lock_records WHERE key_hash > {cursor} AND expires_at > {NOW} \
             AND LEFT(lock_key, {length}) = {prefix} ORDER BY key_hash LIMIT {PAGE}"
        );
        let page: Vec<(Vec<u8>, Vec<u8>)> = next(&mut self.run(script).await?)?;
        let keys = page.iter().map(|it| String::from_utf8_lossy(&it.1).into());
        Ok((keys.collect(), page.get(PAGE - 1).map(|it| it.0.clone())))
    }

    /// It must not wait for a row that someone has locked, as requests are behind it.
    async fn sweep(&self, cursor: &[u8], rows: usize) -> Result<Swept, StoreError> {
        let (is_over, cursor) = (
            format!("expires_at < {NOW} AND format = {FORMAT}"),
            literal(cursor),
        );
        let script = format!(
            "SELECT key_hash, {is_over} FROM lock_records WHERE key_hash > {cursor} \
             ORDER BY key_hash LIMIT {rows} FOR UPDATE SKIP LOCKED"
        );
        let seen: Vec<(KeyHash, bool)> = next(&mut self.run(script).await?)?;
        let expired = Vec::from_iter(seen.iter().filter(|it| it.1).map(|it| it.0));
        if !expired.is_empty() {
            let condition = format!("{} AND {is_over}", is_among(&expired));
            (self.run(format!(
                "DELETE lock_records FROM {BY_HASH} WHERE {condition}"
            )))
            .await?;
        }
        Ok((expired.len(), seen.get(rows - 1).map(|it| it.0.to_vec())))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.run("DO 0".into()).await.map(drop)
    }

    #[cfg(feature = "cli")]
    async fn examine(&self) -> Result<crate::store::diagnosis::Findings, StoreError> {
        super::diagnose::examine(self).await
    }
}

impl Connection {
    /// Tells which keys were to blame for a timeout. If none shows, as for a row that is being
    /// inserted, they all count.
    async fn find_blocked(&self, changes: &[(Key, Change)]) -> Result<Vec<Written>, StoreError> {
        let hashes = Vec::from_iter(changes.iter().map(|it| hash(&it.0)));
        let select = format!(
            "SELECT key_hash FROM lock_records WHERE {}",
            is_among(&hashes)
        );
        let mut results = (self.run(format!("{select}; {select} FOR UPDATE SKIP LOCKED"))).await?;
        let (mut locked, free) = (next::<KeyHash>(&mut results)?, next(&mut results)?);
        locked.retain(|hash| !free.contains(hash));
        let outcome = |hash| match locked.is_empty() || locked.contains(hash) {
            true => Written::Blocked,
            false => Written::No,
        };
        Ok(hashes.iter().map(outcome).collect())
    }
}

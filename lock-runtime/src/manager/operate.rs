//! Looking at locks, and freeing them, from outside.

use std::sync::Arc;

use super::LockManager;
use crate::error::LockError;
use crate::model::{Holder, LockInfo, check_key};
use crate::store::{ErrorKind, Forced, Key, Op, Reply, Request, Session, StoreError};

/// How many keys a listing inspects in one request.
const LISTING_BATCH: usize = 64;

impl LockManager {
    /// Who holds `key` and who waits for it, or `None` if it is free.
    ///
    /// ```
    /// # use lock_runtime::{LockError, LockManager};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), LockError> {
    /// # let locks = LockManager::in_memory();
    /// let _guard = locks.lock("report").acquire().await?;
    /// let info = locks.inspect("report").await?.expect("it is held");
    /// assert_eq!(info.holders[0].pid(), Some(std::process::id()));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// `Unavailable`, `Refused` for an invalid key, or `ShutDown`.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be dropped at any time.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<Option<LockInfo>, LockError> {
        let reply = self.ask(key.as_ref(), Op::Inspect).await?;
        Ok(self.info(reply))
    }

    /// The locks whose keys start with `prefix`, ours and Redisson's, sorted by key.
    ///
    /// The prefix is plain text, not a pattern. This scans every key of every primary, so it is
    /// for operators and not for a request's path. Keys that an ACL forbids are left out, and so
    /// are `SET NX` locks, which can't be told from data. Of a hash that is no lock it reads one
    /// field's name. On a database it reads only the table of locks.
    ///
    /// It is no snapshot: a lock that is taken during the scan may be missing.
    ///
    /// # Errors
    ///
    /// `Unavailable` or `ShutDown`.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be dropped at any time.
    pub async fn list(&self, prefix: impl AsRef<str>) -> Result<Vec<LockInfo>, LockError> {
        let unavailable = |cause| self.0.unavailable(None, cause);
        let session = self.session(None)?;
        let prefix = self.0.full_key(prefix.as_ref());
        let mut keys = session.scan(&prefix).await.map_err(unavailable)?;
        keys.sort_unstable();
        keys.dedup();

        let mut locks = Vec::new();
        for keys in keys.chunks(LISTING_BATCH) {
            let batch = keys.iter().map(|key| self.request(key, Op::Inspect));
            for (_, reply) in session.collect(batch.collect()).await {
                // A scan also names the keys that we may not read.
                if reply
                    .as_ref()
                    .is_err_and(|fault| fault.kind() == ErrorKind::ForbiddenKey)
                {
                    continue;
                }
                let info = self.info(reply.map_err(unavailable)?);
                locks.extend(info.filter(|info| !info.holders.iter().any(Holder::is_unknown)));
            }
        }
        locks.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(locks)
    }

    /// Takes `key` from all who hold it, and returns whether anyone did. That ends a linger or
    /// `min_hold`, forgets a result, and makes a voucher lapse.
    ///
    /// The next waiter enters at once, and the old holder learns of its loss a moment later, so
    /// the two may overlap. Use it on a holder that is stuck. If the store's notice goes missing, the
    /// holder finds out at its next renewal, within a third of its lease.
    ///
    /// # Errors
    ///
    /// `Refused` if this library did not write the key, which is then left alone; otherwise as
    /// for [`inspect`](Self::inspect).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the key may or may not have been freed.
    pub async fn force_release(&self, key: impl AsRef<str>) -> Result<bool, LockError> {
        let key = key.as_ref();
        let sent = self.0.engine().clock.now();
        match self.ask(key, Op::ForceRelease).await? {
            Reply::Forced(Forced::Freed) => {
                self.0.engine().forced(&self.0.full_key(key), sent);
                Ok(true)
            }
            Reply::Forced(Forced::Foreign) => Err(LockError::refused(
                Some(key),
                "another program wrote this key, and it may be data; \
                 free it with that program, or with DEL",
            )),
            _ => Ok(false),
        }
    }

    async fn ask(&self, key: &str, op: Op) -> Result<Reply, LockError> {
        check_key(key).map_err(|reason| LockError::refused(None, reason))?;
        let request = self.request(&self.0.full_key(key), op);
        let answer = self.session(Some(key))?.collect(vec![request]).await.pop();
        answer
            .map_or_else(
                || Err(StoreError::transient("no answer")),
                |(_, reply)| reply,
            )
            .map_err(|cause| self.0.unavailable(Some(key), cause))
    }

    fn request(&self, key: &Key, op: Op) -> Request {
        Request {
            key: key.clone(),
            op,
            sent: self.0.engine().clock.now(),
            patience: None,
        }
    }

    fn session(&self, key: Option<&str>) -> Result<Arc<dyn Session>, LockError> {
        let usable = self.0.check_process();
        usable.map_err(|reason| LockError::refused(key, reason))?;
        self.0
            .engine()
            .session()
            .ok_or_else(|| LockError::ShutDown {
                key: key.map(str::to_owned),
            })
    }

    fn info(&self, reply: Reply) -> Option<LockInfo> {
        let Reply::Inspected(Some(mut info)) = reply else {
            return None;
        };
        info.key = info.key.strip_prefix(self.0.prefix())?.to_owned();
        Some(info)
    }
}

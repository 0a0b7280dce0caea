//! Following who holds a key.

use std::pin::Pin;

use futures_util::stream::{self, Stream, StreamExt};

use super::LockManager;
use crate::engine::Looks;
use crate::error::LockError;
use crate::model::{Holder, LockInfo, check_key};

type Item = Result<Option<LockInfo>, LockError>;

impl LockManager {
    /// The present state of `key`, as [`inspect`](Self::inspect) gives it, and then the latest state
    /// within 500 ms of each change of holders. A hold that is over sooner may be missed.
    ///
    /// The manager looks at the key about three times a second, however many watch it, and at
    /// once for a new watcher. A stream watches from its first poll until its drop, and ends at
    /// shutdown.
    ///
    /// ```
    /// # use futures_util::StreamExt;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_runtime::LockError> {
    /// # let locks = lock_runtime::LockManager::in_memory();
    /// let mut leader = locks.watch("scheduler");
    /// assert_eq!(leader.next().await.unwrap()?, None);
    ///
    /// let _guard = locks.lock("scheduler").note("10.0.0.7:8080").acquire().await?;
    /// let info = leader.next().await.unwrap()?.expect("it is held");
    /// assert_eq!(info.holders[0].note(), Some("10.0.0.7:8080"));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// An outage gives one `Unavailable`, and then the present state once the store is back. An
    /// invalid key gives one `Refused`, which ends the stream.
    ///
    /// # Cancel safety
    ///
    /// A `next` that is dropped loses no item.
    pub fn watch(
        &self,
        key: impl AsRef<str>,
    ) -> Pin<Box<dyn Stream<Item = Result<Option<LockInfo>, LockError>> + Send>> {
        let watcher = Watcher {
            locks: self.clone(),
            key: key.as_ref().to_owned(),
            looks: None,
            last: None,
        };
        stream::unfold(watcher, Watcher::next).fuse().boxed()
    }
}

struct Watcher {
    locks: LockManager,
    key: String,
    looks: Option<Looks>,
    last: Option<Shown>,
}

/// An item is given whenever this changes.
#[derive(PartialEq)]
enum Shown {
    Free,
    Holders(Vec<Holder>),
    Error,
}

impl Watcher {
    async fn next(mut self) -> Option<(Item, Self)> {
        let manager = self.locks.0.clone();
        if self.last.is_none() {
            if let Err(reason) = check_key(&self.key).and_then(|()| manager.check_process()) {
                self.last = Some(Shown::Error);
                return Some((Err(LockError::refused(None, reason)), self));
            }
            self.looks = manager.engine().watch(&manager.full_key(&self.key));
        }
        loop {
            let mut item = self.looks.as_mut()?.next().await?;
            let shown = Some(match &mut item {
                Ok(Some(info)) => {
                    info.key.clone_from(&self.key);
                    Shown::Holders(info.holders.clone())
                }
                Ok(None) => Shown::Free,
                Err(_) => Shown::Error,
            });
            if shown != self.last {
                self.last = shown;
                let item = item.map_err(|fault| manager.unavailable(Some(&self.key), fault));
                return Some((item, self));
            }
        }
    }
}

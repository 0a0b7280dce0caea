//! Where locks live: the one trait that Redis and memory implement.

mod identity;
pub(crate) mod memory;
mod message;
pub(crate) mod redis;

use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use identity::{Identity, Site};
pub(crate) use message::*;

/// One manager's access to the locks.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Opens a session for the calling tokio runtime. It connects on first use.
    fn session(self: Arc<Self>) -> Arc<dyn Session>;

    /// Hands over notices until dropped, reconnecting as needed. The watchdog runs it.
    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync));

    /// Starts or stops listening for a foreign holder's release of `key`.
    /// Calls for one key alternate, and come under the table's lock: they must not block.
    fn watch(&self, key: &Key, watching: bool);

    /// The primaries, if the store is on servers.
    #[cfg(feature = "cli")]
    fn nodes(&self) -> Vec<redis::node::Node> {
        Vec::new()
    }
}

/// The connections of one tokio runtime.
#[async_trait]
pub(crate) trait Session: Send + Sync {
    /// Does the connections' reading and writing, for as long as it is polled. In the task that
    /// sends the requests, that saves each of them two hops between tasks.
    async fn drive(&self) {
        std::future::pending().await
    }

    /// Runs the requests and answers each exactly once, within the request timeout.
    /// Answers come in groups as they arrive, so that a slow node delays only its own keys.
    async fn execute(&self, batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync));

    /// The keys that start with `prefix` and may be locks, in any order and perhaps repeated.
    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError>;
}

impl dyn Session {
    /// Runs the requests and collects their answers, in any order.
    pub(crate) async fn collect(&self, batch: Vec<Request>) -> Vec<Answer> {
        let answers = parking_lot::Mutex::new(Vec::new());
        self.execute(batch, &|group| answers.lock().extend(group))
            .await;
        answers.into_inner()
    }
}

//! The keys whose foreign holders we wait for. The subscribers listen for their releases.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::store::Key;

pub(crate) struct ForeignKeys {
    pub keys: Mutex<HashSet<Key>>,
    /// The keys that are added or removed. A subscriber that misses some must look at all keys.
    pub changes: broadcast::Sender<Key>,
}

impl ForeignKeys {
    pub fn new() -> Self {
        let (keys, changes) = (Mutex::default(), broadcast::Sender::new(64));
        Self { keys, changes }
    }

    pub fn set(&self, key: &Key, following: bool) {
        let mut keys = self.keys.lock();
        if following {
            keys.insert(key.clone());
        } else if keys.remove(key) && keys.is_empty() {
            keys.shrink_to_fit();
        }
        let _ = self.changes.send(key.clone());
    }
}

//! The keys whose foreign holders we wait for. The subscribers listen for their releases.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::store::Key;

#[derive(Default)]
pub(crate) struct ForeignKeys {
    pub keys: Mutex<HashSet<Key>>,
    listeners: Mutex<Vec<UnboundedSender<Key>>>,
}

impl ForeignKeys {
    pub fn set(&self, key: &Key, following: bool) {
        let mut keys = self.keys.lock();
        if following {
            keys.insert(key.clone());
        } else if keys.remove(key) && keys.is_empty() {
            keys.shrink_to_fit();
        }
        for listener in &*self.listeners.lock() {
            let _ = listener.send(key.clone());
        }
    }

    /// The keys that are added or removed from now on.
    pub fn changes(&self) -> UnboundedReceiver<Key> {
        let (listener, changes) = mpsc::unbounded_channel();
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.is_closed());
        listeners.push(listener);
        changes
    }
}

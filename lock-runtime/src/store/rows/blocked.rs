//! The keys whose rows someone else has locked, as an open transaction in a console does.
//!
//! A write that waits for such a row holds up all that is behind it on its connection. So it waits
//! only for a while, and the key then rests for as long, while other keys go on.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::Key;

pub(super) struct BlockedKeys {
    timeout: Duration,
    next_tries: Mutex<BTreeMap<Key, Instant>>,
}

impl BlockedKeys {
    pub fn new(timeout: Duration) -> Self {
        let next_tries = Mutex::default();
        Self {
            timeout,
            next_tries,
        }
    }

    /// How long a write may wait for a row. In a crowd many wait for one, each for a moment, and a
    /// write that gives up loses its turn. So it gets longer, unless it would hold up other keys of
    /// its batch, or is a renewal's first try. Once that has shown the key to be blocked, other
    /// renewals can get past it on another connection.
    pub fn patience(&self, is_pressed: bool) -> Duration {
        self.timeout / if is_pressed { 8 } else { 2 }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.next_tries.lock().contains_key(key)
    }

    /// Takes out the items whose keys must not be written now. The others get their keys' next try.
    pub fn take_resting<T>(
        &self,
        items: &mut Vec<T>,
        key: impl Fn(&T) -> &Key,
        patience: Duration,
    ) -> Vec<T> {
        let (mut next_tries, now) = (self.next_tries.lock(), Instant::now());
        // A key that no one has tried since is forgotten.
        next_tries.retain(|_, next| now < *next + self.timeout);
        let rests = |item: &mut T| match next_tries.get_mut(key(item)) {
            Some(next) if now < *next => true,
            Some(next) => {
                *next = now + patience * 2;
                false
            }
            None => false,
        };
        items.extract_if(.., rests).collect()
    }

    /// Takes in a write of `key`, with the time that it waited in vain, if it did.
    pub fn note(&self, key: &Key, waited: Option<Duration>) {
        let mut next_tries = self.next_tries.lock();
        match waited {
            Some(waited) => next_tries.insert(key.clone(), Instant::now() + waited),
            None => next_tries.remove(key),
        };
    }
}

//! What all lanes share of one primary, and its upkeep.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::connection::endpoint::{Endpoint, Target};
use super::topology::placement;
use crate::store::link::{Backoff, Watchdog, WatchdogLinks};
use crate::store::{ErrorKind, Key, Notice};

/// The longest pause between tries that no request waits for. The subscriber redials sooner, and
/// tells holders of a new server.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Primary {
    pub endpoint: Arc<Endpoint>,
    pub links: Arc<WatchdogLinks<Target>>,
    /// The key of a batch that found the placement untested or stale.
    placement_wanted_by: Mutex<Option<Key>>,
    placement_wanted: Notify,
}

impl Primary {
    pub fn new(endpoint: Arc<Endpoint>, watchdog: Watchdog) -> Arc<Self> {
        Arc::new(Self {
            links: WatchdogLinks::new(&endpoint, watchdog),
            endpoint,
            placement_wanted_by: Mutex::default(),
            placement_wanted: Notify::new(),
        })
    }

    /// Whether a batch that starts with `key` may be one script call. If no recent test has
    /// shown that, one is started in the background.
    pub fn keeps_keys_together(&self, key: &Key) -> bool {
        if self.endpoint.is_proxy() {
            return false;
        }
        let server = self.endpoint.server();
        if server.facts.wants_test() {
            *self.placement_wanted_by.lock() = Some(key.clone());
            self.placement_wanted.notify_one();
        }
        server.facts.keeps_keys_together()
    }

    /// Runs on the watchdog's thread for as long as this is a primary. On a cluster every primary's
    /// links stay open, since a held key can move to any of them with its slot.
    pub async fn tend(&self, probe_stem: &str, prefix: &str, notify: &(dyn Fn(Notice) + Sync)) {
        tokio::join!(
            self.endpoint.pace.brake.report(notify),
            self.links.tend(LONGEST_PAUSE),
            self.test_placement(probe_stem, prefix)
        );
    }

    async fn test_placement(&self, probe_stem: &str, prefix: &str) {
        let (link, mut backoff) = (&self.links.cleanup, Backoff::up_to(LONGEST_PAUSE));
        loop {
            self.placement_wanted.notified().await;
            if !self.endpoint.server().facts.wants_test() {
                continue;
            }
            backoff.wait().await;
            let mut tested = placement::test(link, probe_stem).await;
            let key = self.placement_wanted_by.lock().take();
            if let (Err(fault), Some(key)) = (&tested, key)
                && fault.kind() == ErrorKind::ForbiddenKey
            {
                tested = placement::test(link, &stem_like(&key, prefix)).await;
            }
            match tested {
                Err(fault) if fault.is_transient() => {}
                Err(_) => self.endpoint.server().facts.set_keeps_keys_together(false),
                Ok(_) => backoff.succeeded(),
            }
        }
    }
}

/// A start for probe keys that an ACL which allows `key` is likely to allow too. It ends before
/// any hash tag but the prefix's, since keys with one tag stay together on any proxy.
fn stem_like(key: &str, prefix: &str) -> String {
    let name = key.strip_prefix(prefix).unwrap_or(key);
    let untagged = name.split(['{', '}']).next().unwrap_or_default();
    format!("{prefix}{untagged}-probe-")
}

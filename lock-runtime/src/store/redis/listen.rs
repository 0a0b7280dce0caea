//! Hears notices: one subscriber for each primary, whose reconnection also shows that the
//! primary may have lost its locks.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, select_all};
use redis::cmd;
use tokio::time::sleep;

use super::connection::subscriber::{Heard, Subscriber};
use super::primary::Primary;
use super::script::wire;
use super::state::StoreState;
use crate::log;
use crate::model::LOG_TARGET;
use crate::model::timing::REDIAL;
use crate::store::link::{Backoff, jittered, keep_dialling, wait_until};
use crate::store::{Hint, Key, Notice, StoreError};

/// The longest pause before a subscriber's first redial.
const FIRST_REDIAL: Duration = Duration::from_millis(200);

type Notify<'a> = &'a (dyn Fn(Notice) + Sync);

pub(super) async fn listen(store: &StoreState, notify: Notify<'_>) {
    loop {
        let primaries = store.primaries();
        let demoted = async {
            store.demoted.notified().await;
            sleep(FIRST_REDIAL).await;
        };
        tokio::select! {
            () = listen_to_all(store, &primaries, notify) => {}
            () = store.primaries_change(&primaries) => {}
            () = demoted => {}
        }
    }
}

/// A cluster carries our own notices to every node, so we subscribe to them on only one, the home.
/// If the home fails, the next primary becomes the home.
async fn listen_to_all(store: &StoreState, primaries: &[Arc<Primary>], notify: Notify<'_>) {
    let mut backoffs: Vec<_> = (primaries.iter().map(|_| Backoff::up_to(REDIAL))).collect();
    for home in (0..primaries.len()).cycle() {
        let nodes = primaries.iter().zip(&mut backoffs).enumerate();
        let subscribers = nodes.map(|(index, (primary, backoff))| {
            Box::pin(async move {
                loop {
                    listen_to(store, primary, index == home, backoff, notify).await;
                    if index == home {
                        return;
                    }
                }
            })
        });
        select_all(subscribers.collect::<Vec<_>>()).await;
    }
}

/// Returns a little after the connection has failed, or its server was superseded.
async fn listen_to(
    store: &StoreState,
    primary: &Primary,
    is_home: bool,
    backoff: &mut Backoff,
    notify: Notify<'_>,
) {
    backoff.wait().await;
    let dial = |is_repeat| {
        // The node is silent, so another may have taken its place.
        if is_repeat {
            store.routes_in_doubt.notify_one();
        }
        Subscriber::dial(primary.endpoint.clone())
    };
    let mut next = keep_dialling(REDIAL, dial).await;
    let mut in_silence = Backoff::for_silence();
    while let Ok(subscriber) = next {
        let mut listener = Listener {
            store,
            primary,
            notify,
            subscriber,
            is_home,
            is_subscribed: false,
            followed: HashMap::new(),
        };
        next = listener.run(&mut in_silence).await;
        (store.hears_notices).fetch_and(!is_home, Ordering::Relaxed);
        if listener.is_subscribed {
            backoff.succeeded();
        }
    }
    store.routes_in_doubt.notify_one();
    sleep(jittered(FIRST_REDIAL)).await;
}

struct Listener<'a> {
    store: &'a StoreState,
    primary: &'a Primary,
    notify: Notify<'a>,
    subscriber: Subscriber,
    is_home: bool,
    /// Whether the server has answered the subscription to our own notices, if only to refuse it.
    is_subscribed: bool,
    /// By the name of Redisson's channel.
    followed: HashMap<Vec<u8>, Key>,
}

impl Listener<'_> {
    /// Listens until the connection fails, or has gone silent and another is open in its place.
    async fn run(&mut self, in_silence: &mut Backoff) -> Result<Subscriber, StoreError> {
        let own_channel = wire::notice_channel(&self.store.identity);
        self.subscriber.queue(cmd("SUBSCRIBE").arg(&own_channel));
        let mut changes = self.store.foreign_keys.changes.subscribe();
        let mut routes = self.store.routes.subscribe();
        let (endpoint, server) = (&self.primary.endpoint, self.subscriber.server.clone());
        let mut superseded = pin!(server.superseded.cancelled());
        let mut replacement = Box::pin(Fuse::terminated());
        loop {
            tokio::select! {
                heard = self.subscriber.next() => match heard? {
                    Heard::Silence => {
                        self.store.routes_in_doubt.notify_one();
                        // If the whole server is silent, the watchdog's dials are enough.
                        let is_alone = self.primary.links.cleanup.healthy().is_some();
                        if replacement.is_terminated() && (is_alone || self.store.is_cluster()) {
                            let dial = wait_until(in_silence.next_start())
                                .then(|()| Subscriber::dial(endpoint.clone()));
                            replacement.set(dial.fuse());
                        }
                    }
                    heard => {
                        if replacement.is_terminated() && self.is_subscribed {
                            in_silence.succeeded();
                        }
                        replacement.set(Fuse::terminated());
                        match self.is_subscribed {
                            true => self.forward(heard, &own_channel),
                            false => self.subscribed(heard, &own_channel)?,
                        }
                    }
                },
                dialed = &mut replacement => match dialed {
                    // A cluster has other nodes to move to. Elsewhere the old connection stays.
                    Err(_) if !self.store.is_cluster() => {}
                    dialed => return dialed,
                },
                () = &mut superseded => return Err(StoreError::transient("the server changed")),
                change = changes.recv(), if self.is_subscribed => match change {
                    Ok(key) => self.sync(key),
                    Err(_missed_some) => self.sync_all(),
                },
                _ = routes.changed(), if self.is_subscribed => self.sync_all(),
            }
        }
    }

    fn subscribed(&mut self, answer: Heard, own_channel: &str) -> Result<(), StoreError> {
        if self.is_home {
            let is_refused = matches!(answer, Heard::Error(_));
            (self.store.hears_notices).store(!is_refused, Ordering::Relaxed);
        }
        if let Heard::Error(fault) = answer {
            if fault.is_transient() {
                return Err(fault);
            }
            log::write(move || {
                let error = fault.in_full();
                tracing::info!(target: LOG_TARGET, %error, "can't subscribe to notices; waiters will poll");
            });
        }
        if !self.is_home {
            self.subscriber.queue(cmd("UNSUBSCRIBE").arg(own_channel));
        }
        self.is_subscribed = true;
        (self.notify)(Notice::Reconnected);
        self.sync_all();
        Ok(())
    }

    /// Whether a notice may grant `key`: the server is still the primary, its grace period is over,
    /// and the hold could be renewed. On a cluster, the key's primary need not be the one that
    /// passes the notice on.
    fn may_grant(&self, key: &str) -> bool {
        let keys_primary = self.store.routes.borrow().primary_for(key).clone();
        let keys_primary = self.store.primary(&keys_primary);
        !self.subscriber.server.superseded.is_cancelled()
            && self.store.is_primary(self.primary.endpoint.address())
            && keys_primary.links.can_keep_holds()
            && !keys_primary.endpoint.server().grace.is_running()
    }

    fn forward(&self, heard: Heard, own_channel: &str) {
        let notice = match heard {
            Heard::Message { channel, payload } if channel == own_channel.as_bytes() => {
                match wire::parse_notice(&payload) {
                    Some(Notice::Key(key, hint)) if !self.may_grant(&key) => {
                        Some(Notice::Key(key, hint.without_grant()))
                    }
                    notice => notice,
                }
            }
            // The holder may also have left just before the subscription began.
            Heard::Message { channel, .. } | Heard::Subscribed { channel } => {
                let retry = |key: &Key| Notice::Key(key.clone(), Hint::Retry(Duration::ZERO));
                self.followed.get(&channel).map(retry)
            }
            // Waiters poll where a channel is forbidden.
            Heard::Error(_) | Heard::Silence | Heard::Other => None,
        };
        notice.into_iter().for_each(self.notify);
    }

    fn sync_all(&mut self) {
        let mut keys: Vec<_> = self.followed.values().cloned().collect();
        keys.extend(self.store.foreign_keys.keys.lock().iter().cloned());
        keys.into_iter().for_each(|key| self.sync(key));
    }

    fn sync(&mut self, key: Key) {
        let channel = wire::redisson_channel(&key);
        let wanted = self.store.foreign_keys.keys.lock().contains(&key)
            && self.store.routes.borrow().primary_for(&channel) == self.primary.endpoint.address();
        let (plain, sharded) = match (wanted, self.followed.get(channel.as_bytes())) {
            (true, None) => {
                self.followed.insert(channel.clone().into_bytes(), key);
                ("SUBSCRIBE", "SSUBSCRIBE")
            }
            (false, Some(followed)) if *followed == key => {
                self.followed.remove(channel.as_bytes());
                if self.followed.is_empty() {
                    self.followed.shrink_to_fit();
                }
                ("UNSUBSCRIBE", "SUNSUBSCRIBE")
            }
            _ => return,
        };
        self.subscriber.queue(cmd(plain).arg(&channel));
        // On a cluster Redisson uses either kind, by its version and the server's.
        if self.store.is_cluster() {
            self.subscriber.queue(cmd(sharded).arg(&channel));
        }
    }
}

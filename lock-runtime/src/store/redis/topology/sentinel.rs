//! Asks the sentinels where the primary is, and follows it.
//!
//! An old primary goes on granting locks for seconds after a failover and still calls itself the
//! primary, so only the sentinels can say when to leave it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use redis::cmd;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::routes::Routes;
use crate::store::StoreError;
use crate::store::link::jittered;
use crate::store::redis::config::url::Address;
use crate::store::redis::connection::dial::Dialer;
use crate::store::redis::connection::fault::{self, Reason};
use crate::store::redis::connection::multiplexed::Link;
use crate::store::redis::connection::subscriber::{Heard, Subscriber};
use crate::store::redis::state::StoreState;

/// Events make the change known at once; this is for when they are lost or forbidden.
const POLL: Duration = Duration::from_millis(500);
/// How long the other sentinels get to contradict the first that answers.
const SECOND_OPINION: Duration = Duration::from_millis(200);

pub(crate) struct Sentinels {
    service: String,
    addresses: Vec<Address>,
    dialer: Arc<Dialer>,
    opinions: Mutex<Opinions>,
}

struct Opinions {
    /// The latest from each sentinel that can be reached.
    latest: Vec<Option<Opinion>>,
    /// The epoch of the one that is followed.
    epoch: u64,
}

#[derive(Clone)]
struct Opinion {
    epoch: u64,
    primary: Address,
}

impl Sentinels {
    pub fn new(service: String, addresses: Vec<Address>, dialer: Dialer) -> Self {
        let latest = vec![None; addresses.len()];
        Self {
            service,
            addresses,
            dialer: Arc::new(dialer),
            opinions: Mutex::new(Opinions { latest, epoch: 0 }),
        }
    }

    pub async fn discover(&self) -> Result<Routes, StoreError> {
        let asks = self
            .addresses
            .iter()
            .map(|address| Box::pin(async { self.ask(&Link::apart(address, &self.dialer)).await }));
        let (first, others) = select_ok(asks).await?;
        let others = join_all(others.into_iter().map(|ask| timeout(SECOND_OPINION, ask))).await;
        let newer = |a: Opinion, b: Opinion| if b.epoch > a.epoch { b } else { a };
        let newest = others.into_iter().flatten().flatten().fold(first, newer);
        self.opinions.lock().epoch = newest.epoch;
        Ok(Routes::single(newest.primary))
    }

    pub async fn follow(&self, store: &StoreState) {
        join_all((0..self.addresses.len()).map(|index| self.follow_one(index, store))).await;
    }

    async fn follow_one(&self, index: usize, store: &StoreState) {
        let link = Link::apart(&self.addresses[index], &self.dialer);
        let event = Notify::new();
        let poll = async {
            loop {
                let opinion = self.ask(&link).await.ok();
                if let Some(primary) = self.opinions.lock().update(index, opinion) {
                    store.set_routes(Routes::single(primary));
                }
                let _ = timeout(POLL, event.notified()).await;
            }
        };
        let listen = async {
            loop {
                let _ = self.hear_events(&link, &event).await;
                sleep(jittered(POLL * 2)).await;
            }
        };
        tokio::join!(poll, listen);
    }

    async fn hear_events(&self, link: &Link, event: &Notify) -> Result<(), StoreError> {
        let mut subscriber = Subscriber::dial(link.endpoint.clone()).await?;
        subscriber.queue(cmd("SUBSCRIBE").arg(&["+promoted-slave", "+switch-master"]));
        loop {
            match subscriber.next().await? {
                Heard::Silence => return Ok(()),
                Heard::Other => {}
                _ => event.notify_one(),
            }
        }
    }

    async fn ask(&self, link: &Link) -> Result<Opinion, StoreError> {
        let about = |question| cmd("SENTINEL").arg(question).arg(&self.service).take();
        let explain = |fault: StoreError| {
            let advice = match fault::reason(&fault) {
                Some(Reason::NotLoggedIn) => ", which needs ?sentinel_password=... in the URL",
                _ => "",
            };
            let service = &self.service;
            StoreError::transient(format_args!("asking a sentinel for {service:?}{advice}"))
                .caused_by(fault)
        };
        // In this order, a new epoch never comes with the old address.
        let state: HashMap<String, String> = link.query(&about("MASTER")).await.map_err(explain)?;
        let address = link.query(&about("GET-MASTER-ADDR-BY-NAME")).await;
        let (host, port): (String, u16) = address.map_err(explain)?;
        let epoch = state
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok());
        Ok(Opinion {
            epoch: epoch.unwrap_or_default(),
            primary: link.address().peer(&host, port),
        })
    }
}

impl Opinions {
    /// The primary to move to, if any. A sentinel that missed a failover must not lead us back,
    /// so the epoch falls only if most agree and none objects, as after the service was set up anew.
    fn update(&mut self, index: usize, opinion: Option<Opinion>) -> Option<Address> {
        self.latest[index] = opinion.clone();
        let Opinion { epoch, primary } = opinion?;
        let mut reachable = self.latest.iter().flatten();
        let is_agreed = reachable.clone().count() * 2 > self.latest.len()
            && reachable.all(|other| other.primary == primary);
        (epoch > self.epoch || is_agreed).then(|| {
            self.epoch = epoch;
            primary
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_sentinel_is_followed_only_by_an_unopposed_majority() {
        let node = |port| Address::Tcp("node".into(), port);
        let says = |epoch, port| {
            let primary = node(port);
            Some(Opinion { epoch, primary })
        };
        let mut opinions = Opinions {
            latest: vec![None; 3],
            epoch: 0,
        };
        assert_eq!(opinions.update(0, says(1, 2)), Some(node(2)));
        assert_eq!(opinions.update(0, None), None);
        assert_eq!(opinions.update(1, says(0, 1)), None);
        assert_eq!(opinions.update(0, says(1, 2)), None);
        assert_eq!(opinions.update(2, says(0, 1)), None);
        opinions.update(0, None);
        assert_eq!(opinions.update(2, says(0, 1)), Some(node(1)));
    }
}

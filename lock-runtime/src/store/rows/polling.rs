//! Where no notices arrive, as on MySQL or behind a pooler, a manager reads the rows in which it has an entry,
//! and works out the notices that it would have got.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::backend::MOST_KEYS;
use super::dialer::Dialer;
use super::plan;
use super::task::Task;
use crate::model::timing::HEARTBEAT;
use crate::store::link::Link;
use crate::store::record::{Entry, Micros, Record, Role};
use crate::store::{ClientId, Hint, Key, Notice, Owner};

/// The first in line polls at least this often. Each hold that is ahead of a waiter adds as much
/// again, up to the time between heartbeats. So one that is far back, and seldom asks, sees its turn.
const WAITER_INTERVAL: Duration = Duration::from_millis(20);
/// A hold that has just begun may be a short one. So the first in line polls after a quarter of the hold's age,
/// but no sooner than this, and each hold that is ahead of a waiter doubles that.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// A holder looks only for a forced release.
const HOLDER_INTERVAL: Duration = Duration::from_millis(250);
/// About as often as an idle connection is pinged.
const EASING_INTERVAL: Duration = Duration::from_secs(1);
/// With many keys, polls become rarer so that they leave the connection to requests.
const REST_PER_POLL_TIME: u32 = 4;

/// This manager's entries in each row, as its last request there found them.
#[derive(Default)]
pub(super) struct Polls {
    by_key: Mutex<BTreeMap<Key, Vec<Watched>>>,
    /// The keys that others have lately used too, and when.
    shared: Mutex<BTreeMap<Key, Instant>>,
    /// Rung for the first entry, and for each waiter.
    added: Notify,
}

#[derive(Clone, Copy, PartialEq)]
struct Watched {
    owner: Owner,
    is_waiting: bool,
    poll_at: Instant,
}

impl Polls {
    /// Takes in a record that was read at the store's time `now`.
    pub fn update(&self, key: &Key, record: &Record, now: Micros, us: ClientId) {
        if record.entries().any(|entry| entry.client != us) {
            self.shared.lock().insert(key.clone(), Instant::now());
        }
        let watched = to_watch(record, now, us);
        let is_waiting = watched.iter().any(|it| it.is_waiting);
        let mut by_key = self.by_key.lock();
        if watched.is_empty() {
            by_key.remove(key);
        } else if by_key.insert(key.clone(), watched).is_none() && by_key.len() == 1 || is_waiting {
            self.added.notify_one();
        }
    }

    /// Leaves a guess only to the tasks whose keys no one else was seen to use just now.
    pub fn rule_out_guesses(&self, tasks: &mut [Task]) {
        let mut shared = self.shared.lock();
        shared.retain(|_, seen| seen.elapsed() < WAITER_INTERVAL);
        (tasks.iter_mut()).for_each(|task| task.may_guess &= !shared.contains_key(&task.key));
    }

    /// It sleeps for good where notices arrive, as no entry is ever added then.
    pub async fn run(&self, link: &Link<Dialer>) {
        let mut next_easing = Instant::now();
        loop {
            if self.by_key.lock().is_empty() {
                self.added.notified().await;
            }
            // Holders are polled together, whenever this wakes.
            let latest = Instant::now() + WAITER_INTERVAL;
            let _ = timeout_at(self.first_waiter_due(latest), self.added.notified()).await;
            let (started, mut rest) = (Instant::now(), SHORTEST_INTERVAL);
            for page in self.due_by(started).chunks(MOST_KEYS) {
                if self.poll(link, page).await.is_none() {
                    rest = WAITER_INTERVAL;
                } else if started >= next_easing {
                    // A connection that polls is never idle, so it sends no ping that could ease the brake.
                    link.endpoint.pace.brake.allow_one();
                    next_easing = started + EASING_INTERVAL;
                }
            }
            sleep_until(started + rest.max(started.elapsed() * REST_PER_POLL_TIME)).await;
        }
    }

    fn first_waiter_due(&self, latest: Instant) -> Instant {
        let by_key = self.by_key.lock();
        let waiters = by_key.values().flatten().filter(|it| it.is_waiting);
        waiters.map(|it| it.poll_at).fold(latest, Instant::min)
    }

    fn due_by(&self, time: Instant) -> Vec<(Key, Vec<Watched>)> {
        let by_key = self.by_key.lock();
        let due =
            (by_key.iter()).filter(|(_, watched)| watched.iter().any(|it| it.poll_at <= time));
        due.map(|(key, watched)| (key.clone(), watched.clone()))
            .collect()
    }

    /// A poll that fails is like a notice that is lost.
    async fn poll(&self, link: &Link<Dialer>, page: &[(Key, Vec<Watched>)]) -> Option<()> {
        let (connection, dialer) = (link.open()?, &link.endpoint.target);
        let keys = Vec::from_iter(page.iter().map(|(key, _)| key.clone()));
        let (rows, now) = connection.call(connection.client.read(&keys)).await.ok()?;
        for ((key, polled), row) in page.iter().zip(rows) {
            // Nothing of this plan is written. It shows who is still there, and who may enter.
            let plan = plan::decide(&dialer.identity, key, &[&plan::CALL_IN], row, now, false)
                .unwrap_or_default();
            let present = to_watch(&plan.record, now, dialer.identity.client).into_iter();
            let present = BTreeMap::from_iter(present.map(|it| (it.owner, it)));
            let mut unchanged = Vec::new();
            for old in polled {
                let called_in = Hint::CalledIn(old.owner);
                let hint = match present.get(&old.owner) {
                    None if old.is_waiting => Hint::Retry(Duration::ZERO),
                    None => Hint::Check,
                    Some(new)
                        if new.is_waiting != old.is_waiting || plan.hints.contains(&called_in) =>
                    {
                        called_in
                    }
                    Some(new) => {
                        unchanged.push(*new);
                        continue;
                    }
                };
                dialer.notify(Notice::Key(key.clone(), hint));
            }
            // A request may have updated the entries since they were polled, and knows better.
            let mut by_key = self.by_key.lock();
            match by_key.get_mut(key).filter(|watched| *watched == polled) {
                Some(_) if unchanged.is_empty() => drop(by_key.remove(key)),
                Some(watched) => *watched = unchanged,
                None => {}
            }
        }
        Some(())
    }
}

fn to_watch(record: &Record, read_at: Micros, us: ClientId) -> Vec<Watched> {
    // A token is the time of its grant.
    let age = Duration::from_micros(read_at.saturating_sub(record.last_token));
    let (now, soon) = (
        Instant::now(),
        (age / 4).clamp(SHORTEST_INTERVAL, WAITER_INTERVAL),
    );
    let holders = record.holders.iter().map(|entry| (0, entry));
    let entries = holders.chain(record.waiters.iter().enumerate());
    let ours = entries.filter(|(_, entry)| entry.client == us && entry.role != Role::Keeper);
    let watch = |(position, entry): (usize, &Entry)| {
        let is_waiting = entry.role == Role::Waiter;
        let holds_ahead = (position / entry.access.capacity().max(1)) as u32;
        let pause = match is_waiting {
            true => (soon * 2u32.saturating_pow(holds_ahead))
                .min(WAITER_INTERVAL * holds_ahead.max(1))
                .min(HEARTBEAT),
            false => HOLDER_INTERVAL,
        };
        Watched {
            owner: entry.owner,
            is_waiting,
            poll_at: now + pause,
        }
    };
    ours.map(watch).collect()
}

//! Behind a pooler no one can `LISTEN`, so a manager reads the rows in which it has a stake, and
//! works out the notices that it would have got.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::PostgresStore;
use super::notices::Incoming;
use super::rows::StoredRow;
use super::table::PAGE;
use super::task::hash;
use crate::store::record::{Entry, Record, Role};
use crate::store::{ClientId, Hint, Keep, Key, Notice, Op, Owner};

/// The first in line polls this often. Each turn that is ahead of a waiter adds as much again, so
/// a longer line adds few polls, and its far end makes do with its heartbeats.
const TURN_INTERVAL: Duration = Duration::from_millis(20);
/// A holder looks only for a forced release.
const HOLDER_INTERVAL: Duration = Duration::from_millis(250);
/// With many keys, polls become rarer so that they leave the connection to requests.
const REST_PER_POLL_TIME: u32 = 4;

/// This manager's owners in each row, as its last request there found them.
#[derive(Default)]
pub(super) struct Stakes {
    by_key: Mutex<HashMap<Key, Vec<Stake>>>,
    first_added: Notify,
}

#[derive(Clone, Copy, PartialEq)]
struct Stake {
    owner: Owner,
    is_waiting: bool,
    poll_at: Instant,
}

impl Stakes {
    pub fn update(&self, key: &Key, record: &Record, us: ClientId) {
        let stakes = stakes_in(record, us);
        let mut by_key = self.by_key.lock();
        if stakes.is_empty() {
            by_key.remove(key);
        } else if by_key.insert(key.clone(), stakes).is_none() && by_key.len() == 1 {
            self.first_added.notify_one();
        }
    }

    fn due_by(&self, time: Instant) -> Vec<(Key, Vec<Stake>)> {
        let by_key = self.by_key.lock();
        let is_due = |stakes: &[Stake]| stakes.iter().any(|stake| stake.poll_at <= time);
        let due = by_key.iter().filter(|(_, stakes)| is_due(stakes));
        due.map(|(key, stakes)| (key.clone(), stakes.clone()))
            .collect()
    }

    /// Leaves the stakes alone if a request has updated them since they were `polled`.
    fn replace(&self, key: &Key, polled: &[Stake], unsettled: Vec<Stake>) {
        let mut by_key = self.by_key.lock();
        match by_key.get_mut(key).filter(|stakes| *stakes == polled) {
            Some(_) if unsettled.is_empty() => drop(by_key.remove(key)),
            Some(stakes) => *stakes = unsettled,
            None => {}
        }
    }
}

fn stakes_in(record: &Record, us: ClientId) -> Vec<Stake> {
    let now = Instant::now();
    let holders = record.holders.iter().map(|entry| (0, entry));
    let entries = holders.chain(record.waiters.iter().enumerate());
    let ours = entries.filter(|(_, entry)| entry.client == us && entry.role != Role::Keeper);
    let stake = |(position, entry): (usize, &Entry)| {
        let is_waiting = entry.role == Role::Waiter;
        let turns_ahead = position / entry.access.capacity().max(1);
        let pause = match is_waiting {
            true => TURN_INTERVAL * turns_ahead as u32,
            false => HOLDER_INTERVAL,
        };
        Stake {
            owner: entry.owner,
            is_waiting,
            poll_at: now + pause,
        }
    };
    ours.map(stake).collect()
}

impl PostgresStore {
    /// It sleeps for good on a direct connection, where no stake is ever added.
    pub(super) async fn keep_polling(&self) {
        let mut rest = Duration::ZERO;
        loop {
            if self.stakes.by_key.lock().is_empty() {
                self.stakes.first_added.notified().await;
            }
            sleep(TURN_INTERVAL.max(rest)).await;
            let started = Instant::now();
            for page in self.stakes.due_by(started).chunks(PAGE) {
                self.poll(page).await;
            }
            rest = started.elapsed() * REST_PER_POLL_TIME;
        }
    }

    /// A poll that fails is like a notice that is lost.
    async fn poll(&self, page: &[(Key, Vec<Stake>)]) -> Option<()> {
        let us = self.identity.client;
        let hashes: Vec<_> = page.iter().map(|(key, _)| hash(key)).collect();
        let mut rows = self.cleanup.current()?.read(&hashes).await.ok()??;
        for ((key, stakes), hash) in page.iter().zip(&hashes) {
            let (record, admitted) = self.as_of_now(rows.remove(hash));
            let ours = record.entries().filter(|entry| entry.client == us);
            let roles: BTreeMap<_, _> = ours.map(|entry| (entry.owner, entry.role)).collect();
            let mut unsettled = BTreeSet::new();
            for stake in stakes {
                let hint = match (stake.is_waiting, roles.get(&stake.owner)) {
                    (false, Some(_)) => None,
                    (false, None) => Some(Hint::Check),
                    (true, Some(Role::Waiter)) if !admitted.contains(&stake.owner) => None,
                    (true, Some(_)) => Some(Hint::Admitted(stake.owner)),
                    (true, None) => Some(Hint::Retry(Duration::ZERO)),
                };
                match hint {
                    Some(hint) => self.receive(Incoming::Notice(Notice::Key(key.clone(), hint))),
                    None => drop(unsettled.insert(stake.owner)),
                }
            }
            let mut next = stakes_in(&record, us);
            next.retain(|stake| unsettled.contains(&stake.owner));
            self.stakes.replace(key, stakes, next);
        }
        Some(())
    }

    /// A release by no one changes a record only as the passing of time does, and names the owners
    /// of ours that may enter.
    fn as_of_now(&self, row: Option<StoredRow>) -> (Record, Vec<Owner>) {
        let Some(StoredRow {
            content: Ok(content),
            now,
            ..
        }) = row
        else {
            return Default::default();
        };
        let mut record = content.record();
        let nothing = Op::Release {
            owner: Owner::NONE,
            keep: Keep::default(),
            successor: None,
            brief: false,
        };
        let (_, notices) = record.apply(&self.identity, &nothing, now, &|_| false);
        let ours = |(client, hint)| match hint {
            Hint::Admitted(owner) if client == self.identity.client => Some(owner),
            _ => None,
        };
        (record, notices.into_iter().filter_map(ours).collect())
    }
}

//! One process's way to the store, which loses, delays, reorders and repeats.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::server::{Path, Sink, Work};
use super::{Tally, count, ms};
use crate::model::timing::WAITER_LIFE;
use crate::store::{ErrorKind, Hint, Notice, StoreError};

pub(super) struct Network {
    tally: Tally,
    random: Mutex<Rng>,
    storm_ends: Instant,
    /// One in this many messages meets each kind of fault.
    rarity: u32,
    /// The process is cut off, as if dead or partitioned.
    blackouts: Vec<Range<Instant>>,
    /// A request may run twice with no sign of that, not even to the store's driver.
    hides_copies: bool,
}

impl Network {
    pub fn new(mut random: Rng, storm: Duration, tally: &Tally) -> Arc<Self> {
        let storm_ends = Instant::now() + storm;
        let blackout = |_| {
            let start = Instant::now() + storm.mul_f64(random.f64());
            start..storm_ends.min(start + ms(random.u64(100..3000)))
        };
        Arc::new(Self {
            tally: tally.clone(),
            blackouts: (0..2).map(blackout).collect(),
            rarity: random.u32(10..200),
            random: Mutex::new(random),
            storm_ends,
            hides_copies: true,
        })
    }

    /// A hidden copy of a resume would take a voucher that no one knows to give back.
    pub fn without_hidden_copies(self: Arc<Self>) -> Arc<Self> {
        let mut network = Arc::into_inner(self).expect("it is not in use yet");
        network.hides_copies = false;
        Arc::new(network)
    }

    fn strikes(&self) -> bool {
        Instant::now() < self.storm_ends && self.random.lock().u32(..self.rarity) == 0
    }

    fn loses(&self) -> bool {
        let now = Instant::now();
        self.blackouts.iter().any(|time| time.contains(&now)) || self.strikes()
    }

    /// Carries one message, or never ends.
    async fn travel(&self) {
        if self.loses() {
            std::future::pending::<()>().await;
        }
        let longest = if self.strikes() { 2500 } else { 2 };
        let delay = self.random.lock().u64(..longest);
        sleep(ms(delay)).await;
    }

    async fn carry(self: Arc<Self>, notice: Notice, sink: Sink) {
        let left = Instant::now();
        self.travel().await;
        // A subscriber can stall while requests go through.
        let stall = self.random.lock().u64(..20_000);
        if left < self.storm_ends && stall < 3000 {
            sleep(ms(stall)).await;
        }
        if matches!(notice, Notice::Key(_, Hint::Granted { .. })) {
            let is_stalled = left.elapsed() > WAITER_LIFE;
            count(
                &self.tally,
                ["hand-overs", "stalled hand-overs"][usize::from(is_stalled)],
            );
        }
        let _ = sink.send(notice);
    }

    async fn there_and_back<T>(self: Arc<Self>, work: Work<T>) -> T {
        self.travel().await;
        let reply = work();
        self.travel().await;
        reply
    }
}

#[async_trait]
impl Path for Network {
    async fn round_trip<T: Send + 'static>(
        self: Arc<Self>,
        work: Work<T>,
    ) -> Result<T, StoreError> {
        if self.strikes() {
            return Err(StoreError::rejected("refused").unsent());
        }
        if self.strikes() {
            // A copy that no one waits for, as on a connection that broke.
            tokio::spawn(self.clone().there_and_back(work.clone()));
            if self.random.lock().bool() || !self.hides_copies {
                return Err(StoreError::new(ErrorKind::Disconnected, "broken"));
            }
        }
        // It has a task of its own, so it may run after we have given up.
        Ok(tokio::spawn(self.there_and_back(work)).await.unwrap())
    }

    async fn carry_notice(self: Arc<Self>, notice: Notice, sink: Sink) {
        if self.strikes() {
            let _ = sink.send(Notice::Reconnected);
            tokio::spawn(self.clone().carry(notice.clone(), sink.clone()));
        }
        self.carry(notice, sink).await;
    }
}

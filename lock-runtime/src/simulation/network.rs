//! One process's way to the store, which loses, delays, reorders and repeats.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::{all_fail, ms};
use crate::engine::Config;
use crate::model::timing::WAITER_LIFE;
use crate::store::{
    Answer, Hint, Key, Lane, Next, Notice, Reply, Request, Session, Store, StoreError,
};

/// What has come through, to show that the faults met what they are meant for.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    pub hand_overs: usize,
    /// Those whose notice took longer than the waiter's entry would have lasted.
    pub stalled_hand_overs: usize,
    pub pauses: usize,
}

impl Traffic {
    pub fn add(&mut self, more: &Self) {
        self.hand_overs += more.hand_overs;
        self.stalled_hand_overs += more.stalled_hand_overs;
        self.pauses += more.pauses;
    }
}

pub(super) struct Network {
    pub traffic: Mutex<Traffic>,
    store: Arc<dyn Store>,
    random: Mutex<Rng>,
    storm_ends: Instant,
    /// One in this many messages meets each kind of fault.
    rarity: u32,
    /// The process is cut off, as if dead or partitioned.
    blackouts: Vec<Range<Instant>>,
}

impl Network {
    pub fn new(store: Arc<dyn Store>, mut random: Rng, storm: Duration) -> Arc<Self> {
        let storm_ends = Instant::now() + storm;
        let blackout = |_| {
            let start = Instant::now() + storm.mul_f64(random.f64());
            start..storm_ends.min(start + ms(random.u64(100..3000)))
        };
        Arc::new(Self {
            traffic: Mutex::default(),
            store,
            blackouts: (0..2).map(blackout).collect(),
            rarity: random.u32(10..200),
            random: Mutex::new(random),
            storm_ends,
        })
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

    async fn carry(&self, notice: Notice) -> Notice {
        let left = Instant::now();
        self.travel().await;
        // A subscriber can stall while requests go through.
        let stall = self.random.lock().u64(..20_000);
        if left < self.storm_ends && stall < 3000 {
            sleep(ms(stall)).await;
        }
        if matches!(notice, Notice::Key(_, Hint::Granted { .. })) {
            let mut traffic = self.traffic.lock();
            traffic.hand_overs += 1;
            traffic.stalled_hand_overs += usize::from(left.elapsed() > WAITER_LIFE);
        }
        notice
    }

    async fn round_trip(self: Arc<Self>, batch: Vec<Request>) -> Vec<Answer> {
        self.travel().await;
        let answers = self
            .store
            .clone()
            .session(Lane::Caller)
            .collect(batch)
            .await;
        let is_pause = |(_, reply): &&Answer| {
            matches!(
                reply,
                Ok(Reply::Released {
                    next: Next::Pause(_),
                    ..
                })
            )
        };
        self.traffic.lock().pauses += answers.iter().filter(is_pause).count();
        self.travel().await;
        answers
    }
}

#[async_trait]
impl Store for Network {
    fn name(&self) -> &'static str {
        self.store.name()
    }

    fn session(self: Arc<Self>, _lane: Lane) -> Arc<dyn Session> {
        Arc::new(self)
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let (sender, mut sent) = mpsc::unbounded_channel();
        let send = |notice: Notice| {
            if self.strikes() {
                notify(Notice::Reconnected);
                sender.send(notice.clone()).unwrap();
            }
            sender.send(notice).unwrap();
        };
        let deliveries = async {
            let mut under_way = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some(notice) = under_way.next() => notify(notice),
                    Some(notice) = sent.recv() => under_way.push(self.carry(notice)),
                }
            }
        };
        tokio::join!(self.store.listen(&send), deliveries);
    }
}

#[async_trait]
impl Session for Arc<Network> {
    async fn execute(&self, batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let fail = |fault: StoreError| all_fail(&batch, &fault);
        if self.strikes() {
            return answer(fail(StoreError::rejected("refused").unsent()));
        }
        if self.strikes() {
            // A copy that no one waits for, as on a connection that broke.
            tokio::spawn(self.clone().round_trip(batch.clone()));
            if self.random.lock().bool() {
                return answer(fail(StoreError::transient("broken")));
            }
        }
        // It has a task of its own, so it may run after we have given up.
        let trip = tokio::spawn(self.clone().round_trip(batch.clone()));
        answer(
            match timeout(Config::default().request_timeout, trip).await {
                Ok(Ok(answers)) => answers,
                _ => fail(StoreError::transient("timed out")),
            },
        );
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        self.store.clone().session(Lane::Caller).scan(prefix).await
    }
}

//! One process's machine, and its connection to the store.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::faults::{Fault, Faults};
use super::{Tally, count};
use crate::engine::Config;
use crate::model::timing::REDIAL;
use crate::simulation::{all_fail, ms, pick};
use crate::store::{
    Answer, GracePeriod, Hint, Key, Lane, Notice, Request, Session, Store, StoreError,
};

pub(super) struct Host {
    pub tally: Tally,
    number: usize,
    store: Arc<dyn Store>,
    faults: Arc<Faults>,
    /// The usual time of a message, one way.
    latency: Duration,
    /// `None` from a server's end until the next one is dialled.
    connection: Mutex<Option<Connection>>,
    notices: UnboundedSender<Notice>,
    arrived_notices: tokio::sync::Mutex<UnboundedReceiver<Notice>>,
}

#[derive(Clone, Copy, Default)]
struct Connection {
    server: usize,
    grace: GracePeriod,
}

impl Host {
    pub fn start(
        number: usize,
        store: Arc<dyn Store>,
        faults: Arc<Faults>,
        mut random: Rng,
        tally: Tally,
    ) -> Arc<Self> {
        let (notices, arrived_notices) = mpsc::unbounded_channel();
        let host = Arc::new(Self {
            tally,
            number,
            store,
            faults,
            latency: ms(pick(&mut random, &[1, 1, 10])),
            connection: Mutex::new(Some(Connection::default())),
            notices,
            arrived_notices: arrived_notices.into(),
        });
        tokio::spawn(host.clone().redial(random));
        tokio::spawn(host.clone().carry_notices());
        host
    }

    /// Polls `work` only while the host runs.
    pub async fn unless_frozen<F: Future>(&self, work: F) -> F::Output {
        let (mut work, mut thaw) = (pin!(work), pin!(sleep(Duration::ZERO)));
        poll_fn(|cx| {
            if let Some(end) = (self.faults).lasts_until(|it| it == Fault::Frozen(self.number)) {
                thaw.as_mut().reset(end);
                std::task::ready!(thaw.as_mut().poll(cx));
            }
            work.as_mut().poll(cx)
        })
        .await
    }

    /// Waits until a message can leave or enter the host. True if it had to.
    pub async fn reach_network(&self) -> bool {
        let stalls = [Fault::CutOff(self.number), Fault::Frozen(self.number)];
        self.sit_out(|fault| stalls.contains(&fault)).await
    }

    async fn sit_out(&self, is_in_the_way: impl Fn(Fault) -> bool) -> bool {
        let end = self.faults.lasts_until(is_in_the_way);
        if let Some(end) = end {
            sleep_until(end).await;
        }
        end.is_some()
    }

    fn latency(&self) -> Duration {
        let slow = (self.faults).lasts_until(|it| it == Fault::SlowLink(self.number));
        slow.map_or(self.latency, |_| ms(250))
    }

    fn connection_to(&self, server: usize) -> Option<Connection> {
        self.connection.lock().filter(|it| it.server == server)
    }

    async fn redial(self: Arc<Self>, mut random: Rng) {
        for (server, outage) in (1..).zip(self.faults.outages()) {
            sleep_until(outage.start).await;
            *self.connection.lock() = None;
            sleep_until(outage.end + REDIAL.mul_f64(random.f64())).await;
            let grace = GracePeriod::starting_now();
            *self.connection.lock() = Some(Connection { server, grace });
            self.notices.send(Notice::Reconnected).unwrap();
        }
    }

    async fn carry_notices(self: Arc<Self>) {
        let carry = |notice| {
            if let Some(connection) = *self.connection.lock() {
                tokio::spawn(self.clone().carry_notice(notice, connection.server));
            }
        };
        self.store.listen(&carry).await;
    }

    async fn carry_notice(self: Arc<Self>, mut notice: Notice, server: usize) {
        sleep(self.latency()).await;
        self.reach_network().await;
        let Some(connection) = self.connection_to(server) else {
            return;
        };
        if let Notice::Key(_, hint @ Hint::Granted { .. }) = &mut notice {
            match connection.grace.is_running() {
                true => *hint = hint.without_grant(),
                false => count(&self.tally, "hand-overs"),
            }
        }
        self.notices.send(notice).unwrap();
    }

    /// `None` if the server ends meanwhile.
    async fn round_trip(
        self: Arc<Self>,
        batch: Vec<Request>,
        server: usize,
    ) -> Option<Vec<Answer>> {
        // It takes as long to leave the host as a write does, so it can't overtake one there.
        let arrives = Instant::now() + self.latency();
        sleep(ms(1)).await;
        self.reach_network().await;
        sleep_until(arrives).await;
        self.sit_out(|fault| fault == Fault::StoreStalls).await;
        self.connection_to(server)?;
        let answers = self
            .store
            .clone()
            .session(Lane::Caller)
            .collect(batch)
            .await;
        sleep(self.latency()).await;
        self.reach_network().await;
        self.connection_to(server).map(|_| answers)
    }
}

#[async_trait]
impl Store for Host {
    fn name(&self) -> &'static str {
        self.store.name()
    }

    fn session(self: Arc<Self>, _lane: Lane) -> Arc<dyn Session> {
        Arc::new(self)
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let mut notices = self.arrived_notices.lock().await;
        while let Some(notice) = notices.recv().await {
            notify(notice);
        }
    }
}

#[async_trait]
impl Session for Arc<Host> {
    async fn execute(&self, mut batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let Some(connection) = *self.connection.lock() else {
            return answer(all_fail(&batch, &StoreError::transient("down").unsent()));
        };
        answer(connection.grace.hold_back(&mut batch));
        // It has a task of its own, so it may run after we have given up.
        let trip = tokio::spawn(self.clone().round_trip(batch.clone(), connection.server));
        answer(
            match timeout(Config::default().request_timeout, trip).await {
                Ok(Ok(Some(answers))) => answers,
                _ => all_fail(&batch, &StoreError::transient("no answer")),
            },
        );
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        self.store.clone().session(Lane::Caller).scan(prefix).await
    }
}

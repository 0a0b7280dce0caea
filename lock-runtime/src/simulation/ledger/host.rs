//! One process's machine, and its connection to the store.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::faults::{Fault, Faults};
use crate::model::timing::REDIAL;
use crate::simulation::server::{Path, Sink, Work};
use crate::simulation::{Tally, count, ms, pick};
use crate::store::{ErrorKind, GracePeriod, Hint, Notice, StoreError};

pub(super) struct Host {
    pub tally: Tally,
    number: usize,
    faults: Arc<Faults>,
    /// The usual time of a message, one way.
    latency: Duration,
    /// `None` from a server's end until the imitation of `store/link` has dialled the next.
    grace: Mutex<Option<GracePeriod>>,
}

impl Host {
    pub fn new(number: usize, faults: Arc<Faults>, random: &mut Rng, tally: Tally) -> Arc<Self> {
        Arc::new(Self {
            tally,
            number,
            faults,
            latency: ms(pick(random, &[1, 1, 10])),
            grace: Mutex::new(Some(GracePeriod::default())),
        })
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

    /// The number of the server, if it is up and the host is connected to it.
    fn connected_to(&self) -> Option<usize> {
        let is_up = self.faults.lasts_until(Fault::replaces_server).is_none();
        (is_up && self.grace.lock().is_some()).then(|| self.server().0)
    }

    /// `None` if the server ends meanwhile.
    async fn there_and_back<T>(self: Arc<Self>, work: Work<T>, server: usize) -> Option<T> {
        // It takes as long to leave the host as a write does, so it can't overtake one there.
        let arrives = Instant::now() + self.latency();
        sleep(ms(1)).await;
        self.reach_network().await;
        sleep_until(arrives).await;
        self.sit_out(|fault| fault == Fault::StoreStalls).await;
        let reply = (self.connected_to() == Some(server)).then(|| work())?;
        sleep(self.latency()).await;
        self.reach_network().await;
        (self.connected_to() == Some(server)).then_some(reply)
    }
}

#[async_trait]
impl Path for Host {
    async fn round_trip<T: Send + 'static>(
        self: Arc<Self>,
        work: Work<T>,
    ) -> Result<T, StoreError> {
        let broken = || StoreError::new(ErrorKind::Disconnected, "down");
        let server = self.connected_to().ok_or_else(|| broken().unsent())?;
        // It has a task of its own, so it may run after we have given up.
        let reply = tokio::spawn(self.there_and_back(work, server)).await;
        reply.unwrap().ok_or_else(broken)
    }

    async fn carry_notice(self: Arc<Self>, mut notice: Notice, sink: Sink) {
        let server = self.connected_to();
        sleep(self.latency()).await;
        self.reach_network().await;
        if server.is_none() || server != self.connected_to() {
            return;
        }
        if let Notice::Key(_, hint @ Hint::Granted { .. }) = &mut notice {
            match self.grace().is_running() {
                true => *hint = hint.without_grant(),
                false => count(&self.tally, "hand-overs"),
            }
        }
        let _ = sink.send(notice);
    }

    fn server(&self) -> (usize, Option<Instant>) {
        let (ends, now) = (Vec::from_iter(self.faults.outages()), Instant::now());
        let number = ends.partition_point(|outage| outage.start <= now);
        (number, ends.get(number).map(|outage| outage.start))
    }

    async fn redial(self: Arc<Self>, sink: Sink) {
        for outage in Vec::from_iter(self.faults.outages()) {
            sleep_until(outage.start).await;
            *self.grace.lock() = None;
            sleep_until(outage.end + REDIAL.mul_f64(fastrand::f64())).await;
            *self.grace.lock() = Some(GracePeriod::starting_now());
            sink.send(Notice::Reconnected).unwrap();
        }
    }

    fn grace(&self) -> GracePeriod {
        self.grace.lock().unwrap_or_default()
    }
}

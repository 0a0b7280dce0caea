//! The keys that a call has won.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use smallvec::SmallVec;
use tokio::runtime::{self, RuntimeFlavor};

use super::blocking::block_on;
use super::key_use::KeyUse;
use super::observe::Observation;
use crate::engine::{Engine, Handle, Ticket};
use crate::error::{LockError, LossReason};
use crate::model::{Bequest, Legacy, ResultText, StartedBody};
use crate::store::Lane;

/// One for each key of a call. Most calls have one key.
pub(super) type PerKey<T> = SmallVec<[Arc<T>; 1]>;

/// Owns a call's keys. Dropping it releases them in the background.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(super) uses: PerKey<KeyUse>,
    pub view: HoldView,
    /// Until it has ended or was cut short.
    body: Option<StartedBody>,
    observation: Option<Observation>,
    pub(super) awaits_release: bool,
}

impl Hold {
    pub(super) fn new(
        uses: PerKey<KeyUse>,
        view: HoldView,
        body: StartedBody,
        observation: Observation,
        awaits_release: bool,
    ) -> Self {
        Self {
            uses,
            view,
            body: Some(body),
            observation: Some(observation),
            awaits_release,
        }
    }

    /// Releases the keys and awaits the store's answer, unless the call said not to. An error is a loss.
    pub async fn release(&mut self, mut via: Lane) -> Result<(), LockError> {
        self.finish_body();
        if !self.awaits_release && !runtime_goes_on() {
            via = Lane::Cleanup;
        }
        self.uses.drain(..).for_each(|key_use| key_use.close(via));
        // Where the store has been silent for a whole lease, there is no point in waiting for it.
        let unreachable = matches!(
            self.view.loss(),
            Some(LockError::Lost {
                reason: LossReason::NotRenewed,
                ..
            })
        );
        if self.awaits_release && !unreachable {
            self.view.released().await;
        }
        self.observe_end().map_or(Ok(()), Err)
    }

    pub fn release_blocking(&mut self) -> Result<(), LockError> {
        let engine = self.view.engine.as_ref();
        if engine.is_some_and(|engine| engine.ensure_watchdog_thread().is_ok()) {
            return block_on(self.release(Lane::Cleanup));
        }
        // Only a runtime can send the release now, and it may need this very thread to do so.
        self.finish_body();
        self.uses.clear();
        self.observe_end().map_or(Ok(()), Err)
    }

    /// Makes the release store this result for `time`.
    pub fn succeed(&self, result: ResultText, time: Duration) {
        if let [ticket] = &self.view.tickets[..] {
            let content = Bequest::Result(result);
            ticket.bequeath(Legacy { content, time });
        }
    }

    /// Notes that the body has reached its end, unless it was cut short before.
    pub fn finish_body(&mut self) {
        if let Some((body, engine)) = self.body.take().zip(self.view.own_engine()) {
            engine.body_times.finish(body, engine.clock.now());
        }
    }

    /// Comes before the release or drop of a hold whose body was cut short, and may have a write on
    /// its way. After the body's end it does nothing.
    pub fn cut_body(&mut self) {
        let Some((body, engine)) = self.body.take().zip(self.view.own_engine()) else {
            return;
        };
        let (times, now) = (&engine.body_times, engine.clock.now());
        for key_use in &self.uses {
            key_use.ticket.cut(body, key_use.is_nested(), times, now);
        }
        if self.view.loss().is_none()
            && let Some(observation) = self.observation.take()
        {
            observation.body_dropped();
        }
    }

    fn observe_end(&mut self) -> Option<LockError> {
        let observation = self.observation.take()?;
        let loss = self.view.loss();
        observation.hold_ended(loss.as_ref());
        loss
    }
}

/// A runtime with one thread may stop as soon as the call returns, and would not send its release.
fn runtime_goes_on() -> bool {
    runtime::Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.observe_end();
    }
}

/// Tells the state of a call's keys, and keeps none of them.
#[derive(Clone)]
pub(crate) struct HoldView {
    /// Sorted by key. Empty under `when(false)`.
    pub tickets: PerKey<Ticket>,
    prefix_len: usize,
    /// Not a `Handle`, which would keep the manager running. `None` only with no tickets.
    engine: Option<Arc<Engine>>,
}

impl HoldView {
    pub(super) fn new(tickets: PerKey<Ticket>, manager: &Handle) -> Self {
        Self {
            tickets,
            prefix_len: manager.prefix().len(),
            engine: Some(manager.engine().clone()),
        }
    }

    /// The view of a call that skipped its lock.
    pub fn of_nothing(manager: Option<&Handle>) -> Self {
        Self {
            tickets: PerKey::new(),
            prefix_len: 0,
            engine: manager.map(|manager| manager.engine().clone()),
        }
    }

    /// `None` in the child of a fork, where the engine's mutexes may be locked for ever.
    fn own_engine(&self) -> Option<&Engine> {
        self.engine.as_deref().filter(|engine| !engine.is_forked())
    }

    pub fn first_token(&self) -> u64 {
        self.tickets.first().map_or(0, |ticket| ticket.token())
    }

    pub fn is_held(&self) -> bool {
        let Some(now) = self.engine.as_ref().map(|engine| engine.clock.now()) else {
            return false;
        };
        !self.tickets.is_empty() && self.tickets.iter().all(|ticket| ticket.is_held(now))
    }

    /// Waits until any key is lost or given up.
    pub async fn ended(&self) {
        match &self.tickets[..] {
            [] => std::future::pending().await,
            [ticket] => ticket.ended().await,
            tickets => {
                drop(select_all(tickets.iter().map(|ticket| Box::pin(ticket.ended()))).await)
            }
        }
    }

    pub async fn shutdown_begun(&self) {
        match &self.engine {
            Some(engine) => engine.shutdown_begun().await,
            None => std::future::pending().await,
        }
    }

    pub fn loss(&self) -> Option<LockError> {
        let engine = self.engine.as_ref()?;
        self.tickets.iter().find_map(|ticket| {
            let reason = ticket.loss(|| engine.clock.now())?;
            let key = self.name(ticket).to_owned();
            Some(LockError::Lost { key, reason })
        })
    }

    /// The loss, where a release counts as one too.
    pub fn end(&self) -> Option<LockError> {
        let engine = self.engine.as_ref()?;
        let now = engine.clock.now();
        let ended = self.tickets.iter().find(|ticket| !ticket.is_held(now))?;
        Some(self.loss().unwrap_or_else(|| LockError::Lost {
            key: self.name(ended).to_owned(),
            reason: LossReason::Released,
        }))
    }

    pub(super) async fn released(&self) {
        for ticket in self.tickets.iter() {
            ticket.released().await;
        }
    }

    /// The ticket's key as the caller wrote it, without the manager's prefix.
    pub fn name<'a>(&self, ticket: &'a Ticket) -> &'a str {
        &ticket.key[self.prefix_len..]
    }
}

impl fmt::Debug for HoldView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tickets.fmt(f)
    }
}

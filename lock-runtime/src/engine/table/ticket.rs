//! One caller's wait for one key, and then its use of it, shared between that caller and the table.
//!
//! ```text
//! Queued ──offer──▶ Offered ──accept──▶ Held ──leave──▶ Releasing ──answer──▶ Done
//!    └──fail──▶ Failed ◀──withdraw──┘
//! ```
//!
//! Only the caller accepts; the table makes every other move, and wakes the caller once its own
//! lock is released. A caller may leave at any of the first three phases. A lost hold stays `Held`
//! until its caller leaves.

use std::iter::successors;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::end::HoldEnd;
use super::nesting::Nesting;
use crate::error::LossReason;
use crate::model::{
    Aftermath, BodyTimes, Holder, Legacy, Moment, ResultText, Site, StartedBody, Terms,
};
use crate::store::{Claim, Key, Owner, StoreError};

#[derive(Debug)]
pub(crate) struct Ticket {
    /// Rises with arrival.
    pub id: u64,
    pub key: Key,
    pub terms: Terms,
    pub site: Site,
    /// When the caller's wait ends.
    pub wait_until: Moment,
    /// How many offers this call has missed by not being polled.
    pub missed_offers: u8,
    /// The key that the same call asked for before this one, to give back if this one fails.
    pub earlier: Option<Arc<Ticket>>,
    /// It only tries whether the key is free, so its failure is not the call's.
    pub is_probe: bool,
    /// Set if its call is nested in others, or has several keys.
    pub nesting: Option<Arc<Nesting>>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    token: u64,
    /// The body of the call that took the key, and not of any that is nested in it.
    body: Option<StartedBody>,
    aftermath: Aftermath,
    /// What to leave on the key in place of a release.
    legacy: Option<Box<Legacy>>,
}

#[derive(Debug)]
enum Phase {
    Queued,
    Offered(Seat),
    Held(Seat),
    Failed(Failure),
    /// With the loss, if the hold had ended before the caller left.
    Releasing(Option<LossReason>),
    Done(Option<LossReason>),
}

/// The grant that a ticket is offered or holds.
#[derive(Debug, Clone)]
pub(super) struct Seat {
    pub owner: Owner,
    pub end: Arc<HoldEnd>,
}

/// Where a caller was when it left.
pub(super) enum Left {
    Queue,
    Seat(Owner),
}

/// Why a ticket won nothing.
#[derive(Debug, Clone)]
pub(crate) enum Failure {
    /// With the time at which the key is due to be free, where that is known.
    Busy(Holder, Option<Moment>),
    /// Only for a caller that would take a result.
    Finished(Holder, ResultText),
    Lapsed,
    Unavailable(StoreError),
    PermitsDiffer(u32),
    ShutDown,
    /// Its caller was not polled in time to take the lock, and may queue again.
    MissedOffer,
}

impl Ticket {
    pub fn new(id: u64, key: Key, terms: Terms, site: Site, wait_until: Moment) -> Self {
        Self {
            id,
            key,
            terms,
            site,
            wait_until,
            missed_offers: 0,
            earlier: None,
            is_probe: false,
            nesting: None,
            state: Mutex::new(State {
                phase: Phase::Queued,
                token: 0,
                body: None,
                aftermath: Aftermath::default(),
                legacy: None,
            }),
            changed: Notify::new(),
        }
    }

    pub fn wake(&self) {
        self.changed.notify_waiters();
    }

    pub fn claim(&self, owner: Owner) -> Claim {
        Claim {
            owner,
            access: self.terms.access,
            site: self.site,
            note: self.terms.note.clone(),
        }
    }

    async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            // Made before looking, so that it catches a wake that comes in between.
            let changed = pin!(self.changed.notified());
            if let Some(value) = ready(&mut self.state.lock()) {
                return value;
            }
            changed.await;
        }
    }
}

/// The caller's side.
impl Ticket {
    /// Waits for an offer and accepts it.
    pub async fn won(&self) -> Result<(), Failure> {
        self.until(State::accept).await
    }

    /// Accepts the offer, or gives the failure, if there is one yet.
    pub fn try_accept(&self) -> Option<Result<(), Failure>> {
        self.state.lock().accept()
    }

    /// Waits for an offer or a failure, and leaves an offer standing. True for an offer.
    pub async fn decided(&self) -> bool {
        self.until(|state| match state.phase {
            Phase::Queued => None,
            Phase::Offered(_) | Phase::Held(_) => Some(true),
            Phase::Failed(_) | Phase::Releasing(_) | Phase::Done(_) => Some(false),
        })
        .await
    }

    /// Notes that the body is about to start. From now on a drop lingers, and `min_hold` applies.
    pub fn mark_used(&self, body: StartedBody) {
        self.state.lock().body.get_or_insert(body);
    }

    /// Undoes `mark_used`, for a caller whose work could not be started.
    pub fn mark_unused(&self) {
        self.state.lock().body = None;
    }

    /// Notes that a body under this hold was cut short, so that the key stays taken as it asks.
    pub fn cut(&self, body: StartedBody, is_nested: bool, times: &BodyTimes, now: Moment) {
        // Don't prolong a fixed lease that has ended, or a lock that was removed.
        let loss = self.loss(|| now);
        if !matches!(loss, Some(LossReason::LeaseEnded | LossReason::Removed)) {
            let aftermath = times.cut(body, self.terms.lease, is_nested, now);
            self.state.lock().aftermath.add(aftermath);
        }
    }

    pub fn bequeath(&self, legacy: Legacy) {
        self.state.lock().legacy = Some(Box::new(legacy));
    }

    /// Why the key was not detached, once it is [`released`](Self::released).
    pub fn detach_fault(&self) -> Option<StoreError> {
        match &self.state.lock().phase {
            Phase::Failed(Failure::Unavailable(fault)) => Some(fault.clone()),
            _ => None,
        }
    }

    pub fn aftermath(&self) -> Aftermath {
        self.state.lock().aftermath
    }

    pub fn token(&self) -> u64 {
        self.state.lock().token
    }

    /// The loss, if there is one. It reads the clock, so it needs no timer. A loss is final.
    pub fn loss(&self, now: impl FnOnce() -> Moment) -> Option<LossReason> {
        match &self.state.lock().phase {
            Phase::Held(seat) => seat.end.loss(now()),
            Phase::Releasing(loss) | Phase::Done(loss) => *loss,
            Phase::Queued | Phase::Offered(_) | Phase::Failed(_) => None,
        }
    }

    pub fn is_held(&self, now: Moment) -> bool {
        matches!(&self.state.lock().phase, Phase::Held(seat) if seat.end.loss(now).is_none())
    }

    /// Waits until the hold is lost or given up.
    pub async fn ended(&self) {
        self.until(|state| match &state.phase {
            Phase::Held(seat) => seat.end.known_loss().map(drop),
            Phase::Queued
            | Phase::Offered(_)
            | Phase::Failed(_)
            | Phase::Releasing(_)
            | Phase::Done(_) => Some(()),
        })
        .await;
    }

    /// Waits until the release that the caller began has been answered or has failed.
    pub async fn released(&self) {
        self.until(|state| (!matches!(state.phase, Phase::Releasing(_))).then_some(()))
            .await;
    }

    /// Whether its call must give back the keys that it has.
    pub fn has_failed_its_call(&self) -> bool {
        !self.is_probe && matches!(self.state.lock().phase, Phase::Failed(_))
    }

    /// Whether the table still waits to hear from the caller.
    pub fn is_open(&self) -> bool {
        matches!(
            self.state.lock().phase,
            Phase::Queued | Phase::Offered(_) | Phase::Held(_)
        )
    }
}

/// The table's side.
impl Ticket {
    pub(super) fn offer(&self, token: u64, seat: Seat) {
        let mut state = self.state.lock();
        debug_assert!(matches!(state.phase, Phase::Queued));
        (state.phase, state.token) = (Phase::Offered(seat), token);
    }

    /// Takes an offer back. False if the caller has accepted it.
    pub(super) fn withdraw(&self) -> bool {
        let mut state = self.state.lock();
        let unclaimed = matches!(state.phase, Phase::Offered(_));
        if unclaimed {
            state.phase = Phase::Failed(Failure::MissedOffer);
        }
        unclaimed
    }

    pub(super) fn fail(&self, failure: Failure) {
        let mut state = self.state.lock();
        debug_assert!(matches!(state.phase, Phase::Queued));
        state.phase = Phase::Failed(failure);
    }

    /// Whether a running body asks for it, which a shutdown's grace allows.
    pub(super) fn has_grace(&self) -> bool {
        self.nesting.as_ref().is_some_and(|it| it.has_grace)
    }

    /// The keys that its call holds while it waits, unless there are none or the call has warned.
    pub(super) fn keys_to_report(&self) -> Option<Vec<Key>> {
        let earlier = successors(self.earlier.as_ref(), |ticket| ticket.earlier.as_ref());
        // The earlier keys of a probe may only have been asked for.
        let nesting = self.nesting.as_ref().filter(|_| !self.is_probe)?;
        nesting.take_keys(earlier.map(|ticket| ticket.key.clone()))
    }

    pub(super) fn take_legacy(&self) -> Option<Legacy> {
        self.state.lock().legacy.take().map(|legacy| *legacy)
    }

    /// Ends a release in place of [`close`](Self::close).
    pub(super) fn fail_to_detach(&self, fault: StoreError) {
        self.state.lock().phase = Phase::Failed(Failure::Unavailable(fault));
    }

    pub(super) fn body(&self) -> Option<StartedBody> {
        self.state.lock().body
    }

    /// Begins the release. `None` if the ticket has failed or has left already.
    pub(super) fn leave(&self, now: Moment) -> Option<Left> {
        let mut state = self.state.lock();
        let (left, loss) = match &state.phase {
            Phase::Queued => (Left::Queue, None),
            Phase::Offered(seat) => (Left::Seat(seat.owner), None),
            Phase::Held(seat) => (Left::Seat(seat.owner), seat.end.loss(now)),
            Phase::Failed(_) | Phase::Releasing(_) | Phase::Done(_) => return None,
        };
        state.phase = Phase::Releasing(loss);
        Some(left)
    }

    /// Ends the release, which may have found a loss. True if the caller didn't know of it.
    pub(super) fn close(&self, found: Option<LossReason>) -> bool {
        let mut state = self.state.lock();
        let Phase::Releasing(known) = state.phase else {
            debug_assert!(false, "only a ticket that has left is closed");
            return false;
        };
        state.phase = Phase::Done(known.or(found));
        known.is_none() && found.is_some()
    }
}

impl State {
    fn accept(&mut self) -> Option<Result<(), Failure>> {
        match &self.phase {
            Phase::Queued => return None,
            Phase::Offered(seat) => self.phase = Phase::Held(seat.clone()),
            Phase::Held(_) => {}
            Phase::Failed(failure) => return Some(Err(failure.clone())),
            // The table gave it back, because a later key of the same call was not taken in time.
            Phase::Releasing(_) | Phase::Done(_) => return Some(Err(Failure::MissedOffer)),
        }
        Some(Ok(()))
    }
}

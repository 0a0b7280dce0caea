//! Takes all the keys of a call, or none.

mod reentry;
mod together;

use std::sync::Arc;
use std::time::Duration;

use super::blocking::block_on;
use super::hold::PerKey;
use super::key_use::KeyUse;
use super::observe::Observation;
use super::{Hold, HoldView, Spec, chain};
use crate::engine::{Failure, Handle, Nesting, Ticket};
use crate::error::{LockError, LossReason};
use crate::model::timing::OFFER_DOUBLINGS;
use crate::model::{Access, Moment, ResultText, StartedBody, Terms, order_keys};
use crate::store::{Delay, Key, Lane, StoreError};

/// By then an offer stands as long as it ever will, so a call whose wait is over gives up.
const MOST_MISSED_OFFERS: u8 = OFFER_DOUBLINGS + 1;

/// A call that keeps losing its keys before it has them all, as under a very short `max_hold`,
/// starts again no more often than this.
const RESTART_SPACING: Duration = Duration::from_millis(100);

/// What a call does about a key that its call chain holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reentry {
    /// Enters that hold, if both calls are re-entrant.
    Allowed,
    /// Waits for the key like any other caller.
    Never,
    /// Is busy at once.
    Barred,
}

/// How a call waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Caller {
    Async,
    Blocking,
}

impl Caller {
    fn lane(self) -> Lane {
        match self {
            Self::Async => Lane::Caller,
            Self::Blocking => Lane::Cleanup,
        }
    }
}

/// Why a call's body won't start.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub error: LockError,
    /// It goes with `AlreadyDone`, and stays out of the error, which users log.
    pub result: Option<ResultText>,
}

impl From<LockError> for Refusal {
    fn from(error: LockError) -> Self {
        Self {
            error,
            result: None,
        }
    }
}

impl From<Refusal> for LockError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// One call on its way to its keys. Dropping it gives back all that it has or is about to get.
struct Acquisition<'a> {
    manager: &'a Handle,
    spec: &'a Spec,
    reentry: Reentry,
    /// False under `reentrant = false`, given or by default.
    is_reentrant: bool,
    caller: Caller,
    terms: Terms,
    wait_until: Moment,
    nesting: Option<Arc<Nesting>>,
    missed_offers: u8,
    restarted_at: Option<Moment>,
    had_late_try: bool,
    has_outwaited_probes: bool,
    /// The most keys to ask for at once.
    most_at_once: usize,
    uses: PerKey<KeyUse>,
    /// What the key had, if it was finished.
    result: Option<ResultText>,
}

pub(crate) fn acquire(
    spec: &mut Spec,
    reentry: Reentry,
) -> impl Future<Output = Result<Hold, Refusal>> {
    acquire_as(Caller::Async, spec, reentry)
}

pub(crate) fn acquire_blocking(spec: &mut Spec, reentry: Reentry) -> Result<Hold, Refusal> {
    // An in-memory manager starts its thread only when a caller needs it.
    if let Some(manager) = &spec.manager
        && let Err(error) = manager.engine().ensure_watchdog_thread()
    {
        let cause = StoreError::transient(format!("can't start the watchdog thread: {error}"));
        let key = spec.keys.iter().min().map(String::as_str);
        return Err(LockError::unavailable(key, cause).into());
    }
    block_on(acquire_as(Caller::Blocking, spec, reentry))
}

async fn acquire_as(caller: Caller, spec: &mut Spec, reentry: Reentry) -> Result<Hold, Refusal> {
    let valid_keys = order_keys(&mut spec.keys);
    let spec = &*spec;
    let first_key = spec.keys.first().filter(|_| valid_keys.is_ok());
    let Some(manager) = &spec.manager else {
        let key = first_key.cloned();
        return Err(LockError::NoManager { key }.into());
    };

    let clock = manager.engine().clock;
    let mut observation = Observation::waiting(spec.label, &spec.keys, spec.options.is_term, clock);
    let terms = valid_keys
        .and_then(|()| spec.label.check())
        .and_then(|()| manager.check_process())
        .and_then(|()| spec.options.check_outliving(spec.keys.len()))
        .and_then(|()| manager.terms(&spec.options));
    // A blocking body may run other people's jobs on its thread, which look like nested calls.
    let is_blocking_body = caller == Caller::Blocking && reentry == Reentry::Allowed;
    let mut acquisition = Acquisition {
        manager,
        spec,
        reentry,
        is_reentrant: spec.options.reentrant.unwrap_or(!is_blocking_body),
        caller,
        terms: terms
            .map_err(|reason| LockError::refused(first_key.map(String::as_str), reason))
            .inspect_err(|error| observation.not_acquired(error))?,
        wait_until: observation.started() + spec.options.wait,
        nesting: nesting(manager, spec, observation.started()),
        missed_offers: 0,
        restarted_at: None,
        had_late_try: false,
        has_outwaited_probes: false,
        most_at_once: usize::MAX,
        uses: PerKey::with_capacity(spec.keys.len()),
        result: None,
    };

    let now = match acquisition.take_all().await {
        Ok(now) => now,
        Err(error) => {
            observation.not_acquired(&error);
            acquisition.roll_back(&error).await;
            let result = acquisition.result.take();
            return Err(Refusal { error, result });
        }
    };
    let view = acquisition.view();
    observation.acquired(&spec.keys, view.first_token(), now);
    let body = StartedBody::new(spec.label.site, &spec.options, now);
    (view.tickets.iter()).for_each(|ticket| ticket.mark_used(body));
    let awaits_release = !spec.options.leaves_early;
    Ok(Hold::new(
        acquisition.uses,
        view,
        body,
        observation,
        awaits_release,
    ))
}

/// `None` for a call that no other locked call encloses.
fn nesting(manager: &Handle, spec: &Spec, began: Moment) -> Option<Arc<Nesting>> {
    let held = Some(chain::keys()).filter(|held| !held.is_empty())?;
    // A candidate for leader would wait through the whole grace of a shutdown.
    let has_grace = !spec.options.is_term && chain::find(manager, |_| true).is_some();
    Some(Arc::new(Nesting::new(held, has_grace, began)))
}

impl Acquisition<'_> {
    /// Gives the moment at which it had them all.
    async fn take_all(&mut self) -> Result<Moment, LockError> {
        loop {
            let Some(name) = self.spec.keys.get(self.uses.len()) else {
                let now = self.now();
                if self.has_all(now)? {
                    return Ok(now);
                }
                continue;
            };
            self.check_reentry_is_not_barred()?;
            if let count @ 2.. = self.next_group() {
                // Boxed, like `re_enter`, because it would enlarge every locked function's future.
                Box::pin(self.take_together(count)).await?;
                continue;
            }
            let key = self.manager.full_key(name);
            let outcome = match self.outer_use(&key) {
                Some(outer) => {
                    check_strength(name, outer.ticket.terms.access, self.terms.access)?;
                    Box::pin(self.re_enter(outer)).await
                }
                None => self.queue(key, false).ticket.won().await,
            };
            if let Err(failure) = outcome {
                self.recover(name, failure)?;
            }
        }
    }

    /// Starts again, if there is time, where one key was lost during the wait for another.
    fn has_all(&mut self, now: Moment) -> Result<bool, LockError> {
        let is_gone = |key_use: &Arc<KeyUse>| !key_use.ticket.is_held(now);
        let Some(gone) = self.uses.iter().position(is_gone) else {
            return Ok(true);
        };
        if now >= self.wait_until && !self.earns_late_try(gone) {
            return Err(self.ended_too_soon(gone));
        }
        self.start_again();
        Ok(false)
    }

    fn ended_too_soon(&self, gone: usize) -> LockError {
        let key = &self.spec.keys[gone];
        let cause = "the lock ended before the body could start";
        match self.uses[gone].ticket.loss(|| self.now()) {
            Some(LossReason::ShutDown) => LockError::ShutDown {
                key: Some(key.clone()),
            },
            Some(own_limit @ (LossReason::MaxHold | LossReason::LeaseEnded)) => {
                let cause = StoreError::transient(format_args!("{cause}: {own_limit}"));
                LockError::unavailable(Some(key), cause)
            }
            Some(LossReason::Removed) => {
                (self.manager).unavailable(Some(key), StoreError::transient(cause))
            }
            _ => {
                let cause = StoreError::delayed(Delay::LateGrant, cause);
                self.manager.unavailable(Some(key), cause)
            }
        }
    }

    /// Gives back every key.
    fn start_again(&mut self) {
        let now = self.now();
        let allowed = self.restarted_at.map_or(now, |last| last + RESTART_SPACING);
        self.restarted_at = Some(allowed.max(now));
        if allowed > now
            && let Some(first) = self.uses.iter().find(|key_use| !key_use.is_nested())
        {
            self.manager.engine().pause(&first.ticket.key, allowed);
        }
        self.uses.clear();
    }

    /// A key that reached the caller's own limit while the next was awaited is no fault of the
    /// store's, so one more try, with no wait, finds out whether the keys are free or busy.
    fn earns_late_try(&mut self, gone: usize) -> bool {
        let loss = self.uses[gone].ticket.loss(|| self.now());
        matches!(loss, Some(LossReason::MaxHold | LossReason::LeaseEnded))
            && gone + 1 < self.uses.len()
            && !std::mem::replace(&mut self.had_late_try, true)
    }

    fn recover(&mut self, name: &str, failure: Failure) -> Result<(), LockError> {
        let key = name.to_owned();
        Err(match failure {
            Failure::MissedOffer
                if self.missed_offers >= MOST_MISSED_OFFERS && self.now() >= self.wait_until =>
            {
                let cause = "the call was not polled in time to take the lock; \
                             its runtime may be blocked";
                LockError::unavailable(Some(name), StoreError::transient(cause))
            }
            Failure::MissedOffer => {
                // The time that passed was not spent on the lock, so it gets a full try.
                self.wait_until = self.wait_until.max(self.now());
                self.missed_offers = self.missed_offers.saturating_add(1);
                self.start_again();
                return Ok(());
            }
            Failure::Busy(holder, free_at) => LockError::Busy {
                key,
                holder,
                retry_after: free_at.map(|at| at - self.now()),
            },
            Failure::Finished(holder, result) => {
                self.result = Some(result);
                LockError::AlreadyDone { key, holder }
            }
            Failure::Lapsed => LockError::Lapsed { key },
            Failure::Unavailable(cause) => self.manager.unavailable(Some(name), cause),
            Failure::ShutDown => LockError::ShutDown { key: Some(key) },
            Failure::PermitsDiffer(permits) => LockError::refused(
                Some(name),
                format!(
                    "the key is in use with permits = {permits}, and this call has {}; \
                     all callers must give the same number",
                    describe(self.terms.access),
                ),
            ),
        })
    }

    fn queue(&mut self, key: Key, is_probe: bool) -> &KeyUse {
        let id = self.manager.engine().next_ticket_id();
        let mut ticket = Ticket::new(
            id,
            key,
            self.terms.clone(),
            self.spec.label.site,
            self.wait_until,
        );
        (ticket.missed_offers, ticket.is_probe) = (self.missed_offers, is_probe);
        if is_probe {
            ticket.wait_until = self.now().min(self.wait_until);
        }
        let earlier = self.uses.iter().rfind(|key_use| !key_use.is_nested());
        ticket.earlier = earlier.map(|key_use| key_use.ticket.clone());
        if ticket.earlier.is_some() && !is_probe && self.nesting.is_none() {
            // From here on the call waits with keys in hand, as a nested call does from its start.
            self.nesting = Some(Arc::new(Nesting::new(Vec::new(), false, self.now())));
        }
        ticket.nesting = self.nesting.clone();
        let queued = KeyUse::queue(self.manager, ticket, self.is_reentrant, self.caller.lane());
        self.uses.push(queued);
        &self.uses[self.uses.len() - 1]
    }

    async fn roll_back(&mut self, error: &LockError) {
        let view = self.view();
        let via = self.caller.lane();
        self.uses.drain(..).for_each(|key_use| key_use.close(via));
        if !error.is_unavailable() {
            view.released().await;
        }
        // A refusal may take no await at all, and a loop of them must not starve the holder.
        tokio::task::coop::consume_budget().await;
    }

    fn view(&self) -> HoldView {
        let tickets = self.uses.iter().map(|key_use| key_use.ticket.clone());
        HoldView::new(tickets.collect(), self.manager)
    }

    fn now(&self) -> Moment {
        self.manager.engine().clock.now()
    }
}

fn check_strength(name: &str, outer: Access, inner: Access) -> Result<(), LockError> {
    if outer == Access::Write || outer == inner {
        return Ok(());
    }
    let reason = format!(
        "this call has {}, but the call chain already holds the key with {}, and would wait for \
         itself; a shared hold can't be upgraded, so take the write lock in the outer call",
        describe(inner),
        describe(outer),
    );
    Err(LockError::refused(Some(name), reason))
}

fn describe(access: Access) -> String {
    match access {
        Access::Write => "mode = \"write\"".into(),
        Access::Read => "mode = \"read\"".into(),
        Access::Permit(permits) => format!("permits = {permits}"),
    }
}

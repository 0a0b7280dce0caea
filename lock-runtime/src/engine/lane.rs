//! Lanes carry requests to the store in batches: one for each tokio runtime that takes locks,
//! and two for the watchdog.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::{self, Handle};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::Engine;
use super::settled::settled;
use crate::clock::Clock;
use crate::store::{Answer, Op, Request, Session};
use crate::table::RESEND_AFTER;

/// Small enough that the server works on one batch while the client prepares the next.
const BATCH: usize = 64;

/// Which lane a request should take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// That of the current runtime, which saves two hops between threads.
    Caller,
    /// One that works even if the current runtime is blocked or about to end.
    Watchdog,
    /// The watchdog's other lane, where no crowd of waiters can hold a renewal up.
    Renewals,
}

#[derive(Default)]
pub(super) struct Lanes {
    watchdog: Option<Arc<Lane>>,
    renewals: Option<Arc<Lane>>,
    callers: Vec<(runtime::Id, Arc<Lane>)>,
    closed: bool,
}

struct Lane {
    requests: UnboundedSender<Vec<Request>>,
    session: Arc<dyn Session>,
}

impl Engine {
    /// A request that finds no lane, or dies with one, is sent again by the table's timers.
    pub(super) fn send(self: &Arc<Self>, mut requests: Vec<Request>, route: Route) {
        let renewals = requests.extract_if(.., |request| matches!(request.op, Op::Renew { .. }));
        self.send_on(renewals.collect(), Route::Renewals);
        self.send_on(requests, route);
    }

    fn send_on(self: &Arc<Self>, requests: Vec<Request>, route: Route) {
        if !requests.is_empty()
            && let Some(lane) = self.lane(route)
        {
            let _ = lane.requests.send(requests);
        }
    }

    /// The current runtime's session. `None` once the engine has stopped.
    pub fn session(self: &Arc<Self>) -> Option<Arc<dyn Session>> {
        if self.state.lock().is_finished() {
            return None;
        }
        self.lane(Route::Caller).map(|lane| lane.session.clone())
    }

    /// With no watchdog thread, timers run beside each runtime's lane.
    pub(super) fn ensure_watchdog(self: &Arc<Self>) {
        if self.clock == Clock::Tokio {
            self.lane(Route::Caller);
        }
    }

    fn lane(self: &Arc<Self>, route: Route) -> Option<Arc<Lane>> {
        let mut lanes = self.lanes.lock();
        let own = match route {
            Route::Caller => None,
            Route::Watchdog => lanes.watchdog.clone(),
            Route::Renewals => lanes.renewals.clone(),
        };
        if lanes.closed || own.is_some() {
            return own;
        }
        lanes.callers.retain(|(_, lane)| !lane.requests.is_closed());
        let Ok(runtime) = Handle::try_current() else {
            let any_caller = lanes.callers.first().map(|(_, lane)| lane);
            return lanes.watchdog.as_ref().or(any_caller).cloned();
        };
        if let Some((_, lane)) = lanes.callers.iter().find(|(id, _)| *id == runtime.id()) {
            return Some(lane.clone());
        }

        let (lane, work) = self.open_lane(Route::Caller);
        lanes.callers.push((runtime.id(), lane.clone()));
        drop(lanes);
        runtime.spawn(work);
        if self.clock == Clock::Tokio {
            runtime.spawn(self.clone().watch());
        }
        Some(lane)
    }

    /// Starts the watchdog's lanes on the current runtime.
    pub(super) fn open_watchdog_lanes(self: &Arc<Self>) -> [JoinHandle<()>; 2] {
        let (general, general_work) = self.open_lane(Route::Watchdog);
        let (renewals, renewal_work) = self.open_lane(Route::Watchdog);
        let mut lanes = self.lanes.lock();
        (lanes.watchdog, lanes.renewals) = (Some(general), Some(renewals));
        [tokio::spawn(general_work), tokio::spawn(renewal_work)]
    }

    /// Each lane ends, and closes its connections, once its requests are answered.
    pub(super) fn close_lanes(&self) {
        let closed = Lanes {
            closed: true,
            ..Lanes::default()
        };
        let _wakes_the_lanes = std::mem::replace(&mut *self.lanes.lock(), closed);
    }

    fn open_lane(self: &Arc<Self>, route: Route) -> (Arc<Lane>, impl Future<Output = ()> + use<>) {
        let (requests, inbox) = mpsc::unbounded_channel();
        let session = self.store.clone().session();
        let carry = carry(self.clone(), session.clone(), inbox, route);
        let connections = session.clone();
        let work = settled(async move {
            tokio::select! {
                biased;
                () = connections.drive() => {}
                () = carry => {}
            }
        });
        (Arc::new(Lane { requests, session }), work)
    }
}

async fn carry(
    engine: Arc<Engine>,
    session: Arc<dyn Session>,
    mut inbox: UnboundedReceiver<Vec<Request>>,
    route: Route,
) {
    let last_answered = AtomicUsize::new(0);
    let answer = |answers: Vec<Answer>| {
        last_answered.store(answers.len(), Ordering::Relaxed);
        engine.answered(answers, route);
    };
    let mut in_flight = FuturesUnordered::new();
    loop {
        let mut ready = tokio::select! {
            biased;
            Some(()) = in_flight.next() => continue,
            Some(requests) = inbox.recv() => requests,
            else => return,
        };
        // Under load, let the other runnable tasks add theirs. A lone request goes at once.
        if !in_flight.is_empty() || last_answered.load(Ordering::Relaxed) > 1 {
            tokio::task::yield_now().await;
        }
        while let Ok(more) = inbox.try_recv() {
            ready.extend(more);
        }

        // After a stall of this runtime, the watchdog has sent these again or given them up.
        let now = engine.clock.now();
        ready.retain_mut(|request| {
            let is_stale = route == Route::Caller && now >= request.sent + RESEND_AFTER;
            if is_stale && let Op::Release { successor, .. } = &mut request.op {
                *successor = None;
            }
            !(is_stale && matches!(request.op, Op::Acquire { .. }))
        });
        let mut ready = ready.into_iter();
        while ready.len() > 0 {
            in_flight.push(session.execute(ready.by_ref().take(BATCH).collect(), &answer));
        }
    }
}

//! Lanes carry requests to the store in batches: one for each tokio runtime that takes locks,
//! and two for the watchdog.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll::{Pending, Ready};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinHandle;

use super::repoll::repoll_when_woken;
use super::{Clock, Engine, Lanes, OpenLane};
use crate::store::{Answer, Lane, Leaving, Op, Request, Session};

/// Small enough that the server works on one batch while the client prepares the next.
const BATCH: usize = 64;

impl Engine {
    /// A request that finds no lane, or dies with one, is sent again by the table's timers.
    pub(super) fn send(self: &Arc<Self>, mut requests: Vec<Request>, via: Lane) {
        let renewals = requests.extract_if(.., |request| matches!(request.op, Op::Renew { .. }));
        self.send_on(renewals.collect(), Lane::Renewals);
        self.send_on(requests, via);
    }

    fn send_on(self: &Arc<Self>, requests: Vec<Request>, via: Lane) {
        if !requests.is_empty()
            && let Some(lane) = self.lane(via)
        {
            let _ = lane.requests.send(requests);
        }
    }

    /// The current runtime's session. `None` once the engine has stopped.
    pub fn session(self: &Arc<Self>) -> Option<Arc<dyn Session>> {
        if self.state.lock().is_finished() {
            return None;
        }
        self.lane(Lane::Caller).map(|lane| lane.session.clone())
    }

    /// An in-memory manager runs its timers on each caller's runtime, which this starts. It starts
    /// a thread only for a caller that has no runtime.
    pub(super) fn ensure_watchdog(self: &Arc<Self>) {
        if self.clock == Clock::Tokio {
            match Handle::try_current() {
                Ok(_) => drop(self.lane(Lane::Caller)),
                // If no thread can be started, the call waits until some runtime uses the manager.
                Err(_) => drop(self.ensure_watchdog_thread()),
            }
        }
    }

    fn lane(self: &Arc<Self>, via: Lane) -> Option<Arc<OpenLane>> {
        let mut lanes = self.lanes.lock();
        let own = match via {
            Lane::Caller => None,
            Lane::Cleanup => lanes.cleanup.clone(),
            Lane::Renewals => lanes.renewals.clone(),
        };
        if lanes.closed || own.is_some() {
            return own;
        }
        lanes.callers.retain(|(_, lane)| !lane.requests.is_closed());
        let Ok(runtime) = Handle::try_current() else {
            let any_caller = lanes.callers.first().map(|(_, lane)| lane);
            return lanes.cleanup.as_ref().or(any_caller).cloned();
        };
        if let Some((_, lane)) = lanes.callers.iter().find(|(id, _)| *id == runtime.id()) {
            return Some(lane.clone());
        }

        let (lane, work) = self.open_lane(Lane::Caller);
        lanes.callers.push((runtime.id(), lane.clone()));
        drop(lanes);
        runtime.spawn(work);
        if self.clock == Clock::Tokio {
            runtime.spawn(self.clone().run_watchdog());
        }
        Some(lane)
    }

    /// Opens the watchdog's lanes, whose work is to be spawned on `runtime`.
    pub(super) fn open_watchdog_lanes(self: &Arc<Self>, runtime: &Handle) -> [JoinHandle<()>; 2] {
        let _sessions_find_the_runtime = runtime.enter();
        let (cleanup, cleanup_work) = self.open_lane(Lane::Cleanup);
        let (renewals, renewal_work) = self.open_lane(Lane::Renewals);
        let mut lanes = self.lanes.lock();
        (lanes.cleanup, lanes.renewals) = (Some(cleanup), Some(renewals));
        [runtime.spawn(cleanup_work), runtime.spawn(renewal_work)]
    }

    /// Each lane ends, and closes its connections, once its requests are answered.
    pub(super) fn close_lanes(&self) {
        let closed = Lanes {
            closed: true,
            ..Lanes::default()
        };
        let _wakes_the_lanes = std::mem::replace(&mut *self.lanes.lock(), closed);
    }

    fn open_lane(self: &Arc<Self>, via: Lane) -> (Arc<OpenLane>, impl Future<Output = ()> + use<>) {
        let (requests, inbox) = mpsc::unbounded_channel();
        let session = self.store.clone().session(via);
        let carry = carry(self.clone(), session.clone(), inbox, via);
        let connections = session.clone();
        let work = repoll_when_woken(async move {
            tokio::select! {
                biased;
                () = connections.drive() => {}
                () = carry => {}
            }
        });
        (Arc::new(OpenLane { requests, session }), work)
    }
}

async fn carry(
    engine: Arc<Engine>,
    session: Arc<dyn Session>,
    mut inbox: UnboundedReceiver<Vec<Request>>,
    via: Lane,
) {
    let (unanswered, last_answered) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let answer = |answers: Vec<Answer>| {
        unanswered.fetch_sub(answers.len(), Ordering::Relaxed);
        last_answered.store(answers.len(), Ordering::Relaxed);
        engine.take_answers(answers, via);
    };
    let commit = session.keys_in_a_commit();
    // Where each batch costs a commit, callers' requests wait until they match the number in flight,
    // or fill a batch. The watchdog's never wait, as they may be repeats of those in flight.
    let enough = commit.filter(|_| via == Lane::Caller).unwrap_or(0);
    let may_go = |waiting: usize| waiting >= enough.min(unanswered.load(Ordering::Relaxed));
    let (mut in_flight, mut waiting) = (FuturesUnordered::new(), Vec::new());
    loop {
        // This needs no waker: only polling `in_flight`, just before it, can change its outcome.
        let count = waiting.len();
        let answers_came = poll_fn(|_| may_go(count).then_some(()).map_or(Pending, Ready));
        tokio::select! {
            biased;
            Some(()) = in_flight.next() => {}
            Some(requests) = inbox.recv() => waiting.extend(requests),
            () = answers_came, if count > 0 => {}
            else => return,
        }
        if waiting.is_empty() || !may_go(waiting.len()) {
            continue;
        }
        let mut ready = std::mem::take(&mut waiting);
        // Under load, let the other runnable tasks add theirs. A lone request goes at once.
        if !in_flight.is_empty() || last_answered.load(Ordering::Relaxed) > 1 {
            tokio::task::yield_now().await;
        }
        while let Ok(more) = inbox.try_recv() {
            ready.extend(more);
        }

        // These acquires have waited for so long, as on a stalled runtime, that the watchdog has
        // repeated them or given them up. Sent now, they could win a lock that no one wants.
        let now = engine.clock.now();
        let is_overdue = |it: &Request| it.patience.is_some_and(|time| now >= it.sent + time);
        ready.retain(|it| !(via == Lane::Caller && it.op.is_acquire() && is_overdue(it)));
        // Brief releases go first, so that a store can serve them together.
        let is_brief =
            |op: &Op| matches!(op, Op::Release { leaving, .. } if *leaving == Leaving::Brief);
        ready.sort_by_key(|request| !is_brief(&request.op));
        let mut ready = ready.into_iter();
        while ready.len() > 0 && may_go(ready.len()) {
            let batch = Vec::from_iter(ready.by_ref().take(commit.unwrap_or(BATCH)));
            unanswered.fetch_add(batch.len(), Ordering::Relaxed);
            in_flight.push(session.execute(batch, &answer));
        }
        waiting.extend(ready);
    }
}

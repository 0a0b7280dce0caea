//! A connection to one address that is replaced when it fails or falls silent.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, timeout, timeout_at};

use super::backoff::{Backoff, wait_until};
use super::connection::{Connection, LaneTask};
use super::endpoint::{Dial, Endpoint};
use crate::model::timing::REDIAL;
use crate::store::{Lane, StoreError};

/// The longest pause between dials that requests wait for. Renewals have a lease to keep.
const LONGEST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE_FOR_RENEWALS: Duration = Duration::from_millis(100);

pub(crate) struct Link<D: Dial> {
    pub endpoint: Arc<Endpoint<D>>,
    lane: Option<Lane>,
    task: Option<Arc<LaneTask>>,
    state: Mutex<State<D>>,
    connected: Notify,
}

struct State<D: Dial> {
    connection: Option<Arc<Connection<D>>>,
    /// The connection before that one. It lives on while requests await their replies on it.
    replaced: Weak<Connection<D>>,
    attempt: Option<Arc<Attempt>>,
    backoff: Backoff,
}

/// One dial, shared by the requests that come while it lasts.
struct Attempt {
    starts: Instant,
    outcome: OnceCell<Result<(), StoreError>>,
}

impl<D: Dial> Link<D> {
    pub fn new(
        endpoint: Arc<Endpoint<D>>,
        lane: Option<Lane>,
        task: Option<Arc<LaneTask>>,
    ) -> Self {
        let state = State {
            connection: None,
            replaced: Weak::new(),
            attempt: None,
            backoff: Backoff::up_to(match lane {
                Some(Lane::Renewals) => LONGEST_PAUSE_FOR_RENEWALS,
                _ => LONGEST_PAUSE,
            }),
        };
        Self {
            endpoint,
            lane,
            task,
            state: Mutex::new(state),
            connected: Notify::new(),
        }
    }

    pub fn open(&self) -> Option<Arc<Connection<D>>> {
        let connection = &self.state.lock().connection;
        connection.as_ref().filter(|it| it.is_open()).cloned()
    }

    pub fn healthy(&self) -> Option<Arc<Connection<D>>> {
        self.open().filter(|connection| connection.is_healthy())
    }

    /// Whether it is closed, or the dial that should replace its silent connection hangs or has failed.
    pub(super) fn is_out_of_order(&self) -> bool {
        let hangs = |it: &Arc<Attempt>| it.starts.elapsed() > LONGEST_PAUSE_FOR_RENEWALS;
        self.open().is_none() || self.state.lock().attempt.as_ref().is_some_and(hangs)
    }

    /// A healthy connection, or else a new one, or else a suspect one. It can take longer than
    /// the request timeout by the pause between dials.
    pub async fn connection(&self) -> Result<Arc<Connection<D>>, StoreError> {
        let connected = pin!(self.connected.notified());
        // If two connections in a row are silent, the server is stalled, and a third won't help.
        let has_two = self.state.lock().replaced.strong_count() > 0;
        if let Some(connection) = self.open().filter(|it| it.is_healthy() || has_two) {
            return Ok(connection);
        }
        let attempt = self.join_attempt();
        // Boxed, since few requests connect and every request's future would be this large.
        let dialled = Box::pin(attempt.outcome.get_or_init(|| self.dial(attempt.starts)));
        let outcome = match select(dialled, connected).await {
            Either::Left((outcome, _)) => outcome.clone(),
            Either::Right(_) => Ok(()),
        };
        self.open().ok_or_else(|| {
            let closed = format!("the connection to {} closed at once", self.endpoint.target);
            (outcome.err()).unwrap_or_else(|| StoreError::transient(closed).unsent())
        })
    }

    fn join_attempt(&self) -> Arc<Attempt> {
        let state = &mut *self.state.lock();
        let is_urgent = state.backoff.tries() <= 1 || self.lane == Some(Lane::Renewals);
        let hang = if is_urgent { D::HANG } else { REDIAL };
        let hang = self.endpoint.pace.tolerated_silence(hang);
        let is_over = |attempt: &mut Arc<Attempt>| {
            attempt.outcome.initialized() || Instant::now() >= attempt.starts + hang
        };
        state.attempt.take_if(is_over);
        let attempt = state.attempt.get_or_insert_with(|| {
            Arc::new(Attempt {
                starts: state.backoff.next_start(),
                outcome: OnceCell::new(),
            })
        });
        attempt.clone()
    }

    async fn dial(&self, starts: Instant) -> Result<(), StoreError> {
        wait_until(starts).await;
        let new = Connection::open(&self.endpoint, self.lane, self.task.as_deref()).await?;
        let state = &mut *self.state.lock();
        state.backoff.succeeded();
        state.attempt = None;
        // A suspect connection may have answered meanwhile. Staying on it keeps requests in order.
        if let Some(old) = state.connection.take_if(|old| !old.is_healthy()) {
            (self.endpoint.target).reconnected(self.lane, &new.server, !old.is_open());
            state.replaced = Arc::downgrade(&old);
        }
        state.connection.get_or_insert(new);
        self.connected.notify_waiters();
        Ok(())
    }

    /// Keeps a connection open with no request asking for one. While that fails, it starts a dial
    /// at least every `longest_pause`.
    pub(super) async fn keep_open(&self, longest_pause: Duration) {
        let mut backoff = Backoff::up_to(longest_pause);
        loop {
            backoff.wait().await;
            let dial = |is_repeat| {
                self.state.lock().attempt.take_if(|_| is_repeat);
                self.connection()
            };
            if let Ok(connection) = keep_dialling(longest_pause, dial).await {
                // The pings wake the watchdog then anyway.
                let next_ping = self.endpoint.pace.next_ping(Instant::now());
                let ended = connection.ended.clone().cancelled_owned();
                drop(connection);
                if timeout_at(next_ping, ended).await.is_err() && self.healthy().is_some() {
                    backoff.succeeded();
                }
            }
        }
    }
}

/// Starts a dial `every` so often, and gives the outcome of the first that ends. Each is told
/// whether an earlier one is still unanswered.
///
/// A dial to a host that has gone dark lasts a whole request timeout. A holder that only waited for
/// that could miss the grace period of a server that took over meanwhile.
pub(crate) async fn keep_dialling<F: Future>(
    every: Duration,
    mut dial: impl FnMut(bool) -> F,
) -> F::Output {
    let mut dials = FuturesUnordered::new();
    loop {
        dials.push(dial(!dials.is_empty()));
        if let Ok(Some(outcome)) = timeout(every, dials.next()).await {
            return outcome;
        }
    }
}

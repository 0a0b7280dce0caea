//! A connection to one address that is replaced when it fails or falls silent.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, select};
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

impl<D: Dial> State<D> {
    fn end_dialling(&mut self) {
        self.backoff.succeeded();
        self.attempt = None;
    }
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

    /// Has `keep_open` replace a silent connection at once, as a request can't wait.
    pub fn hurry(&self) {
        if let Some(connection) = self.open() {
            connection.pulse.kept_waiting.notify_one();
        }
    }

    /// Whether it is closed, or the dial that should replace its silent connection hangs or has failed.
    pub(super) fn is_out_of_order(&self) -> bool {
        self.open().is_none() || self.dial_hangs_or_has_failed()
    }

    pub(super) fn dial_hangs_or_has_failed(&self) -> bool {
        let state = self.state.lock();
        let hangs = |it: &Arc<Attempt>| it.starts.elapsed() > LONGEST_PAUSE_FOR_RENEWALS;
        state.backoff.tries() > 1 || state.attempt.as_ref().is_some_and(hangs)
    }

    /// A healthy connection, or else a new one, or else a suspect one. It can take longer than
    /// the request timeout by the pause between dials.
    pub async fn connection(&self) -> Result<Arc<Connection<D>>, StoreError> {
        let connected = pin!(self.connected.notified());
        let old = self.open().map(|connection| connection.pulse.clone());
        let revived = pin!(OptionFuture::from(
            old.as_ref().map(|it| it.revived.notified())
        ));
        if let Some(pulse) = &old {
            pulse.await_overdue_ping().await;
        }
        // If two connections in a row are silent, the server is stalled, and a third won't help.
        let has_two = self.state.lock().replaced.strong_count() > 0;
        let stays = has_two || self.endpoint.pace.spares_dials();
        if let Some(connection) = self.open().filter(|it| it.is_healthy() || stays) {
            return Ok(connection);
        }
        let attempt = self.join_attempt();
        // Boxed, since few requests connect and every request's future would be this large.
        let dialled = Box::pin(attempt.outcome.get_or_init(|| self.dial(attempt.starts)));
        let revived = async { revived.await.filter(|()| self.healthy().is_some()) };
        // The dial comes last, or each request that leaves it would have the next start it anew.
        let outcome = tokio::select! {
            biased;
            () = connected => Ok(()),
            // The server was only slow, and is spared the rest of the dial.
            Some(()) = revived => {
                self.state.lock().end_dialling();
                Ok(())
            }
            outcome = dialled => outcome.clone(),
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
        let (began, pace) = (Instant::now(), &self.endpoint.pace);
        let new = Connection::open(&self.endpoint, self.lane, self.task.as_deref()).await;
        match &new {
            Ok(_) => pace.brake.allow_one(),
            Err(_) if began.elapsed() >= pace.timeout => pace.brake.apply(),
            // A server that refuses a dial but keeps the old connection is full, and not down.
            Err(_) if self.open().is_some() => {}
            Err(_) => pace.brake.lift(),
        }
        let new = new?;
        let state = &mut *self.state.lock();
        state.end_dialling();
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
    ///
    /// A server that is silent may be overloaded, so its dials back off. But another may also have
    /// taken its place, which a manager that holds locks must find within the grace period.
    pub(super) async fn keep_open(&self, longest_pause: Duration) {
        let (mut backoff, mut in_silence) = (Backoff::up_to(longest_pause), Backoff::for_silence());
        let (pace, mut is_urgent) = (&self.endpoint.pace, false);
        loop {
            let (connected, open) = (pin!(self.connected.notified()), self.open());
            let is_silent = open
                .as_ref()
                .map_or(pace.brake.is_on(), |it| !it.is_healthy());
            let connection = if is_silent && !pace.holds_locks() {
                // If no request is in a hurry, even the first dial gives the server time.
                if in_silence.tries() == 0 && !is_urgent {
                    in_silence.skip_one();
                }
                let ended = open.map(|it| it.ended.clone()).unwrap_or_default();
                let pause = pin!(ended.run_until_cancelled(wait_until(in_silence.next_start())));
                select(pause, connected).await;
                if pace.holds_locks() {
                    continue;
                }
                if pace.spares_dials() {
                    // No dial is made, so the pause before the next must not grow.
                    in_silence.succeeded();
                }
                self.connection().await
            } else {
                drop(open);
                backoff.wait().await;
                let dial = |is_repeat| {
                    self.state.lock().attempt.take_if(|_| is_repeat);
                    self.connection()
                };
                keep_dialling(if is_silent { REDIAL } else { longest_pause }, dial).await
            };
            if let Ok(connection) = connection {
                // The pings wake the watchdog then anyway.
                let look_again = match connection.is_healthy() {
                    true => pace.next_ping(Instant::now()),
                    false => Instant::now() + REDIAL / 2,
                };
                let (ended, pulse) = (connection.ended.clone(), connection.pulse.clone());
                drop(connection);
                let trouble = ended.run_until_cancelled(pulse.kept_waiting.notified());
                let trouble = timeout_at(look_again, trouble).await;
                is_urgent = trouble.is_ok();
                if trouble.is_err() && self.healthy().is_some() {
                    backoff.succeeded();
                    in_silence.succeeded();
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

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tokio::time::sleep;

    use super::*;
    use crate::store::link::{Dialled, Pulse, Server};

    /// A server that lets in one connection.
    #[derive(Default)]
    struct Crowded {
        dials: AtomicU32,
        /// It turns further dials away, and doesn't leave them waiting.
        refuses: bool,
    }

    impl std::fmt::Display for Crowded {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("crowded")
        }
    }

    impl Dial for Crowded {
        type Client = ();
        type Facts = ();
        const HANG: Duration = REDIAL;

        async fn dial(
            endpoint: &Endpoint<Self>,
            _: Option<Lane>,
            _: &Arc<Pulse>,
        ) -> Result<Dialled<Self>, StoreError> {
            match endpoint.target.dials.fetch_add(1, Relaxed) {
                0 => {}
                _ if endpoint.target.refuses => return Err(StoreError::transient("full")),
                _ => pending().await,
            }
            Ok(Dialled {
                client: (),
                server: endpoint.server(),
                traffic: Box::pin(pending()),
            })
        }

        async fn ping((): &()) -> bool {
            pending().await
        }

        fn reconnected(&self, _: Option<Lane>, _: &Server<()>, _: bool) {}
    }

    async fn connected(server: Crowded) -> (Link<Crowded>, Arc<Connection<Crowded>>) {
        let link = Link::new(Endpoint::new(server, REDIAL), None, None);
        let first = link.connection().await.unwrap();
        (link, first)
    }

    #[tokio::test(start_paused = true)]
    async fn a_dial_is_given_up_once_the_silent_connection_answers() {
        let (link, first) = connected(Crowded::default()).await;
        first.pulse.suspect();
        let answers = async {
            sleep(REDIAL / 2).await;
            assert!(link.dial_hangs_or_has_failed());
            first.pulse.heard();
        };
        let request = async || timeout(REDIAL, link.connection()).await.unwrap().unwrap();
        let (one, other, ()) = tokio::join!(request(), request(), answers);
        assert!(Arc::ptr_eq(&first, &one) && Arc::ptr_eq(&first, &other));
        assert!(!link.dial_hangs_or_has_failed());
        assert_eq!(link.endpoint.target.dials.load(Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_answers_late_or_is_full_gets_no_more_work() {
        let server = Crowded {
            refuses: true,
            ..Crowded::default()
        };
        let (link, first) = connected(server).await;
        let endpoint = &link.endpoint;
        first.pulse.suspect_since(Instant::now());
        sleep(REDIAL).await;
        first.pulse.heard();

        first.pulse.suspect();
        endpoint.pace.brake.apply();
        for dials in [1, 2] {
            link.connection().await.unwrap();
            assert_eq!(endpoint.target.dials.load(Relaxed), dials);
            assert!(endpoint.pace.brake.is_on());
            sleep(REDIAL * 3).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dial_goes_on_if_the_answer_ends_the_old_connection() {
        let (link, first) = connected(Crowded::default()).await;
        first.pulse.suspect();
        let answers = async {
            sleep(REDIAL / 2).await;
            first.pulse.heard();
            first.retire();
        };
        let (request, ()) = tokio::join!(timeout(REDIAL, link.connection()), answers);
        assert!(request.is_err(), "it still waits for the dial");
    }
}

//! A backend's connections, as `store/link` keeps them.

use std::fmt;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout_at};

use super::backend::{Backend, DialRequest, Purpose, Rows};
use super::blocked::BlockedKeys;
use super::unflushed::Unflushed;
use crate::store::link::{self, Dial, Dialled, Endpoint, Pulse, Server, ServerId};
use crate::store::{ErrorKind, Hint, Identity, Key, Lane, Notice, Owner, StoreError};

pub(super) type Connection = link::Connection<Dialer>;

pub(super) struct Dialer {
    pub backend: Arc<dyn Backend>,
    pub identity: Identity,
    pub notices: UnboundedSender<Notice>,
    pub unflushed: Unflushed,
    pub blocked: BlockedKeys,
    pub had_table: AtomicBool,
}

impl Dialer {
    pub fn notify(&self, notice: Notice) {
        // It fails only while the manager is being dropped.
        let _ = self.notices.send(notice);
    }

    pub fn release_again(&self, releases: Vec<(Key, Owner)>) {
        for (key, owner) in releases {
            self.notify(Notice::Key(key, Hint::Undone(owner)));
        }
    }
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend.address())
    }
}

impl Dial for Dialer {
    type Client = Arc<dyn Rows>;
    type Facts = ();
    /// A database's login takes several round trips, and starts a process or a thread.
    const HANG: Duration = Duration::from_secs(1);

    async fn dial(
        endpoint: &Endpoint<Self>,
        lane: Option<Lane>,
        _: &Arc<Pulse>,
    ) -> Result<Dialled<Self>, StoreError> {
        let (dialer, began) = (&endpoint.target, Instant::now());
        let purpose = match lane {
            Some(Lane::Cleanup) => {
                Purpose::Listening(dialer.identity.client, dialer.notices.clone())
            }
            Some(Lane::Caller | Lane::Renewals) => Purpose::Requests,
            None => Purpose::Check,
        };
        let deadline = began + endpoint.pace.timeout;
        let dial = dialer.backend.dial(DialRequest { deadline, purpose });
        let opened = timeout_at(deadline, dial).await;
        let opened = opened.unwrap_or_else(|_| Err(endpoint.timed_out()));
        let opened = opened.map_err(|fault| match fault.kind() {
            ErrorKind::NoTable if dialer.had_table.load(Relaxed) => {
                StoreError::transient(fault).unsent()
            }
            _ => fault.unsent(),
        })?;
        dialer.had_table.store(true, Relaxed);
        // Any new connection may be the first after a crash, and its writes must not pass for a flush.
        if lane.is_some() {
            dialer.release_again(dialer.unflushed.reconnected());
        }
        let (run, history) = (opened.run, opened.history);
        let no_traffic = || match lane {
            Some(_) => pending().boxed(),
            None => ready(()).boxed(),
        };
        Ok(Dialled {
            server: endpoint.meet(ServerId { run, history }, began, |_, _| None)?,
            client: opened.rows,
            traffic: opened.traffic.unwrap_or_else(no_traffic),
        })
    }

    async fn ping(rows: &Self::Client) -> bool {
        !rows
            .ping()
            .await
            .is_err_and(|fault| fault.is_disconnection())
    }

    fn reconnected(&self, lane: Option<Lane>, _: &Server<()>, _: bool) {
        if lane != Some(Lane::Caller) {
            self.notify(Notice::Reconnected);
        }
    }
}

impl Connection {
    /// Awaits a call of its rows for the request timeout.
    pub(super) async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        (self.call_by(Instant::now() + self.endpoint.pace.timeout, None, call)).await
    }

    /// The connection is suspect after a silence of `patience`. If the call stalls until `deadline`
    /// its statement is ended, since every later one would wait behind it. The connection stays, as a
    /// server that is overloaded can least afford new ones.
    pub(super) async fn call_by<T>(
        &self,
        deadline: Instant,
        patience: Option<Duration>,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let (timeout, sent) = (self.endpoint.pace.timeout, Instant::now());
        let call = call.inspect(|outcome| {
            if !outcome.as_ref().is_err_and(StoreError::is_disconnection) {
                self.pulse.heard();
            }
        });
        let outcome = (self.await_reply(call, patience.unwrap_or(timeout), deadline, || ())).await;
        let has_stalled = deadline > sent + timeout / 2 && Instant::now() >= deadline;
        match &outcome {
            Err(fault) if fault.is_disconnection() => self.ended.cancel(),
            Err(_) if has_stalled => self.client.give_up(),
            _ => {}
        }
        match outcome {
            Ok(_) if self.server.superseded.is_cancelled() => Err(StoreError::superseded()),
            outcome => outcome,
        }
    }
}

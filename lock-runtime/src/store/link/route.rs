//! Which connection a request takes to one server.
//!
//! The watchdog's connection for clean-up is opened before any grant and kept open. So a hold can be
//! renewed and freed even if no new connection can be made after the grant. Most holds are never
//! renewed, so renewals get a connection of their own only from the second one on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::backoff::jittered;
use super::connection::{Connection, LaneTask};
use super::dialling::Link;
use super::endpoint::{Dial, Endpoint};
use crate::store::{Lane, StoreError};

/// The time between two new connections that check where the address leads, and the most that is
/// added at random. With a dial and the checks of the holds, a move is followed within 30 s.
const CHECK_ADDRESS_EVERY: Duration = Duration::from_secs(16);
const CHECK_ADDRESS_JITTER: Duration = Duration::from_secs(8);

/// What the links know of the watchdog.
#[derive(Clone, Default)]
pub(crate) struct Watchdog {
    /// That of its thread, once that has started.
    runtime: Arc<OnceLock<Handle>>,
    holds_locks: Arc<AtomicBool>,
}

impl Watchdog {
    pub fn note_holds(&self, holds_locks: bool) {
        self.holds_locks.store(holds_locks, Ordering::Relaxed);
    }

    /// Call it when a lane's session is made. The watchdog makes its own inside its runtime.
    pub fn note_session(&self, lane: Lane) {
        if lane == Lane::Renewals {
            self.runtime.get_or_init(Handle::current);
        }
    }

    /// Runs `work` on the watchdog's thread, if there is one. Work that others wait for goes
    /// there, because a caller's runtime may be blocked or end halfway through it.
    pub async fn run(
        &self,
        work: impl Future<Output = Result<(), StoreError>> + Send + 'static,
    ) -> Result<(), StoreError> {
        let Some(runtime) = self.runtime.get() else {
            return work.await;
        };
        let stopped = |_| Err(StoreError::transient("the manager has stopped").unsent());
        runtime.spawn(work).await.unwrap_or_else(stopped)
    }
}

/// The links of the watchdog's two lanes to one address.
pub(crate) struct WatchdogLinks<D: Dial> {
    pub cleanup: Link<D>,
    renewals: Link<D>,
    has_renewed: Notify,
    /// The newest connection of a caller's runtime. It works only while that runtime does.
    callers: Mutex<Weak<Connection<D>>>,
    watchdog: Watchdog,
}

impl<D: Dial> WatchdogLinks<D> {
    pub fn new(endpoint: &Arc<Endpoint<D>>, watchdog: Watchdog) -> Arc<Self> {
        (endpoint.pace.holds_locks).get_or_init(|| watchdog.holds_locks.clone());
        Arc::new(Self {
            cleanup: Link::new(endpoint.clone(), Some(Lane::Cleanup), None),
            renewals: Link::new(endpoint.clone(), Some(Lane::Renewals), None),
            has_renewed: Notify::new(),
            callers: Mutex::default(),
            watchdog,
        })
    }

    /// Whether a hold that is granted now could be renewed and freed with no new connection. A
    /// manager that has no watchdog thread doesn't use these links for that.
    pub fn can_keep_holds(&self) -> bool {
        self.cleanup.open().is_some() || self.watchdog.runtime.get().is_none()
    }

    async fn prepare_for_holds(self: &Arc<Self>) -> Result<(), StoreError> {
        if self.can_keep_holds() {
            return Ok(());
        }
        let links = self.clone();
        let open = (self.watchdog).run(async move { links.cleanup.connection().await.map(drop) });
        (open.await).map_err(|fault| fault.context("no connection for renewals"))
    }

    /// Keeps the links open, with at most `longest_pause` between their dials, and checks now and
    /// then where the address leads. It runs on the watchdog's thread.
    pub async fn tend(&self, longest_pause: Duration) {
        let check_address = async {
            let mut pause = CHECK_ADDRESS_EVERY;
            loop {
                sleep(pause + jittered(CHECK_ADDRESS_JITTER)).await;
                let endpoint = &self.cleanup.endpoint;
                let has_answered = !endpoint.pace.spares_dials() && endpoint.visit().await.is_ok();
                pause = CHECK_ADDRESS_EVERY * u32::from(has_answered);
            }
        };
        let renewals = async {
            // A single renewal is mostly the check of a short hold, after the manager has connected.
            for _ in 0..2 {
                if self.renewals.open().is_none() {
                    self.has_renewed.notified().await;
                }
            }
            self.renewals.keep_open(longest_pause).await;
        };
        tokio::join!(
            renewals,
            self.cleanup.keep_open(longest_pause),
            check_address
        );
    }
}

/// One lane's way to one address.
pub(crate) struct Route<D: Dial> {
    pub lane: Lane,
    watchdogs: Arc<WatchdogLinks<D>>,
    callers: Link<D>,
}

impl<D: Dial> Route<D> {
    pub fn new(lane: Lane, watchdogs: Arc<WatchdogLinks<D>>, task: Arc<LaneTask>) -> Self {
        let endpoint = watchdogs.cleanup.endpoint.clone();
        Self {
            lane,
            watchdogs,
            callers: Link::new(endpoint, Some(Lane::Caller), Some(task)),
        }
    }

    pub fn link(&self) -> &Link<D> {
        match self.lane {
            Lane::Caller => &self.callers,
            Lane::Cleanup => &self.watchdogs.cleanup,
            Lane::Renewals => &self.watchdogs.renewals,
        }
    }

    /// A connection for some requests, usually that of `link`. `may_grant` says whether any of
    /// them can win a lock.
    pub async fn connection(
        &self,
        link: &Link<D>,
        may_grant: bool,
        deadline: Instant,
    ) -> Result<Arc<Connection<D>>, StoreError> {
        if let Some(connection) = link.healthy()
            && (!may_grant || self.watchdogs.can_keep_holds())
        {
            return Ok(connection);
        }
        // Boxed, since few requests connect and every request's future would be this large.
        let connect = Box::pin(async {
            match may_grant {
                true => self.connection_for_grants(link).await,
                false => self.any_connection(link).await,
            }
        });
        let connection = timeout_at(deadline, connect).await;
        if let Some(callers) = self.callers.open() {
            *self.watchdogs.callers.lock() = Arc::downgrade(&callers);
        }
        connection.unwrap_or_else(|_| Err(link.endpoint.timed_out().unsent()))
    }

    /// Each of the watchdog's lanes borrows the other's connection if its own is closed, or is
    /// silent and can't be replaced. Whatever silenced one may have silenced both, so for a
    /// renewal a new connection comes first then. A renewal with no other choice tries a caller's.
    async fn any_connection(&self, link: &Link<D>) -> Result<Arc<Connection<D>>, StoreError> {
        if self.lane == Lane::Renewals {
            self.watchdogs.has_renewed.notify_one();
        }
        let borrow = || match self.lane {
            Lane::Caller => None,
            Lane::Cleanup => self.watchdogs.renewals.healthy(),
            Lane::Renewals => self.watchdogs.cleanup.healthy().or_else(|| {
                let callers = self.watchdogs.callers.lock().upgrade();
                callers.filter(|it| it.is_healthy() && link.dial_hangs_or_has_failed())
            }),
        };
        if let Some(borrowed) = borrow().filter(|_| link.is_out_of_order()) {
            return Ok(borrowed);
        }
        // `keep_open` is dialling already. If the server has only stalled, a release that is sent now
        // runs just after the acquire that it gives back.
        if self.lane == Lane::Cleanup
            && let Some(silent) = link.open()
        {
            return Ok(borrow().unwrap_or(silent));
        }
        let own = link.connection().await?;
        Ok(borrow().filter(|_| !own.is_healthy()).unwrap_or(own))
    }

    /// A connection to the server that the watchdog's connections lead to.
    async fn connection_for_grants(
        &self,
        link: &Link<D>,
    ) -> Result<Arc<Connection<D>>, StoreError> {
        // The first try may reveal that the address has moved, which closes the other connections.
        for _ in 0..2 {
            let (connection, prepared) =
                tokio::join!(link.connection(), self.watchdogs.prepare_for_holds());
            let connection = connection?;
            prepared?;
            if connection.is_open() && self.watchdogs.can_keep_holds() {
                return Ok(connection);
            }
        }
        let why = "leads to several servers, or closes connections at once";
        Err(StoreError::transient(format_args!("{} {why}", link.endpoint.target)).unsent())
    }
}

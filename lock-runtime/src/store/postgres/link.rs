//! The one connection of a lane, replaced when it fails.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FusedFuture;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_postgres::types::Type;

use super::PostgresStore;
use super::connection::{Backend, Connection};
use super::dial::{Driver, driven};
use super::notices::{self, Incoming};
use super::table::{MARK, marked};
use crate::model::timing::REDIAL;
use crate::store::grace::keep_dialling;
use crate::store::{Lane, Notice, StoreError};

/// Each dial makes the server start a process, so one that refuses us is not asked for every call.
const DIAL_SPACING: Duration = Duration::from_millis(100);
/// Keeps a NAT from forgetting the connection, and finds a silent one before a request does.
const PING_INTERVAL: Duration = Duration::from_millis(1500);

pub(super) struct Link {
    pub lane: Lane,
    /// How the last dial ended. `None` before the first, and once its connection has closed.
    dialled: watch::Sender<Option<Result<Arc<Connection>, StoreError>>>,
    wanted: Notify,
}

impl Link {
    pub fn new(lane: Lane) -> Arc<Self> {
        Arc::new(Self {
            lane,
            dialled: watch::Sender::new(None),
            wanted: Notify::new(),
        })
    }

    pub fn current(&self) -> Option<Arc<Connection>> {
        let dialled = self.dialled.borrow();
        let connection = dialled.as_ref()?.as_ref().ok()?;
        connection.is_usable().then(|| connection.clone())
    }

    /// The open connection, or else what comes of the next dial.
    pub async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        let mut dialled = self.dialled.subscribe();
        loop {
            if let Some(connection) = self.current() {
                return Ok(connection);
            }
            self.wanted.notify_one();
            let _sender_is_ours = dialled.changed().await;
            if let Some(Err(fault)) = &*dialled.borrow() {
                return Err(fault.clone());
            }
        }
    }

    /// Dials and drives connections, one after another, for as long as it is polled. The
    /// watchdog's links stay open; a caller's is dialled when a request needs it.
    pub async fn run(&self, store: &PostgresStore) {
        let (mut abandoned, mut was_cut_off) = (Vec::new(), false);
        // From the start of one dial to the next, where no request is waiting for it.
        let (mut idle_spacing, mut began) = (Duration::ZERO, Instant::now());
        loop {
            tokio::select! {
                () = self.wanted.notified() => {}
                () = sleep_until(began + idle_spacing), if self.lane != Lane::Caller => {}
            }
            began = Instant::now();
            match self.open(store, &mut abandoned).await {
                Ok((connection, driver)) => {
                    let connection = Arc::new(connection);
                    self.dialled.send_replace(Some(Ok(connection.clone())));
                    if self.lane != Lane::Caller && was_cut_off {
                        store.receive(Incoming::Notice(Notice::Reconnected));
                    }
                    serve(&connection, driver).await;
                    self.dialled.send_replace(None);
                    was_cut_off = true;
                    abandoned.push(connection.backend);
                    idle_spacing = Duration::ZERO;
                }
                Err(fault) => {
                    self.dialled.send_replace(Some(Err(fault)));
                    idle_spacing = (idle_spacing + DIAL_SPACING).min(REDIAL);
                }
            }
            sleep_until(began + DIAL_SPACING).await;
        }
    }

    async fn open(
        &self,
        store: &PostgresStore,
        abandoned: &mut Vec<Backend>,
    ) -> Result<(Connection, Driver), StoreError> {
        let (connection, mut driver) = match self.lane {
            Lane::Renewals => keep_dialling(|| store.dialer.dial()).await?,
            Lane::Caller | Lane::Cleanup => store.dialer.dial().await?,
        };
        let set_up = async {
            for backend in std::mem::take(abandoned) {
                if cancel_statement(backend, &connection).await {
                    abandoned.push(backend);
                }
            }
            if self.lane == Lane::Cleanup && !connection.is_pooled {
                let channel = notices::channel(store.identity.client);
                connection.execute(&format!("LISTEN {channel}")).await?;
            }
            Ok(())
        };
        let outcome = driven(&mut driver, set_up).await;
        outcome.map_err(StoreError::unsent)?;
        Ok((connection, driver))
    }
}

/// Returns once the connection is closed, silent, retired or to the wrong server. Dropping the
/// driver then fails the requests that are still on it.
async fn serve(connection: &Connection, driver: Driver) {
    if driver.is_terminated() {
        return;
    }
    let ping = async {
        loop {
            sleep(PING_INTERVAL).await;
            // A failure that concerns the connection retires it.
            let _ = connection.execute(&marked("SELECT")).await;
        }
    };
    let mut retired = connection.retired.subscribe();
    let mut latest_server = connection.dialer.servers.latest.subscribe();
    tokio::select! {
        biased;
        () = driver => {}
        _ = retired.wait_for(|retired| *retired) => {}
        _ = latest_server.wait_for(|latest| *latest != Some(connection.backend.server)) => {}
        () = ping => {}
    }
}

/// A server process whose commit waits for a missing standby never notices that we hung up. Left
/// alone, one would pile up for each timeout, until the server had no connection for anyone.
///
/// The process is never ended, since a middleman may own it: Pgpool-II would take the server for
/// dead. It ends by itself once a reply can't be sent. Before that it may start on the next
/// statement that we had sent, so this returns whether it must be tried again at the next dial.
async fn cancel_statement(abandoned: Backend, connection: &Connection) -> bool {
    // A pooler may have lent the process to another client, so only a lock's stalled statement goes.
    const CANCEL: &str = "\
        SELECT CASE WHEN query_start < now() - make_interval(secs => $4) \
          THEN pg_cancel_backend(pid) END \
        FROM pg_stat_activity WHERE pid = $1 AND backend_start <= $2 AND state = 'active' \
          AND starts_with(query, $3) AND pid <> pg_backend_pid()";
    if abandoned.server != connection.backend.server {
        return false;
    }
    let stalled_after = connection.dialer.timeout.as_secs_f64() / 2.0;
    let parameters = [
        (&abandoned.pid as _, Type::INT4),
        (&abandoned.seen_at as _, Type::TIMESTAMPTZ),
        (&MARK as _, Type::TEXT),
        (&stalled_after as _, Type::FLOAT8),
    ];
    let cancel = marked(CANCEL);
    let cancelled = connection.in_time(connection.client.query_typed(&cancel, &parameters));
    // The server refuses if the credentials now name another role. Locks work all the same.
    cancelled.await.is_ok_and(|rows| !rows.is_empty())
}

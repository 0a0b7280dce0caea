//! Locks in PostgreSQL: one row for each key in use, which holds that key's record.
//!
//! ```text
//! session ──tasks──▶ round ──rows──▶ connection      a lane's requests, batched
//!                      │                 ▲
//!                Record::apply      link ─ dial      one connection for each lane
//! ```
//!
//! A dial picks one of the `hosts`, by the rules of `server`, and takes a `survey` of its table.
//! `table` has the SQL for locks, `format` the stored entries, and `edit` the conditions of a
//! write. Wake-ups come by `notices`, or behind a pooler by `polling`.

mod chores;
mod connection;
#[cfg(feature = "cli")]
mod diagnose;
mod dial;
mod edit;
mod fault;
mod format;
mod hosts;
mod link;
mod notices;
mod polling;
mod pooler;
mod round;
mod rows;
mod server;
mod session;
mod survey;
mod table;
mod task;
mod tls;
mod turns;
mod url;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use self::chores::Wear;
use self::dial::Dialer;
use self::link::Link;
use self::notices::Incoming;
use self::polling::Stakes;
use self::session::PostgresSession;
use crate::store::{Identity, Lane, Notice, Session, Settings, Store, StoreError};

pub(super) struct PostgresStore {
    identity: Identity,
    dialer: Arc<Dialer>,
    /// It also listens, polls and sweeps.
    cleanup: Arc<Link>,
    renewals: Arc<Link>,
    incoming: tokio::sync::Mutex<UnboundedReceiver<Incoming>>,
    stakes: Stakes,
    wear: Wear,
}

impl PostgresStore {
    pub fn open(settings: Settings, identity: Identity) -> Result<Arc<Self>, String> {
        if settings.replica_acks > 0 {
            return Err(
                "replica_acks has no meaning on PostgreSQL, where the server decides \
                        which standbys a commit waits for; set synchronous_standby_names there"
                    .into(),
            );
        }
        let (sender, incoming) = mpsc::unbounded_channel();
        Ok(Arc::new(Self {
            dialer: Arc::new(Dialer::new(settings, sender)?),
            identity,
            cleanup: Link::new(Lane::Cleanup),
            renewals: Link::new(Lane::Renewals),
            incoming: incoming.into(),
            stakes: Stakes::default(),
            wear: Wear::default(),
        }))
    }

    /// Whether a hold that was granted now could be renewed, and released by the watchdog.
    fn can_keep_holds(&self) -> bool {
        self.renewals.current().is_some() && self.cleanup.current().is_some()
    }

    async fn open_watchdog_links(&self) -> Result<(), StoreError> {
        tokio::try_join!(self.renewals.connection(), self.cleanup.connection()).map(drop)
    }
}

#[async_trait]
impl Store for PostgresStore {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    async fn connect(&self) -> Result<(), StoreError> {
        let (connection, driver) = self.dialer.dial().await?;
        self.dialer.hang_up(connection, driver).await;
        Ok(())
    }

    /// The server can't tell whether a waiter is still there, so each waiter asks for itself.
    fn hands_over(&self) -> bool {
        false
    }

    fn session(self: Arc<Self>, lane: Lane) -> Arc<dyn Session> {
        let link = match lane {
            Lane::Caller => Link::new(lane),
            Lane::Cleanup => self.cleanup.clone(),
            Lane::Renewals => self.renewals.clone(),
        };
        Arc::new(PostgresSession::new(self, link))
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        tokio::join!(
            self.deliver_notices(notify),
            self.keep_polling(),
            self.keep_sweeping(),
            self.keep_redialling(),
        );
    }

    #[cfg(feature = "cli")]
    async fn diagnose(&self, _prefix: &str) -> Vec<super::diagnosis::Report> {
        vec![self.report().await]
    }
}

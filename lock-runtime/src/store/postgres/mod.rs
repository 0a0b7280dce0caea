//! PostgreSQL as a backend of `store/rows`.
//!
//! A `dial` picks one of the `hosts`, by the rules of `server`, and takes a `survey` of its table.
//! `table` has the SQL for locks, and `rows` fills in its parameters. Wake-ups come by `notices`,
//! except behind a `pooler`. A statement that is `abandoned` is cancelled.

mod abandoned;
mod cancel;
mod connection;
#[cfg(feature = "cli")]
mod diagnose;
mod dial;
mod fault;
mod hosts;
mod notices;
mod pooler;
mod progress;
mod rows;
mod serial;
mod server;
mod survey;
mod table;
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{FutureExt, join};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use self::dial::{Dialer, driven, finish};
use crate::log;
use crate::store::rows::{Backend, DialRequest, Opened, Purpose};
use crate::store::{Settings, StoreError};

/// While a long transaction keeps dead rows alive, each vacuum takes longer and frees nothing.
const REST_PER_VACUUM_TIME: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(5);

pub(super) struct Postgres(Dialer);

impl Postgres {
    pub fn new(settings: Settings) -> Result<Self, String> {
        Dialer::new(settings).map(Self)
    }
}

#[async_trait]
impl Backend for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn address(&self) -> &str {
        &self.0.database.address
    }

    async fn dial(&self, request: DialRequest) -> Result<Opened, StoreError> {
        let DialRequest { deadline, purpose } = request;
        let is_a_check = matches!(purpose, Purpose::Check);
        let (heard, payloads) = mpsc::unbounded_channel();
        let (connection, mut traffic) = self.0.dial(is_a_check, heard, deadline).await?;
        let (server, connection) = (connection.server, Arc::new(connection));
        let traffic = match purpose {
            Purpose::Listening(client, sink) if !connection.is_pooled => {
                let listen = format!("LISTEN {}", notices::channel(client));
                driven(&mut traffic, connection.execute(&listen)).await?;
                let deliver = notices::deliver(payloads, Arc::downgrade(&connection), sink);
                join(abandoned::guard(traffic, &connection), deliver)
                    .map(drop)
                    .boxed()
            }
            Purpose::Check => finish(traffic).boxed(),
            _ => abandoned::guard(traffic, &connection).boxed(),
        };
        Ok(Opened {
            rows: connection,
            traffic: Some(traffic),
            run: Some(format!("{server:?}")),
            history: server.history.map(|history| format!("{history:?}")),
        })
    }

    /// Vacuums on a connection of its own, where that holds up no request. For a role that doesn't
    /// own the table, the server skips it with a warning.
    async fn tend(&self) {
        let database = &self.0.database;
        loop {
            database.vacuum_is_due.notified().await;
            let started = Instant::now();
            let vacuum = database.table.vacuum();
            let vacuumed = self
                .0
                .briefly(|it| async move { it.in_time(it.execute(&vacuum)).await });
            if let Err(fault) = vacuumed.await {
                log::write(move || {
                    tracing::debug!(error = %fault.in_full(), "the table of locks was not vacuumed");
                });
            }
            sleep(LONGEST_REST.min(started.elapsed() * REST_PER_VACUUM_TIME)).await;
        }
    }
}

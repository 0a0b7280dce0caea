//! A backend's connections, as `store/link` keeps them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout_at};

use super::backend::{Backend, Purpose, Rows};
use crate::store::link::{self, Dial, Dialled, Endpoint, Pulse, Server, ServerId};
use crate::store::{Identity, Lane, Notice, StoreError};

pub(super) type Connection = link::Connection<Dialer>;

pub(super) struct Dialer {
    pub backend: Box<dyn Backend>,
    pub identity: Identity,
    pub notices: UnboundedSender<Notice>,
}

impl Dialer {
    pub fn notify(&self, notice: Notice) {
        // It fails only while the manager is being dropped.
        let _ = self.notices.send(notice);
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
        let opened = timeout_at(deadline, dialer.backend.dial(purpose, deadline)).await;
        let opened = opened.unwrap_or_else(|_| Err(endpoint.timed_out()));
        let opened = opened.map_err(StoreError::unsent)?;
        let (run, history) = (Some(opened.run), opened.history);
        Ok(Dialled {
            server: endpoint.meet(ServerId { run, history }, began, |_, _| None)?,
            client: opened.rows,
            traffic: opened.traffic,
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
    /// Awaits a call of its rows for the request timeout. The connection is suspect after
    /// `patience`. After the timeout it is closed, since later statements would wait behind this one.
    pub(super) async fn call<T>(
        &self,
        patience: Option<Duration>,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let (timeout, mut is_usable) = (self.endpoint.pace.timeout, false);
        let call = async {
            let outcome = call.await;
            self.pulse.heard();
            is_usable = !outcome.as_ref().is_err_and(StoreError::is_disconnection);
            outcome
        };
        let (patience, deadline) = (patience.unwrap_or(timeout), Instant::now() + timeout);
        let outcome = self.await_reply(call, patience, deadline, || ()).await;
        if !is_usable {
            self.close();
        }
        match outcome {
            Ok(_) if self.server.is_superseded() => Err(StoreError::superseded()),
            outcome => outcome,
        }
    }
}

//! One address, and the server that it leads to.
//!
//! A name or a load balancer can move to another server while the old one stays up. So every new
//! connection asks who answers. Another answer than before supersedes the old server, which ends
//! every connection to it and voids its replies.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::pace::Pace;
use super::server::{Server, ServerId};
use super::silence::Pulse;
use crate::log;
use crate::model::LOG_TARGET;
use crate::store::{Lane, StoreError};

/// How a store connects to one address. It displays as that address.
pub(crate) trait Dial: Display + Sized + Send + Sync + 'static {
    /// What requests are sent through.
    type Client: Send + Sync;
    /// What the store finds out about each server.
    type Facts: Default + Send + Sync;
    /// How long a dial may go unanswered before a request starts a second one.
    const HANG: Duration;

    /// Logs in within the request timeout, and calls [`Endpoint::meet`]. A connection that serves
    /// no `lane` is for a check. The client tells `pulse` whenever it hears from the server.
    fn dial(
        endpoint: &Endpoint<Self>,
        lane: Option<Lane>,
        pulse: &Arc<Pulse>,
    ) -> impl Future<Output = Result<Dialled<Self>, StoreError>> + Send;

    /// False if the connection has broken.
    fn ping(client: &Self::Client) -> impl Future<Output = bool> + Send;

    /// Called when a connection to `server` has replaced one that was closed, or only silent.
    fn reconnected(&self, lane: Option<Lane>, server: &Server<Self::Facts>, was_closed: bool);
}

pub(crate) struct Dialled<D: Dial> {
    pub client: D::Client,
    pub server: Arc<Server<D::Facts>>,
    /// Does the reading and writing while it is polled, and ends with the connection.
    pub traffic: BoxFuture<'static, ()>,
}

pub(crate) struct Endpoint<D: Dial> {
    pub target: D,
    pub pace: Arc<Pace>,
    server: Mutex<Arc<Server<D::Facts>>>,
    abandoned: AtomicBool,
}

impl<D: Dial> Endpoint<D> {
    pub fn new(target: D, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            target,
            pace: Arc::new(Pace::new(timeout)),
            server: Mutex::new(Arc::new(Server::unknown(false))),
            abandoned: AtomicBool::new(false),
        })
    }

    /// Connects only to see who answers. It says goodbye, so that the server logs no complaint.
    pub async fn visit(&self) -> Result<(), StoreError> {
        let pulse = Pulse::new(self.pace.clone());
        let traffic = D::dial(self, None, &pulse).await?.traffic;
        let _ = timeout(self.pace.timeout, traffic).await;
        Ok(())
    }

    /// Notes who answered a dial. `objection` sees the server known so far, and whether the one
    /// that answered is another. It may give a reason to refuse that one.
    pub fn meet(
        &self,
        id: ServerId,
        dial_began: Instant,
        objection: impl FnOnce(&Server<D::Facts>, bool) -> Option<&'static str>,
    ) -> Result<Arc<Server<D::Facts>>, StoreError> {
        let address = &self.target;
        let refusal = |why| StoreError::transient(format_args!("{address} {why}")).unsent();
        let mut known = self.server.lock();
        let is_another = id.run.is_some() && id.run != known.id.run;
        if let Some(why) = objection(&known, is_another) {
            return Err(refusal(why));
        }
        let has_moved = is_another && known.id.run.is_some();
        // A dial that began before the known server was met may have reached the one before it.
        if has_moved && dial_began < known.met {
            return Err(refusal("answered from the server that it led to before"));
        }
        if is_another {
            known.superseded.cancel();
            *known = Arc::new(known.followed_by(id));
        }
        let server = known.clone();
        drop(known);
        if has_moved {
            let address = address.to_string();
            log::write(move || {
                tracing::info!(target: LOG_TARGET, %address, "the server has restarted or moved");
            });
        }
        Ok(server)
    }

    /// Notes that the address has taken over the keys of another. Its server gets a grace period,
    /// counted from the next connection to it.
    pub fn take_over(&self) {
        let mut known = self.server.lock();
        known.superseded.cancel();
        *known = Arc::new(Server::unknown(true));
    }

    pub fn server(&self) -> Arc<Server<D::Facts>> {
        self.server.lock().clone()
    }

    /// Notes that the address keeps no locks any more. Its connections close once they are idle.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    pub fn timed_out(&self) -> StoreError {
        StoreError::timed_out(&self.target, self.pace.timeout)
    }
}

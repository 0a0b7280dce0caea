//! One run of a server's process, as far as it can be told from another.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::grace::GracePeriod;
use crate::store::StoreError;

/// What a server says of itself on each new connection.
#[derive(Default)]
pub(crate) struct ServerId {
    /// The same for as long as its process runs. `None` if the server won't tell.
    pub run: Option<String>,
    /// The same for as long as it forgets no lock. `None` if a restart may forget some.
    pub history: Option<String>,
}

pub(crate) struct Server<F> {
    pub id: ServerId,
    pub grace: GracePeriod,
    /// Its keys were on another server before.
    pub replaces_another: bool,
    pub facts: F,
    pub(super) met: Instant,
    /// Cancelled once its address is known to lead to another server.
    pub superseded: CancellationToken,
}

impl<F: Default> Server<F> {
    /// Stands for the server of an address until a connection has shown who that is.
    pub fn unknown(replaces_another: bool) -> Self {
        Self {
            id: ServerId::default(),
            grace: match replaces_another {
                true => GracePeriod::starting_now(),
                false => GracePeriod::default(),
            },
            replaces_another,
            facts: F::default(),
            met: Instant::now(),
            superseded: CancellationToken::new(),
        }
    }

    /// The server that takes this one's place. It gets a grace period if it may lack locks.
    pub(super) fn followed_by(&self, id: ServerId) -> Self {
        let mut next = Self::unknown(self.replaces_another || self.id.run.is_some());
        if id.history.is_some() && id.history == self.id.history {
            next.grace = self.grace;
        }
        Self { id, ..next }
    }
}

impl StoreError {
    /// Stands for a reply from a server that no longer keeps the locks.
    pub fn superseded() -> Self {
        Self::transient("the primary changed while the request was under way")
    }
}

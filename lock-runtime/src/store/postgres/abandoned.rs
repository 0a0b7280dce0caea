//! Ends on the server a statement that we have given up.
//!
//! A server process that waits for a lock or a standby never notices that its client has hung up.
//! Left alone, one would pile up for each timeout, until the server had no connection for anyone.
//! So its statement is cancelled. The process is never ended, since a middleman may own it:
//! Pgpool-II would take the server for dead.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{FusedFuture, select};
use tokio::runtime::Handle;
use tokio::time::{timeout, timeout_at};

use super::cancel::Canceller;
use super::connection::Connection;
use super::dial::Traffic;
use super::progress::Progress;
use crate::store::link::Backoff;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// For how long it tries, in case the network is down or the pooler has no process to spare.
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than PgBouncer keeps a request to cancel, so that it is the one to hang up.
const CANCEL_PATIENCE: Duration = Duration::from_secs(12);
/// A process may start on the next statement that we had sent, before it finds that we are gone.
const CANCELS_AFTER_HANGING_UP: u32 = 3;

/// Does the connection's reading and writing, and cancels the statements that are given up. If it ends
/// or is dropped before the last statement is answered, a task cancels that too.
pub(super) fn guard(
    traffic: Traffic,
    connection: &Arc<Connection>,
) -> impl Future<Output = ()> + use<> {
    let watch = Watch {
        connection: Arc::downgrade(connection),
        progress: connection.progress.clone(),
        canceller: connection.canceller.clone(),
    };
    let (has_middleman, last_watch) = (connection.has_middleman, watch.clone());
    let mut traffic = scopeguard::guard(traffic, move |traffic| {
        if last_watch.progress.is_behind()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(PATIENCE, last_watch.end(traffic, has_middleman)));
        }
    });
    async move {
        let cancel_on_request = async {
            loop {
                let statement = watch.progress.next_given_up().await;
                match has_middleman {
                    true => {
                        watch
                            .cancel_until_answered(Backoff::up_to(LONGEST_PAUSE))
                            .await
                    }
                    // `statement_timeout` ends all but a wait for a standby. A request to cancel
                    // starts a process, which an overloaded server should be spared.
                    false => {
                        let mut backoff = Backoff::for_silence();
                        backoff.skip_one();
                        watch.cancel_until_answered(backoff).await;
                    }
                }
                watch.progress.answered(statement);
            }
        };
        if !traffic.is_terminated() {
            select(&mut *traffic, Box::pin(cancel_on_request)).await;
        }
    }
}

#[derive(Clone)]
struct Watch {
    connection: Weak<Connection>,
    progress: Arc<Progress>,
    canceller: Arc<Canceller>,
}

impl Watch {
    async fn end(self, mut traffic: Traffic, has_middleman: bool) {
        // A pooler passes a cancellation on only while its client is there. If that hung up, the
        // pooler would leave the process behind, and open another.
        if has_middleman && !traffic.is_terminated() {
            select(
                &mut traffic,
                Box::pin(self.cancel_until_answered(Backoff::up_to(LONGEST_PAUSE))),
            )
            .await;
            return;
        }
        // Hanging up comes first, so that the statements queued behind this one don't all run.
        drop(traffic);
        let (mut backoff, mut cancels) = (Backoff::up_to(LONGEST_PAUSE), 0);
        while cancels < CANCELS_AFTER_HANGING_UP {
            backoff.wait().await;
            cancels += u32::from(self.cancel().await);
        }
    }

    /// One request may come too early, or end only the first of several statements.
    async fn cancel_until_answered(&self, mut backoff: Backoff) {
        // With no client left, the traffic ends after the last reply.
        let sync = self
            .connection
            .upgrade()
            .map(|it| async move { it.client.check_connection().await });
        let mut is_answered = pin!(async {
            match sync {
                Some(sync) => drop(sync.await),
                None => pending().await,
            }
        });
        while timeout_at(backoff.next_start(), &mut is_answered)
            .await
            .is_err()
        {
            self.cancel().await;
        }
    }

    /// False if the request could not be sent. It has a task, so that it is never cut short.
    async fn cancel(&self) -> bool {
        let canceller = self.canceller.clone();
        let cancel = async move { canceller.cancel(CANCEL_PATIENCE).await };
        matches!(
            tokio::spawn(timeout(CANCEL_PATIENCE, cancel)).await,
            Ok(Ok(Ok(())))
        )
    }
}

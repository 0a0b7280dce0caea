//! One connection, which carries many requests at once and is pinged while it is idle.
//!
//! It is *healthy* at first. It is *suspect* from a silence or a missed ping until the server next
//! sends anything, and takes new requests then only if no other can be had. It is *closed* for good
//! once it breaks, is retired, or its server is superseded.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::backoff::jittered;
use super::endpoint::{Dial, Endpoint};
use super::server::Server;
use super::silence::{PING_PATIENCE, Pulse};
use crate::store::{Lane, StoreError};

pub(crate) struct Connection<D: Dial> {
    pub client: Arc<D::Client>,
    pub server: Arc<Server<D::Facts>>,
    pub endpoint: Arc<Endpoint<D>>,
    pub pulse: Arc<Pulse>,
    retired: AtomicBool,
    /// Cancelling it ends the reading and writing, which fails the requests that are under way. It
    /// is also cancelled when those end, or the server is superseded.
    pub ended: CancellationToken,
    _end_on_drop: DropGuard,
}

impl<D: Dial> Connection<D> {
    /// `task` does the reading and writing. Without it the connection gets a task of its own.
    pub(super) async fn open(
        endpoint: &Arc<Endpoint<D>>,
        lane: Option<Lane>,
        task: Option<&LaneTask>,
    ) -> Result<Arc<Self>, StoreError> {
        let pulse = Pulse::new(endpoint.pace.clone());
        let dialled = D::dial(endpoint, lane, &pulse).await?;
        let (client, ended) = (
            Arc::new(dialled.client),
            dialled.server.superseded.child_token(),
        );
        let connection = Arc::new(Self {
            client: client.clone(),
            server: dialled.server,
            endpoint: endpoint.clone(),
            pulse: pulse.clone(),
            retired: AtomicBool::new(false),
            ended: ended.clone(),
            _end_on_drop: ended.clone().drop_guard(),
        });
        let (endpoint, end_on_drop) = (endpoint.clone(), ended.clone().drop_guard());
        let upkeep = async move {
            let _end_on_drop = end_on_drop;
            (ended.run_until_cancelled(keep_alive(
                &endpoint,
                &client,
                &pulse,
                lane == Some(Lane::Cleanup),
            )))
            .await;
        };
        // Upkeep is polled only when it is woken, and not for each read and write.
        let parts = stream::FuturesUnordered::from_iter([dialled.traffic, Box::pin(upkeep)]);
        let work = Box::pin(async { drop(parts.into_future().await) });
        match task {
            Some(task) => drop(task.work.send(work)),
            None => drop(tokio::spawn(work)),
        }
        Ok(connection)
    }

    pub fn is_open(&self) -> bool {
        !self.ended.is_cancelled() && !self.retired.load(Ordering::Relaxed)
    }

    pub fn is_healthy(&self) -> bool {
        self.is_open() && !self.pulse.is_suspect() && !self.pulse.is_stale()
    }

    /// Keeps new requests off it. It ends once it is replaced and its last request is answered.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    /// Awaits `reply` until `deadline`. If nothing at all is heard for `patience`, the connection
    /// becomes suspect, the server's brake goes on, and `on_silence` is called.
    pub async fn await_reply<T>(
        &self,
        reply: impl Future<Output = Result<T, StoreError>>,
        patience: Duration,
        deadline: Instant,
        on_silence: impl FnOnce(),
    ) -> Result<T, StoreError> {
        let mut reply = pin!(reply);
        let (sent, brake) = (Instant::now(), &self.endpoint.pace.brake);
        let mut outcome = timeout_at(deadline.min(sent + patience), &mut reply).await;
        if outcome.is_err() && Instant::now() < deadline {
            let on_silence = || {
                brake.apply();
                self.pulse.kept_waiting.notify_one();
                on_silence();
            };
            let late = self.pulse.await_late(reply, sent, patience, on_silence);
            outcome = timeout_at(deadline, Box::pin(late)).await;
        }
        outcome.unwrap_or_else(|_| {
            brake.apply();
            // A later round trip of a request gets only the rest of its time, which may prove nothing.
            let had_time = sent.elapsed() > self.endpoint.pace.timeout * 3 / 4;
            if had_time && self.pulse.last_heard() <= sent {
                self.pulse.suspect_since(sent);
            }
            Err(self.endpoint.timed_out().until(self.pulse.next_catch_up()))
        })
    }
}

/// Pings whenever the connection is idle. It returns when the connection is broken or unwanted.
/// One connection of each manager `probes` whether a server that was silent has caught up.
async fn keep_alive<D: Dial>(
    endpoint: &Endpoint<D>,
    client: &D::Client,
    pulse: &Pulse,
    probes: bool,
) {
    let (pace, mut was_late) = (&endpoint.pace, false);
    loop {
        let quiet_since = pulse.last_heard();
        if std::mem::take(&mut was_late) && probes && pace.brake.is_on() {
            sleep_until(pulse.plan_ping(quiet_since + jittered(PING_PATIENCE))).await;
        } else {
            sleep_until(pulse.plan_ping(pace.next_ping(quiet_since))).await;
            // A request that the brake holds back waits for this ping.
            while pulse.last_heard() == quiet_since
                && pace.skips_ping(quiet_since.elapsed())
                && !(probes && pace.brake.is_on())
            {
                sleep_until(pulse.plan_ping(pace.next_ping(Instant::now()))).await;
            }
        }
        if pulse.last_heard() > quiet_since {
            continue;
        }
        let (catch_up, sent) = (pulse.take_catch_up(), Instant::now());
        let pong = pin!(D::ping(client));
        let pong = pulse.await_late(pong, sent, PING_PATIENCE, || ());
        if endpoint.is_abandoned() || !pong.await {
            return;
        }
        pulse.heard();
        if let Some(catch_up) = catch_up {
            catch_up.get_or_init(|| Instant::now().into_std().into());
        }
        pace.note_reply(sent);
        was_late = sent.elapsed() >= pace.timeout;
        if !was_late {
            pace.brake.allow_one();
        }
    }
}

/// Lets the task that sends a lane's requests also read and write its connections.
pub(crate) struct LaneTask {
    work: UnboundedSender<BoxFuture<'static, ()>>,
    queue: Mutex<Option<UnboundedReceiver<BoxFuture<'static, ()>>>>,
}

impl LaneTask {
    pub fn new() -> Arc<Self> {
        let (work, queue) = mpsc::unbounded_channel();
        let queue = Mutex::new(Some(queue));
        Arc::new(Self { work, queue })
    }

    /// Does that reading and writing for as long as it is polled. Only the first call does anything.
    pub async fn drive(&self) {
        let Some(mut queue) = self.queue.lock().take() else {
            return;
        };
        let work = stream::poll_fn(|cx| queue.poll_recv(cx));
        work.for_each_concurrent(None, |work| work).await;
    }
}

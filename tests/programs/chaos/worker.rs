//! One process that takes locks in every mode, until it reads a line.
//!
//! tests/released builds this file against earlier releases, so newer API belongs in version.rs.

use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use lock_runtime::{Held, Lock, LockError, LockManager, Mode};
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use tokio::time::{sleep, timeout};

use crate::history::{
    Access, CALLS, Cancel, Event, Hold, JOB, JOB_MIN_HOLD, Recorder, SHORT_LEASE, now,
};
use crate::version::{self, CANCELS, VERSION};

const TASKS: usize = 4;
/// Releases 0.1 hand the middle lease over, and today's only the longest. A kill stops a key for a
/// lease, so the short one comes most often.
const LEASES: [Duration; 5] = [
    SHORT_LEASE,
    SHORT_LEASE,
    SHORT_LEASE,
    Duration::from_millis(1500),
    Duration::from_secs(4),
];
/// With no faults, an entry that is wrongly left behind outlasts the patient wait, and fails it.
const CALM_LEASE: Duration = Duration::from_secs(60);
const PATIENT_WAIT: Duration = Duration::from_secs(15);

/// A fenced counter. It reads, or stores `ARGV[2]`, unless it has seen a greater token.
const RESOURCE: &str = "
    if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'fence') or 0) then return false end
    redis.call('HSET', KEYS[1], 'fence', ARGV[1])
    if not ARGV[2] then return redis.call('HINCRBY', KEYS[1], 'value', 0) end
    redis.call('HSET', KEYS[1], 'value', ARGV[2])
    return redis.call('HINCRBY', KEYS[1], 'writes', 1)";

#[derive(clap::Args)]
pub struct Orders {
    history: PathBuf,
    locks_url: String,
    resource_url: String,
    /// No faults will come, so a lost lock or a failed patient call is an error.
    #[arg(long)]
    calm: bool,
}

struct Worker {
    locks: LockManager,
    resource: MultiplexedConnection,
    history: Recorder,
    calm: bool,
}

#[derive(Clone, Copy)]
struct Call {
    /// An index into `CALLS`.
    kind: usize,
    cancel: Cancel,
    wait: Duration,
    called: u64,
}

/// Lives for as long as a call is awaited.
#[derive(Default)]
struct Caller {
    body_has_started: AtomicBool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(orders: &Orders) -> Result<()> {
    let locks = loop {
        match LockManager::connect(&orders.locks_url).await {
            Err(error) if error.is_unavailable() => sleep(Duration::from_millis(50)).await,
            outcome => break outcome?,
        }
    };
    let outlasts_pauses = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let resource = redis::Client::open(&*orders.resource_url)?;
    let resource = resource.get_multiplexed_async_connection_with_config(&outlasts_pauses);
    let worker = Arc::new(Worker {
        locks,
        resource: resource.await?,
        history: Recorder::create(&orders.history)?,
        calm: orders.calm,
    });
    worker.history.record(&Event::Started(VERSION))?;

    // Not a blocking task, which would keep a worker that has failed from exiting.
    let (told_to_stop, stop) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| told_to_stop.send(std::io::stdin().lines().next()));
    let stop = async {
        stop.await?;
        // After all the faults, this same manager must still get every key.
        let all = worker.locks.lock_all(["a", "b", "pool"]);
        all.wait(Duration::from_secs(30)).run(async |_| ()).await?;
        worker.locks.shutdown(Duration::from_secs(5)).await;
        Ok(())
    };
    let tasks = try_join_all((0..TASKS).map(|_| worker.keep_calling()));
    tokio::try_join!(tasks, stop).map(drop)
}

impl Worker {
    async fn keep_calling(self: &Arc<Self>) -> Result<()> {
        loop {
            let call = self.pick_call();
            let caller = Arc::new(Caller::default());
            let (worker, waiting_caller) = (self.clone(), Arc::downgrade(&caller));
            let body = move |held| worker.body(call, held, waiting_caller);
            let running = version::run(self.lock(call), call.cancel, body);
            let outcome = match (call.cancel, fastrand::u8(..8)) {
                (Cancel::Linger | Cancel::Expire, _) | (_, 0) => {
                    let in_the_body = || caller.body_has_started.load(Relaxed);
                    drop_at_an_await(fastrand::u8(..3), in_the_body, running).await
                }
                (_, 1) => drop_at_an_await(fastrand::u8(..6), || true, running).await,
                (_, 2) => timeout(Duration::from_millis(pick(&[1, 30])), running)
                    .await
                    .ok(),
                _ => Some(running.await),
            };
            drop(caller);
            match outcome {
                None => {}
                Some(Ok(outcome)) => outcome?,
                Some(Err(LockError::ShutDown { .. })) => return Ok(()),
                Some(Err(LockError::Busy { .. })) if call.wait < PATIENT_WAIT => {}
                Some(Err(error)) if self.calm => return Err(error.into()),
                Some(Err(LockError::Lost { .. })) => self.history.record(&Event::Lost)?,
                Some(Err(LockError::Unavailable { .. })) => {}
                Some(Err(error)) => return Err(error.into()),
            }
            sleep(Duration::from_millis(fastrand::u64(..3))).await;
        }
    }

    fn pick_call(&self) -> Call {
        // The first kind, the hot key alone, comes twice as often as the others.
        let kind = fastrand::usize(..=CALLS.len()) % CALLS.len();
        let longest_wait = match self.calm {
            true => PATIENT_WAIT,
            false => Duration::from_secs(2),
        };
        let waits = [Duration::ZERO, Duration::from_millis(100), longest_wait];
        let cancel = match pick(CANCELS) {
            // Each drop under these two stops a key for a lease, so few calls ask for them.
            Cancel::Linger | Cancel::Expire if self.calm || fastrand::u8(..16) > 0 => {
                Cancel::Release
            }
            cancel => cancel,
        };
        let is_job = CALLS[kind].0 == [JOB];
        Call {
            kind,
            cancel,
            wait: if is_job { Duration::ZERO } else { pick(&waits) },
            called: now(),
        }
    }

    fn lock(&self, call: Call) -> Lock {
        let lease = match call.cancel {
            Cancel::Linger | Cancel::Expire => SHORT_LEASE,
            _ if self.calm => CALM_LEASE,
            _ => pick(&LEASES),
        };
        let (keys, access) = CALLS[call.kind];
        let lock = self.locks.lock_all(keys).lease(lease).wait(call.wait);
        match access {
            Access::Write if keys == [JOB] => lock.min_hold(JOB_MIN_HOLD),
            Access::Write => lock,
            Access::Read => lock.mode(Mode::Read),
            Access::Permit(permits) => lock.permits(permits),
        }
    }

    async fn body(self: Arc<Self>, call: Call, held: Held, caller: Weak<Caller>) -> Result<()> {
        if let Some(caller) = caller.upgrade() {
            caller.body_has_started.store(true, Relaxed);
        }
        let (body, entered) = (fastrand::u64(..), now());
        let (keys, access) = CALLS[call.kind];
        for key in keys {
            self.history.record(&Event::Entered(Hold {
                body,
                version: VERSION,
                call: call.kind,
                key: key.to_string(),
                access,
                token: held.fencing_token_for(key).unwrap_or_default(),
                called: call.called,
                entered,
            }))?;
        }
        let cancel = call.cancel;
        let mut witness = DropWitness {
            history: &self.history,
            held: &held,
            event: Some(Event::Dropped { body, cancel }),
        };
        let outcome = match access {
            Access::Write => self.increment(keys[0], body, &held).await,
            _ => self.work(body, &held).await,
        };
        witness.event = None;
        if caller.upgrade().is_none() {
            self.history.record(&Event::FinishedAlone)?;
        }
        outcome
    }

    async fn work(&self, body: u64, held: &Held) -> Result<()> {
        // A few bodies outlast the short lease, so that faults find them running.
        let is_long = !self.calm && fastrand::u8(..100) == 0;
        for _ in 0..if is_long { 300 } else { 1 } {
            sleep(Duration::from_millis(fastrand::u64(..6))).await;
            let at = now();
            if held.is_held() {
                self.history.record(&Event::Valid { body, at })?;
            }
        }
        Ok(())
    }

    async fn increment(&self, key: &str, body: u64, held: &Held) -> Result<()> {
        let token = held.fencing_token_for(key);
        let Some(value) = self.access_resource(key, token, None).await? else {
            return self.history.record(&Event::Fenced);
        };
        self.work(body, held).await?;
        let value = value + 1;
        let written = self.access_resource(key, token, Some(value)).await?;
        self.history
            .record(&written.map_or(Event::Fenced, |number| Event::Wrote {
                body,
                key: key.to_owned(),
                number,
                value,
            }))
    }

    async fn access_resource(
        &self,
        key: &str,
        token: Option<u64>,
        value: Option<u64>,
    ) -> Result<Option<u64>> {
        let mut command = redis::cmd("EVAL");
        command.arg(RESOURCE).arg(1).arg(key).arg(token).arg(value);
        Ok(command.query_async(&mut self.resource.clone()).await?)
    }
}

/// Records its event if it is dropped while the lock is held.
struct DropWitness<'a> {
    history: &'a Recorder,
    held: &'a Held,
    event: Option<Event>,
}

impl Drop for DropWitness<'_> {
    fn drop(&mut self) {
        if let Some(event) = self.event.as_ref().filter(|_| self.held.is_held()) {
            self.history.record(event).expect("a writable history");
        }
    }
}

/// Lets `call` pass this many of the awaits that count, and drops it at the next.
async fn drop_at_an_await<T>(
    mut awaits: u8,
    counts: impl Fn() -> bool,
    call: impl Future<Output = T>,
) -> Option<T> {
    let mut call = pin!(call);
    poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if !counts() => Poll::Pending,
        Poll::Pending if awaits == 0 => Poll::Ready(None),
        Poll::Pending => {
            awaits -= 1;
            Poll::Pending
        }
    })
    .await
}

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

//! Checks that an earlier release stays out of finished and detached keys until they expire.
//!
//! Its processes are the rivals of tests/released/rival.rs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lock_runtime::{LockError, LockManager, Voucher};
use lock_testkit::{Clock, Process, eventually, until};
use tokio::sync::oneshot;

use crate::history::now;
use crate::server::{Server, Store};

const LONG: Duration = Duration::from_secs(600);
/// The shortest time for which a result is kept.
const BRIEF: Duration = Duration::from_secs(1);
/// A waiter asks again in this time.
const PAST_A_HEARTBEAT: Duration = Duration::from_millis(600);
/// In microseconds. Redis counts expiries in whole milliseconds.
const CLOCK_SLACK: u64 = 10_000;
/// Each has a process of its own, since in one process only the first caller would ask the store.
const ACCESSES: [&str; 3] = ["write", "read", "permit"];
const VALUE: &str = "the \"first\" result, é";

#[derive(clap::Args)]
pub struct Plan {
    /// The program that tests/released builds.
    released: PathBuf,
    #[arg(long, value_enum, default_value = "redis")]
    store: Store,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(plan: &Plan) -> Result<()> {
    let clock = Clock::new();
    let server = Server::start_on(plan.store, &clock);
    let locks = LockManager::builder(server.url()).max_lease(LONG);
    let locks = locks.connect().await?;
    let rivals = Rivals::start(&plan.released, &server);

    stay_out(&locks, &rivals, plan.store, &clock).await?;
    enter_after_the_expiry(locks, &rivals).await?;
    println!("it waits through a result, a detach and a resume, and enters when they expire");

    // A manager sweeps as it starts, which saves waiting for the next sweep.
    let _sweepers = Rivals::start(&plan.released, &server);
    until("the keys that no one asked for are gone", || {
        !(server.stored_keys().iter()).any(|key| key.contains("unwanted:"))
    });
    println!("expired keys leave the store while only it runs");
    Ok(())
}

async fn stay_out(locks: &LockManager, rivals: &Rivals, store: Store, clock: &Clock) -> Result<()> {
    let keys = ["finished", "detached", "resumed"];
    finish(locks, "finished", LONG).await?;
    let voucher = detach(locks, "detached", LONG).await?;
    let resumed = detach(locks, "resumed", LONG).await?;
    let resumed = locks.lock("resumed").resume(&resumed).acquire().await?;

    rivals.find_busy(&keys, Duration::ZERO)?;
    rivals.find_busy(&keys, PAST_A_HEARTBEAT)?;
    let replayed = replay(locks).await?;
    ensure!(replayed == VALUE, "the result has become {replayed:?}");
    let guard = locks.lock("detached").resume(&voucher).acquire().await?;
    let voucher = guard.detach(LONG).await?;
    println!("it finds them busy, and then the result replays and the voucher resumes");

    // Only now does it rewrite an entry that is not its own: one that is dated in the future.
    clock.step_back(Duration::from_secs(60));
    rivals.find_busy(&keys, Duration::ZERO)?;
    match (store, replay(locks).await) {
        (Store::Redis, Ok(replayed)) if replayed == VALUE => {}
        // It knows no field for the value, and drops that. The mark of success must stay.
        (Store::Postgres, Err(error))
            if matches!(error.downcast_ref(), Some(LockError::AlreadyDone { .. })) => {}
        (_, outcome) => return Err(anyhow!("after the clock's step, a replay gave {outcome:?}")),
    }
    let guard = locks.lock("detached").resume(&voucher).acquire().await?;
    guard.release().await?;
    resumed.release().await?;
    println!("after the clock steps back, the body still doesn't run, and the voucher resumes");
    Ok(())
}

/// The rivals are in line as each key changes, which is when a release would hand it to them.
async fn enter_after_the_expiry(locks: LockManager, rivals: &Rivals) -> Result<()> {
    let keys = ["finishing", "detaching", "resuming"];
    let (started, has_started) = oneshot::channel();
    let (end_body, may_end) = oneshot::channel::<()>();
    let finishing = locks.lock("finishing").run_once(BRIEF, |_| async {
        let _ = started.send(());
        anyhow::Ok(may_end.await?)
    });
    let finishing = tokio::spawn(finishing);
    has_started.await?;
    let detaching = locks.lock("detaching").acquire().await?;
    let voucher = detach(&locks, "resuming", LONG).await?;

    rivals.call(&keys, LONG);
    for key in keys {
        eventually("every rival is in line", async || {
            let info = locks.inspect(key).await.ok().flatten();
            info.is_some_and(|info| info.waiters.len() == ACCESSES.len())
        })
        .await;
    }
    // These come first, so that they have expired when the rivals enter the others.
    finish(&locks, "unwanted:finished", BRIEF).await?;
    let _ = detach(&locks, "unwanted:detached", BRIEF).await?;
    let kept_until = now() + BRIEF.as_micros() as u64 - CLOCK_SLACK;
    let _ = end_body.send(());
    finishing.await??;
    let _ = detaching.detach(BRIEF).await?;
    let resumed = locks.lock("resuming").resume(&voucher).acquire().await?;
    let _ = resumed.detach(BRIEF).await?;
    locks.shutdown(Duration::ZERO).await;
    drop(locks);

    for (call, entered) in rivals.outcomes()? {
        let entered = entered.with_context(|| format!("{call} never entered"))?;
        ensure!(
            entered >= kept_until,
            "{call} entered {} µs early",
            kept_until - entered
        );
    }
    Ok(())
}

async fn finish(locks: &LockManager, key: &str, time: Duration) -> Result<String> {
    let body = |_| async { Ok(VALUE.to_owned()) };
    locks.lock(key).run_once(time, body).await
}

async fn replay(locks: &LockManager) -> Result<String> {
    let body = |_| async { Err(anyhow!("the body ran again")) };
    locks.lock("finished").run_once(LONG, body).await
}

async fn detach(locks: &LockManager, key: &str, time: Duration) -> Result<Voucher> {
    Ok(locks.lock(key).acquire().await?.detach(time).await?)
}

/// One for each of `ACCESSES`.
struct Rivals([Process; 3]);

impl Rivals {
    fn start(program: &Path, server: &Server) -> Self {
        let start =
            |access| Process::spawn(Command::new(program).args(["rival", &server.url(), access]));
        let rivals = ACCESSES.map(start);
        for rival in &rivals {
            rival.expect_line("connected");
        }
        Self(rivals)
    }

    fn call(&self, keys: &[&str], wait: Duration) {
        for rival in &self.0 {
            rival.send_line(&serde_json::json!((keys, wait)).to_string());
        }
    }

    /// When each call entered, or `None` if it found its key busy.
    fn outcomes(&self) -> Result<Vec<(String, Option<u64>)>> {
        let mut outcomes = Vec::new();
        for (rival, access) in self.0.iter().zip(ACCESSES) {
            let entries: BTreeMap<String, _> = serde_json::from_str(&rival.expect_line("entered"))?;
            let describe = |(key, entered)| (format!("a call to {access} {key:?}"), entered);
            outcomes.extend(entries.into_iter().map(describe));
        }
        Ok(outcomes)
    }

    fn find_busy(&self, keys: &[&str], wait: Duration) -> Result<()> {
        self.call(keys, wait);
        for (call, entered) in self.outcomes()? {
            ensure!(entered.is_none(), "{call} entered, with a wait of {wait:?}");
        }
        Ok(())
    }
}

//! `lockctl run`: a command under a lock.

pub(super) mod bodyguard;
mod children;
mod descendants;
pub(super) mod front;
mod group;
mod job;
mod program;
mod remember;
mod script;

use std::ffi::OsString;
use std::pin::pin;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use children::{Children, exit_code};
use front::Front;
use job::Job;
use tokio::time::sleep;

use crate::duration::duration;
use crate::signals::{Signals, killed_by};
use crate::text::key;
use crate::{Failure, print};
use lock_runtime::__private::{never_started, remembering, site_lock, succeeded};
use lock_runtime::{Held, Lock, LockError, LockManager, LockManagerBuilder, Mode};

/// What others see as the holder's function. The command's arguments may be secret.
const HOLDER: &str = "lockctl run";

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The key of the lock
    #[arg(value_parser = key)]
    key: String,
    /// How long to wait for a busy lock or a server that is down, or `forever`
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = wait)]
    wait: Duration,
    /// How long the lock outlives a dead lockctl. It is renewed while the command runs
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    lease: Duration,
    /// Keep the key taken at least this long, so that a job fired on many machines runs once
    ///
    /// The minimum hold follows a command that fails, but not one that can't be started.
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    min_hold: Option<Duration>,
    /// Once the command has exited with 0, skip it and exit with 0 for this long (1s to 30d)
    ///
    /// Not with --min-hold, --permits or --read.
    #[arg(
        long,
        value_name = "DURATION",
        value_parser = remember::time,
        conflicts_with_all = ["read", "permits", "min_hold"]
    )]
    remember: Option<Duration>,
    /// Stop the command after this long, and then give up the lock
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_hold: Option<Duration>,
    /// Share the lock with other readers
    #[arg(long)]
    read: bool,
    /// Let up to this many hold the lock at once
    #[arg(long, value_name = "N", conflicts_with = "read")]
    permits: Option<u32>,
    /// When the lock is lost or --max-hold is reached: the time from SIGTERM to SIGKILL
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = duration)]
    kill_after: Duration,
    /// Text for others to see beside the holder, of up to 256 bytes
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Say nothing when the lock is busy or the work is already done. The exit code stays the same
    #[arg(long, short)]
    quiet: bool,
    /// The program and its arguments. It gets LOCK_KEY and LOCK_FENCING_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    match text.trim().eq_ignore_ascii_case("forever") {
        true => Ok(Duration::MAX),
        false => duration(text),
    }
}

/// `front` is the process id of our front, if we have one. A front makes no builder, as that
/// would use up a TLS file that is a pipe.
pub(super) async fn run(
    builder: impl FnOnce() -> Result<LockManagerBuilder, Failure>,
    args: &RunArgs,
    front: Option<i32>,
) -> Result<ExitCode, Failure> {
    args.check_max_hold()?;
    let mut signals = Signals::catch()?;
    let outcome = match front {
        None if front::is_needed() => front::stand(&mut signals).await,
        _ => {
            let mut caller = Caller {
                signals: &mut signals,
                front: front.map(Front::follow).transpose()?,
            };
            connect_and_hold(builder()?, args, &mut caller).await
        }
    };
    Ok(signals.end(outcome))
}

/// The ways in which whoever started us can end the run.
struct Caller<'a> {
    signals: &'a mut Signals,
    front: Option<Front>,
}

impl Caller<'_> {
    /// Runs a step that comes before the command. `Err` is the exit code if the caller ends it.
    async fn unless_ended<T>(&mut self, step: impl Future<Output = T>) -> Result<T, ExitCode> {
        let mut children = Children::adopt().map_err(|error| Failure::from(error).report())?;
        tokio::select! {
            biased;
            arrival = self.signals.next() => Err(killed_by(arrival.signal as i32)),
            () = front::death_of(&mut self.front) => Err(ExitCode::FAILURE),
            outcome = step => Ok(outcome),
            never = children.keep_reaping() => match never {},
        }
    }
}

async fn connect_and_hold(
    builder: LockManagerBuilder,
    args: &RunArgs,
    caller: &mut Caller<'_>,
) -> Result<ExitCode, Failure> {
    // The wait covers an outage at the start too.
    let locks = match args.wait.is_zero() {
        true => match caller.unless_ended(builder.connect()).await {
            Ok(connected) => connected?,
            Err(code) => return Ok(code),
        },
        false => builder.connect_lazy()?,
    };
    let outcome = hold(&locks, args, caller).await;
    // Leaves the line, or frees a lock that was on its way, before the process ends.
    locks.shutdown(Duration::ZERO).await;
    outcome
}

async fn hold(
    locks: &LockManager,
    args: &RunArgs,
    caller: &mut Caller<'_>,
) -> Result<ExitCode, Failure> {
    let guard = match caller.unless_ended(args.lock(locks).acquire()).await {
        Ok(Err(LockError::AlreadyDone { key, holder, .. })) => {
            if !args.quiet {
                print::remark(format_args!("lock {key:?}: already done: {holder}"));
            }
            return Ok(ExitCode::SUCCESS);
        }
        Ok(Err(error)) if error.is_busy() && args.quiet => {
            return Err(Failure::from(error).silenced());
        }
        Ok(acquired) => acquired?,
        Err(code) => return Ok(code),
    };
    let status = supervise(args, &guard.held(), caller).await;
    let has_succeeded = status.as_ref().is_ok_and(ExitStatus::success);
    // Many commands exit with 0 when they are asked to stop, with their work half done.
    let was_asked_to_stop = !guard.held().is_held() || caller.signals.stop().is_some();
    let remember = args
        .remember
        .filter(|_| has_succeeded && !was_asked_to_stop);
    if let Some(time) = remember {
        succeeded(&guard, time);
    }
    guard.release().await?;
    let status = status?;
    if remember.is_some() {
        remember::await_storing(locks, &args.key, args.lease, caller.signals).await;
    } else if args.remember.is_some() && has_succeeded {
        print::remark("the command was asked to stop, so it is not remembered as done");
    }
    // `env` gives 127 for a missing interpreter, and an interpreter 1 or 2 for a bad option.
    if matches!(status.code(), Some(1 | 2 | 127)) {
        program::explain_failure(&args.command[0]);
    }
    Ok(exit_code(status))
}

async fn supervise(
    args: &RunArgs,
    held: &Held,
    caller: &mut Caller<'_>,
) -> Result<ExitStatus, Failure> {
    let token = held.fencing_token().to_string();
    let variables = [("LOCK_KEY", &*args.key), ("LOCK_FENCING_TOKEN", &*token)];
    let started = match caller.signals.stop() {
        // Don't start the command if a signal to stop came while the lock was being granted.
        Some(_) => Err(Failure::other("the command was not started")),
        None => Job::start(&args.command, &variables, caller.front.is_some()),
    };
    // If it can't start here, no minimum hold may keep another machine from running it.
    let mut job = started.inspect_err(|_| never_started(held))?;
    // The lock's own `max_hold` would free the key while the command is still stopping.
    let mut max_hold = pin!(sleep(args.max_hold.unwrap_or(Duration::MAX)));
    let supervision = async {
        loop {
            tokio::select! {
                biased;
                () = held.lost() => return Ok(job.stop(args.kill_after).await),
                arrival = caller.signals.next() => job.pass_on(arrival),
                status = job.wait() => return Ok(status),
                () = &mut max_hold, if args.max_hold.is_some() => {
                    job.stop(args.kill_after).await;
                    return Err(Failure::lost("the command was stopped: it reached its max_hold"));
                }
            }
        }
    };
    tokio::select! {
        biased;
        () = front::death_of(&mut caller.front) => {
            job.kill().await;
            Err(Failure::other("the command was killed, because lockctl was"))
        }
        outcome = supervision => outcome,
    }
}

impl RunArgs {
    fn check_max_hold(&self) -> Result<(), Failure> {
        match self.max_hold {
            Some(Duration::ZERO) => Err(Failure::usage("max_hold must be more than zero")),
            Some(max_hold) if Some(max_hold) < self.min_hold => {
                Err(Failure::usage("min_hold is longer than max_hold"))
            }
            _ => Ok(()),
        }
    }

    fn lock(&self, locks: &LockManager) -> Lock {
        let lock = site_lock(Some(locks.clone()), HOLDER, HOLDER, vec![self.key.clone()])
            .wait(self.wait)
            .lease(self.lease)
            .min_hold(self.min_hold.unwrap_or_default());
        let lock = match &self.note {
            Some(note) => lock.note(note),
            None => lock,
        };
        match (self.remember, self.permits) {
            (Some(time), _) => remembering(lock, time),
            (_, Some(permits)) => lock.permits(permits),
            _ if self.read => lock.mode(Mode::Read),
            _ => lock,
        }
    }
}

//! `lockctl run`: a command under a lock.

pub(super) mod bodyguard;
mod job;
mod program;
mod remember;
mod signals;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use job::Job;
use signals::Signals;
use tokio::time::sleep;

use crate::duration::duration;
use crate::text::key;
use crate::{Failure, print};
use lock_runtime::__private::{never_started, remembering, site_lock, succeeded};
use lock_runtime::{Held, Lock, LockError, LockManager, Mode};

/// What others see as the holder's function. The command's arguments may be secret.
const HOLDER: &str = "lockctl run";

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The key of the lock
    #[arg(value_parser = key)]
    key: String,
    /// How long to wait for a busy lock, or `forever`
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = wait)]
    pub wait: Duration,
    /// How long the lock outlives a dead lockctl. It is renewed while the command runs
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    lease: Duration,
    /// Keep the key taken at least this long, so that a job fired on many machines runs once
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    min_hold: Option<Duration>,
    /// Once the command has exited with 0, skip it and exit with 0 for this long (1s to 30d)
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
    /// The program and its arguments. It gets LOCK_KEY and LOCK_FENCING_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// How a command that started came to its end.
struct Ending {
    status: ExitStatus,
    /// Many commands exit with 0 when they are asked to stop, with their work half done.
    was_asked_to_stop: bool,
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    match text.trim().eq_ignore_ascii_case("forever") {
        true => Ok(Duration::MAX),
        false => duration(text),
    }
}

pub(super) async fn run(locks: &LockManager, args: RunArgs) -> Result<ExitCode, Failure> {
    let outcome = lock_and_supervise(locks, &args).await;
    // Leaves the line, or frees a lock that was on its way, before the process ends.
    locks.shutdown(Duration::ZERO).await;
    outcome
}

async fn lock_and_supervise(locks: &LockManager, args: &RunArgs) -> Result<ExitCode, Failure> {
    args.check_max_hold()?;
    let mut signals = Signals::catch()?;
    let guard = tokio::select! {
        biased;
        signal = signals.next() => return Ok(killed_by(signal as i32)),
        acquired = args.lock(locks).acquire() => match acquired {
            Err(LockError::AlreadyDone { key, holder, .. }) => {
                print::remark(format_args!("lock {key:?}: already done: {holder}"));
                return Ok(ExitCode::SUCCESS);
            }
            acquired => acquired?,
        },
    };
    let ending = supervise(args, &guard.held(), &mut signals).await;
    let remember = match &ending {
        Ok(ending) if ending.status.success() && !ending.was_asked_to_stop => args.remember,
        _ => None,
    };
    if let Some(time) = remember {
        succeeded(&guard, time);
    }
    guard.release().await?;
    let status = ending?.status;
    if remember.is_some() {
        remember::await_storing(locks, &args.key, args.lease, &mut signals).await;
    } else if args.remember.is_some() && status.success() {
        print::remark("the command was asked to stop, so it is not remembered as done");
    }
    Ok(match status.code() {
        Some(code) => ExitCode::from(code as u8),
        None => killed_by(status.signal().unwrap_or_default()),
    })
}

async fn supervise(args: &RunArgs, held: &Held, signals: &mut Signals) -> Result<Ending, Failure> {
    let token = held.fencing_token().to_string();
    let variables = [("LOCK_KEY", &*args.key), ("LOCK_FENCING_TOKEN", &*token)];
    // If it can't start here, no minimum hold may keep another machine from running it.
    let mut job = Job::start(&args.command, &variables).inspect_err(|_| never_started(held))?;
    // The lock's own `max_hold` would free the key while the command is still stopping.
    let mut max_hold = pin!(sleep(args.max_hold.unwrap_or(Duration::MAX)));
    let mut was_asked_to_stop = false;
    let status = loop {
        tokio::select! {
            biased;
            () = held.lost() => {
                was_asked_to_stop = true;
                break job.stop(args.kill_after).await?;
            }
            signal = signals.next() => {
                was_asked_to_stop |= signals::asks_to_stop(signal);
                job.signal(signal);
            }
            status = job.wait() => break status?,
            () = &mut max_hold, if args.max_hold.is_some() => {
                job.stop(args.kill_after).await?;
                return Err(Failure::lost("the command was stopped: it reached its max_hold"));
            }
        }
    };
    Ok(Ending {
        status,
        was_asked_to_stop,
    })
}

/// As a shell reports it.
fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from((128 + signal) as u8)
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
        match (self.remember, self.permits) {
            (Some(time), _) => remembering(lock, time),
            (_, Some(permits)) => lock.permits(permits),
            _ if self.read => lock.mode(Mode::Read),
            _ => lock,
        }
    }
}

//! The `lockctl` program. docs/lockctl.md describes it.

mod args;
mod doctor;
mod duration;
mod failure;
mod print;
#[cfg(unix)]
mod run;
#[cfg(unix)]
mod signals;
mod text;
#[cfg(unix)]
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Action, Args};
use failure::Failure;

use lock_runtime::__private::diagnosis::{is_not_set_up, only_looking};
use lock_runtime::{Holder, LockManager};

fn main() -> ExitCode {
    let outcome = Args::from_command_line().and_then(|args| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let outcome = runtime.block_on(act(args));
        // A name lookup that has timed out must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(Failure::report)
}

async fn act(args: Args) -> Result<ExitCode, Failure> {
    // A database with no table of locks has no locks, and looking must not create one.
    let look = async || match only_looking(args.connection.builder()?).connect().await {
        Err(error) if is_not_set_up(&error) => {
            print::remark("this database has no table of locks yet");
            Ok::<_, Failure>(LockManager::in_memory())
        }
        connected => Ok(connected?),
    };
    let prefix = &args.connection.prefix;
    match args.action {
        #[cfg(unix)]
        Action::List {
            starts_with,
            json,
            watch: true,
        } => {
            return watch::watch(&args.connection, &starts_with.unwrap_or_default(), json).await;
        }
        Action::List {
            starts_with, json, ..
        } => {
            let starts_with = starts_with.unwrap_or_default();
            let found = look().await?.list(&starts_with).await?;
            print::list(&starts_with, prefix, &found, json)?;
        }
        Action::Inspect { key, json } => {
            let found = look().await?.inspect(&key).await?;
            print::inspection(&key, prefix, found.as_ref(), json)?;
        }
        Action::Release { key, yes } => release(&look().await?, &key, prefix, yes).await?,
        Action::Doctor => doctor::examine(only_looking(args.connection.builder()?)).await?,
        #[cfg(unix)]
        Action::Run(job) => return run::run(|| args.connection.builder(), &job, args.front).await,
        #[cfg(unix)]
        Action::Bodyguard => run::bodyguard::stand_by(),
    }
    Ok(ExitCode::SUCCESS)
}

async fn release(
    locks: &LockManager,
    key: &str,
    prefix: &str,
    confirmed: bool,
) -> Result<(), Failure> {
    let had_holder = (confirmed || confirm(locks, key).await?) && locks.force_release(key).await?;
    let key = text::escaped(key);
    match had_holder {
        true => print::line(format_args!("{key}: released")),
        false => print::nothing_found(format_args!("{key}: not held"), prefix),
    }
}

/// Asks whether to free `key`, unless there is no holder to take it from.
async fn confirm(locks: &LockManager, key: &str) -> Result<bool, Failure> {
    let look = async || {
        let info = locks.inspect(key).await?;
        Ok::<_, Failure>(
            info.map(|info| (info.holders, info.waiters.len()))
                .unwrap_or_default(),
        )
    };
    let (shown, waiting) = look().await?;
    if shown.is_empty() {
        return Ok(false);
    }
    let mut prompt = io::stderr();
    for holder in &shown {
        let state = if holder.is_finished() {
            "done:"
        } else {
            "held by"
        };
        writeln!(prompt, "{} is {state} {holder}", text::escaped(key))?;
    }
    if waiting > 0 {
        writeln!(
            prompt,
            "Waiting processes: {waiting}. Each will then run in turn."
        )?;
    }
    let risk = match shown.iter().all(Holder::has_ended) {
        true if shown.iter().any(Holder::is_lingering) => {
            "The next holder may then miss that write"
        }
        true if shown.iter().any(Holder::is_finished) => {
            "Its result is then forgotten, and its work may be done again"
        }
        true if shown.iter().any(Holder::is_detached) => {
            "Its voucher then lapses, and whoever has it may still be working"
        }
        true => "Its job may then run a second time",
        false => "The holder may still be working",
    };
    write!(prompt, "{risk}. Release it? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Err(Failure::other(
            "nothing was released; --yes skips the question",
        ));
    }

    // A person takes seconds to answer, and agreed only to what was shown.
    let (current, _) = look().await?;
    if let Some(changed) = current.iter().find(|holder| !shown.contains(holder)) {
        return Err(Failure::other(match changed.has_ended() {
            true if changed.is_finished() => {
                "nothing was released: a job has succeeded, and the key keeps its result"
            }
            true if changed.is_detached() => {
                "nothing was released: a holder has detached, and the key is kept for its voucher"
            }
            true => {
                "nothing was released: a job has ended, and the key is kept for its minimum hold, \
                 or left to expire"
            }
            false => "nothing was released: the lock has a new holder",
        }));
    }
    Ok(!current.is_empty())
}

//! A process for tests to pause and kill: it holds a lock until it reads a line.
//!
//! It prints its `clock`, then `held` and the token on entry, and `ended` and the outcome at the end.

use std::io::stdin;
use std::time::UNIX_EPOCH;

use clap::Parser;
use humantime::Duration;
use lock_runtime::{LockError, LockManager, Mode};
use tokio::sync::mpsc;

#[derive(Parser)]
struct Arguments {
    url: String,
    key: String,
    #[arg(long, default_value = "30s")]
    lease: Duration,
    #[arg(long, default_value = "0s")]
    min_hold: Duration,
    #[arg(long, default_value = "2s")]
    request_timeout: Duration,
    #[arg(long)]
    read: bool,
    #[arg(long)]
    permits: Option<u32>,
    /// Takes another lock first, prints `ready`, and after a line asks for the key with no wait.
    #[arg(long)]
    on_cue: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), LockError> {
    let arguments = Arguments::parse();
    println!(
        "clock {}",
        UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
    );
    let (send, mut lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || stdin().lines().try_for_each(|_| send.send(())));

    let builder = LockManager::builder(&arguments.url).request_timeout(*arguments.request_timeout);
    let locks = builder.connect().await?;
    let mut lock = locks.lock(&arguments.key);
    if arguments.on_cue {
        locks.lock("warm-up").run(async |_| ()).await?;
        println!("ready");
        lines.recv().await;
    } else {
        lock = lock.wait_forever();
    }
    let lock = lock.lease(*arguments.lease).min_hold(*arguments.min_hold);
    let lock = match arguments.permits {
        Some(permits) => lock.permits(permits),
        None if arguments.read => lock.mode(Mode::Read),
        None => lock,
    };
    let outcome = lock.run(|held| async move {
        println!("held {}", held.fencing_token());
        lines.recv().await;
    });
    match outcome.await {
        Ok(()) => println!("ended well"),
        Err(error) => println!("ended {error}"),
    }
    // Waits for a release that the call left to the background.
    locks.shutdown(std::time::Duration::ZERO).await;
    Ok(())
}

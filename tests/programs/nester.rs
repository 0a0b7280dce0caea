//! A process that deadlocks with its mirror image: it holds one key, and asks for another inside.
//!
//! It prints `held`, and asks after a line. Its warnings go to the standard output, and after a
//! second line so do its gauges.

use std::io::stdin;

use clap::Parser;
use lock_runtime::{LockError, LockManager, distributed_lock};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::task::spawn_blocking;

#[derive(Parser)]
struct Arguments {
    url: String,
    outer: u32,
    inner: u32,
    /// How many more callers ask for the outer key.
    callers: u32,
}

#[distributed_lock(key = "account:<id>", wait = "forever")]
async fn with_account(id: u32, work: impl Future<Output = ()>) -> Result<(), LockError> {
    work.await;
    Ok(())
}

async fn next_line() {
    let _ = spawn_blocking(|| stdin().lines().next()).await;
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        url,
        outer,
        inner,
        callers,
    } = Arguments::parse();
    tracing_subscriber::fmt().without_time().compact().init();
    let recorder = DebuggingRecorder::new();
    let gauges = recorder.snapshotter();
    recorder.install()?;
    lock_runtime::set_global(LockManager::connect(url).await?)?;

    let (go, cue) = tokio::sync::oneshot::channel();
    tokio::spawn(with_account(outer, async move {
        println!("held");
        let _ = cue.await;
        let nested = credit(inner).await;
        println!("ended {nested:?}");
    }));
    next_line().await;
    for _ in 0..callers {
        tokio::spawn(with_account(outer, async {}));
    }
    let _ = go.send(());

    next_line().await;
    for (key, _, _, value) in gauges.snapshot().into_vec() {
        if let DebugValue::Gauge(value) = value {
            let labels = key.key().labels().map(|label| label.value());
            println!(
                "gauge {} {} {value}",
                key.key().name(),
                String::from_iter(labels)
            );
        }
    }
    println!("gauge end");
    next_line().await;
    Ok(())
}

#[distributed_lock(key = "account:<other>", wait = "forever")]
async fn credit(other: u32) -> Result<(), LockError> {
    Ok(())
}

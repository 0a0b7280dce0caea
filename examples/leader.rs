//! One of several processes leads, and the others find its address. Start a few copies with
//! `REDIS_URL` set, and stop the leader with Ctrl-C, or with `kill -9`.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use futures_util::StreamExt;
use lock_runtime::{Held, LockError, LockManager};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tracing::info;

const KEY: &str = "leader:scheduler";
/// How long no one leads after a crash.
const LEASE: Duration = Duration::from_secs(3);
const GRACE: Duration = Duration::from_secs(10);

async fn stand(locks: &LockManager, listener: &TcpListener) -> anyhow::Result<()> {
    let address = listener.local_addr()?.to_string();
    info!("standing at {address}");
    let candidate = locks.lock(KEY).lease(LEASE).note(address);
    match candidate.lead(|held| serve(listener, held)).await {
        Ok(served) => Ok(served?),
        Err(LockError::ShutDown { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The leader's work: it tells each caller its term.
async fn serve(listener: &TcpListener, held: Held) -> std::io::Result<()> {
    let term = Term::begin(held.fencing_token());
    loop {
        let (mut caller, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            // Returning now hands over at once, where the shutdown would wait for its whole grace.
            () = held.stopping() => return Ok(()),
        };
        // A caller that has left is no reason to step down.
        let _ = caller.write_all(format!("{}\n", term.0).as_bytes()).await;
    }
}

/// A loss drops the body at an await, so what must follow every term belongs in a `Drop`.
struct Term(u64);

impl Term {
    fn begin(token: u64) -> Self {
        info!("began term {token}");
        Self(token)
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        info!("ended term {}", self.0);
    }
}

/// Logs each change of the leader's address.
async fn follow(locks: &LockManager) {
    let mut known = None;
    let mut states = locks.watch(KEY);
    while let Some(state) = states.next().await {
        // In an outage no leader is known.
        let lock = state.ok().flatten();
        let address = lock.and_then(|lock| Some(lock.holders.first()?.note()?.to_owned()));
        if address != known {
            match &address {
                Some(address) => info!("the leader is at {}", address.escape_debug()),
                None => info!("no leader is known"),
            }
            known = address;
        }
    }
}

async fn run() -> anyhow::Result<()> {
    let stop = common::stop_signal()?;
    let locks = common::set_up_locks().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let follow_until_stopped = async {
        tokio::select! {
            () = follow(&locks) => {}
            () = stop => {}
        }
        locks.shutdown(GRACE).await;
        Ok(())
    };
    tokio::try_join!(stand(&locks, &listener), follow_until_stopped)?;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    common::exit_code(run().await)
}

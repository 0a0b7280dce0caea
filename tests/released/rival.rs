//! A process of an earlier release that calls on the keys which `chaos kept-keys` names.
//!
//! Each line of its input has keys and a wait. It answers with when it entered each key, or with
//! `null` where it found the key busy. Any other error ends it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use lock_runtime::{LockManager, Mode};

use crate::history::now;

#[derive(clap::Args)]
pub struct Orders {
    locks_url: String,
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Access {
    Write,
    Read,
    Permit,
}

#[tokio::main(worker_threads = 1)]
pub async fn run(orders: &Orders) -> Result<()> {
    let locks = LockManager::connect(&orders.locks_url).await?;
    println!("connected");
    for line in std::io::stdin().lines() {
        let (keys, wait): (Vec<String>, Duration) = serde_json::from_str(&line?)?;
        let calls = keys.iter().map(|key| call(&locks, key, orders.access, wait));
        let entered = BTreeMap::from_iter(keys.iter().zip(try_join_all(calls).await?));
        println!("entered {}", serde_json::to_string(&entered)?);
    }
    Ok(())
}

async fn call(locks: &LockManager, key: &str, access: Access, wait: Duration) -> Result<Option<u64>> {
    let lock = locks.lock(key).wait(wait);
    let lock = match access {
        Access::Write => lock,
        Access::Read => lock.mode(Mode::Read),
        Access::Permit => lock.permits(2),
    };
    match lock.run(async |_| now()).await {
        Err(error) if error.is_busy() => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

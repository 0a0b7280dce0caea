//! Run this twice at once, and the two take turns: `cargo run -p sqlite-store -- locks.db`

use std::error::Error;
use std::time::Duration;

use lock_runtime::{LockError, LockManager, distributed_lock};
use sqlite_store::Sqlite;

#[distributed_lock(key = "demo", lease = "10s", wait = "30s")]
async fn take_turn() -> Result<(), LockError> {
    println!("process {} enters", std::process::id());
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("process {} leaves", std::process::id());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a database file")?;
    lock_runtime::set_global(
        LockManager::builder_for(Sqlite::new(path))
            .connect()
            .await?,
    )?;
    Ok(take_turn().await?)
}

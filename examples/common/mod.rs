//! What the examples share: their lock manager and an SQLite file.
#![allow(dead_code, reason = "no example uses all of it")]

mod database;

use std::process::ExitCode;

use lock_runtime::{LockError, LockManager};

#[allow(unused_imports, reason = "not every example has a database")]
pub use database::Database;

/// The server that `REDIS_URL` names, unless it is unset or blank.
pub fn redis_url() -> Option<String> {
    let url = std::env::var_os("REDIS_URL")?;
    Some(url.to_string_lossy().trim().to_owned()).filter(|url| !url.is_empty())
}

/// Sets the global manager: on Redis if `REDIS_URL` is set, and otherwise in memory.
pub async fn set_up_locks() -> Result<LockManager, LockError> {
    let locks = match redis_url() {
        Some(url) => LockManager::connect(url).await?,
        None => {
            println!("REDIS_URL is not set: using the in-memory manager, in this one process.");
            LockManager::in_memory()
        }
    };
    lock_runtime::set_global(locks.clone())?;
    Ok(locks)
}

/// Reports an error on one line.
pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

#![deny(warnings)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job:<id>")]
async fn unused_argument(id: u64, name: String) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", guard = held)]
async fn unused_guard() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job:<id>")]
async fn needless_mut(mut id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {
    let _ = (unused_argument, unused_guard, needless_mut);
}

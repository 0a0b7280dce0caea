use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job", mode = "read", permits = 3)]
async fn mode_and_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", guard = held, when = true)]
async fn guard_and_when() -> Result<(), LockError> {
    held.lost().await;
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "2m", max_hold = "1m")]
async fn min_over_max() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", guard = id)]
async fn guard_hides_an_argument(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}

use lock_runtime::{Held, LockError, distributed_lock};

#[distributed_lock(key = "outer")]
pub async fn copies_a_guard(locks: &lock_runtime::LockManager) -> Result<Held, LockError> {
    let guard = locks.lock("job").acquire().await?;
    Ok(guard.clone())
}

fn main() {}

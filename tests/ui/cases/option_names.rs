use lock_runtime::{LockError, distributed_lock};

#[distributed_lock]
async fn no_options() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(lease = "30s")]
async fn no_key() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock("job")]
async fn unnamed() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", leese = "30s")]
async fn misspelt() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", waitTime = "5s")]
async fn from_redisson() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", fair = true)]
async fn nothing_near() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "1s", wait = "2s")]
async fn repeated() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", key = "other")]
async fn repeated_key() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", guard)]
async fn no_value() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait: "1s")]
async fn colon() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "1s" lease = "2s")]
async fn no_comma() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", 5)]
async fn not_a_name() -> Result<(), LockError> {
    Ok(())
}

fn main() {}

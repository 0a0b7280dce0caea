use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job", lease = "30")]
async fn no_unit() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = 30)]
async fn number() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = 30s)]
async fn no_quotes() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "1m 30")]
async fn last_unit_missing() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "5M")]
async fn minutes_or_months() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "30 secz")]
async fn unknown_unit() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "PT30S")]
async fn iso() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "-1s")]
async fn negative() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait = true)]
async fn boolean() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "0s")]
async fn zero() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "1us")]
async fn too_short() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "31d")]
async fn too_long() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "99999999999999999999s")]
async fn huge() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "forever")]
async fn endless_lease() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", max_hold = "forever")]
async fn endless_max_hold() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "forever")]
async fn endless_min_hold() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", max_hold = "0s")]
async fn zero_max_hold() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "1y")]
async fn long_min_hold() -> Result<(), LockError> {
    Ok(())
}

fn main() {}

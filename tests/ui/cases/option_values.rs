use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job", mode = "shared")]
async fn unknown_mode() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", on_lost = finish)]
async fn unquoted_choice() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", permits = 0)]
async fn no_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", permits = -1)]
async fn negative_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", permits = "3")]
async fn quoted_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", renew = "false")]
async fn quoted_bool() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", when = "#id > 0")]
async fn quoted_condition() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", manager = "locks")]
async fn quoted_manager() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", crate = 1)]
async fn not_a_path() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", guard = "held")]
async fn quoted_guard() -> Result<(), LockError> {
    held.lost().await;
    Ok(())
}

#[distributed_lock(key = "job", or_else = false)]
async fn or_else_is_a_literal() -> bool {
    true
}

fn main() {}

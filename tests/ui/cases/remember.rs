use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job", remember = "500ms")]
async fn too_short(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", remember = "forever")]
async fn forever(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", remember = true)]
async fn as_a_flag(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", idempotent = "1h")]
async fn by_another_name(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ["a", "b"], remember = "1h")]
async fn list(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", remember = "1h", mode = "read")]
async fn shared(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", permits = 2, remember = "1h")]
async fn permits(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", remember = "1h", min_hold = "1m")]
async fn min_hold(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", remember = "1h", await_release = false)]
async fn early(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", remember = "1h")]
async fn borrows(name: &str) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ["a", "b"], resume = id)]
async fn resumes_a_list(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", resume = id, permits = 2)]
async fn resumes_shared(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", resume = "id")]
async fn resumes_text(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}

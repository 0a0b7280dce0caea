use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job", lease = seconds)]
async fn lease(seconds: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", when = count)]
async fn when(count: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", permits = name)]
async fn permits(name: &str) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", manager = url)]
async fn manager(url: String) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", or_else = |_| "busy")]
async fn or_else_returns_another_type() -> u64 {
    1
}

#[distributed_lock(key = "job", or_else = ())]
async fn or_else_is_a_value() {
    println!();
}

#[distributed_lock(key = "job", or_else = |_| name.len())]
async fn or_else_uses_what_the_body_owns(name: String) -> usize {
    name.into_bytes().len()
}

fn main() {}

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job", blocking = true)]
async fn already_async() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", blocking = false)]
fn turned_off() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", blocking = cfg!(unix))]
fn computed() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", blocking = true, on_cancel = "finish")]
fn cancelled() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", blocking = true)]
const fn constant() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job", blocking = true)]
fn returns_a_future() -> impl Future<Output = ()> {
    async {}
}

#[distributed_lock(key = "job", blocking = true)]
fn no_room_for_the_error() -> u8 {
    1
}

#[distributed_lock(key = "job", blocking = true)]
fn wrong_value() -> Result<u8, LockError> {
    Ok("one")
}

#[distributed_lock(key = "job", blocking = true, or_else = |_| 0)]
fn wrong_value_with_or_else() -> u8 {
    "one"
}

fn main() {}

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job")]
async fn wrong_value() -> Result<u64, LockError> {
    1
}

#[distributed_lock(key = "job")]
async fn changes_an_immutable_argument(id: u64) -> Result<u64, LockError> {
    id += 1;
    Ok(id)
}

fn main() {}

use lock_runtime::{LockError, distributed_lock};

struct User {
    id: u64,
}

#[distributed_lock(key = "user:<user.idd>")]
async fn unknown_field(user: &User) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<user>")]
async fn no_display(user: User) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<id>")]
async fn option(id: Option<u64>) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<ids>")]
async fn collection(ids: &[u64]) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ["user:<id..>"])]
async fn not_a_collection(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ["user:<ids..>"])]
async fn iterator(ids: impl Iterator<Item = u64>) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ["user:<users..>"])]
async fn items_without_display(users: Vec<User>) -> Result<(), LockError> {
    Ok(())
}

fn main() {}

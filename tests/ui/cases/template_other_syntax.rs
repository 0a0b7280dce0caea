use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "coupon:{id}")]
async fn format(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:{id:?}")]
async fn debug_format(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:{}")]
async fn positional(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:#id")]
async fn spring(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:#couponId")]
async fn spring_camel_case(coupon_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:${id}")]
async fn shell(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:#{id}")]
async fn ruby(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:<<id>>")]
async fn doubled(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "{user.0}:cart:<id>")]
async fn hash_tag(user: (u64,), id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:#{code.trim().toLowerCase()}")]
async fn chain_of_calls(code: &str) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:{ids[index]}")]
async fn indexed(ids: &[u64], index: usize) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:${id:none}")]
async fn with_a_default(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:%s")]
async fn printf(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "coupon:#p0")]
async fn spring_positional(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}

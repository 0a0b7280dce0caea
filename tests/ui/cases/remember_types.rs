use lock_runtime::{LockError, distributed_lock};

struct Receipt;

#[distributed_lock(key = "job", remember = "1h")]
async fn not_serde() -> Result<Receipt, LockError> {
    Ok(Receipt)
}

#[distributed_lock(key = "job", remember = "1h")]
async fn borrowed() -> Result<&'static str, LockError> {
    Ok("done")
}

#[distributed_lock(key = "job", remember = "1h", or_else = |_| None)]
async fn no_result() -> Option<u64> {
    Some(1)
}

#[distributed_lock(key = "job", remember = "1h", blocking = true)]
fn blocking() -> Result<Receipt, LockError> {
    Ok(Receipt)
}

#[distributed_lock(key = "job", resume = voucher)]
async fn not_a_voucher(voucher: String) -> Result<(), LockError> {
    Ok(())
}

fn main() {}

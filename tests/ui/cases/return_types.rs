use lock_runtime::distributed_lock;

struct AppError;

#[distributed_lock(key = "job")]
async fn nothing() {
    println!();
}

#[distributed_lock(key = "job")]
async fn plain_value() -> Option<u64> {
    None
}

#[distributed_lock(key = "job")]
async fn no_conversion() -> Result<(), AppError> {
    Ok(())
}

#[async_trait::async_trait]
trait Jobs {
    #[distributed_lock(key = "job")]
    async fn under_async_trait(&self) -> Result<(), AppError> {
        Ok(())
    }

    #[distributed_lock(key = "job")]
    async fn nothing_under_async_trait(&self) {}
}

fn main() {}

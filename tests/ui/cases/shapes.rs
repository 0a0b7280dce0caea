use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "job")]
fn blocking() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "job")]
fn returns_a_future() -> impl Future<Output = Result<(), LockError>> {
    async { Ok(()) }
}

#[distributed_lock(key = "job")]
fn returns_a_boxed_future() -> std::pin::Pin<Box<dyn Future<Output = Result<(), LockError>>>> {
    Box::pin(async move { Ok(()) })
}

#[distributed_lock(key = "job")]
fn rewritten_beyond_recognition<'async_trait>() -> impl Future<Output = ()> {
    Box::pin(async move {})
}

#[distributed_lock(key = "job", or_else = |_| ())]
fn written_by_hand<'async_trait>() -> impl Future<Output = ()> {
    Box::pin(async move {
        println!("this must not run unlocked");
        let _: () = std::future::ready(()).await;
    })
}

#[distributed_lock(key = "job")]
struct Jobs;

trait Job {
    #[distributed_lock(key = "job")]
    async fn declared(&self) -> Result<(), LockError>;
}

#[distributed_lock(key = "job")]
impl Job for Jobs {
    async fn declared(&self) -> Result<(), LockError> {
        Ok(())
    }
}

// Each item is still there.
fn main() {
    let _ = (blocking(), returns_a_future(), Jobs.declared());
}

use lock_runtime::{LockError, distributed_lock};

struct Shop {
    id: u64,
}

impl Shop {
    #[distributed_lock(key = "shop:<self.id>")]
    async fn unfinished(&self) -> Result<(), LockError> {
        let _id = self.;
        Ok(())
    }
}

// The method is still there.
fn main() {
    let _ = Shop { id: 1 }.unfinished();
}

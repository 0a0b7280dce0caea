//! The fences of holders that follow one another.

use lock_runtime::{LockManager, Sql};

/// The fences of one key's holders, in their order.
pub fn fences<const COUNT: usize>(sql: Sql) -> [String; COUNT] {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(take_fences(sql))
}

/// As [`fences`], inside a runtime.
pub async fn take_fences<const COUNT: usize>(sql: Sql) -> [String; COUNT] {
    let locks = LockManager::in_memory();
    let mut fences = [const { String::new() }; COUNT];
    for fence in &mut fences {
        let held = locks.lock("k").acquire().await.unwrap();
        *fence = held.fence(sql).unwrap();
        held.release().await.unwrap();
    }
    fences
}

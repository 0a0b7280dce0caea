//! The attribute adds no bound, no eager work, and little size.

use std::cell::Cell;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, distributed_lock};

use crate::probe::{Outcome, holds, holds_in, probe};

#[tokio::test]
async fn send_and_sync_are_kept() -> Outcome {
    #[distributed_lock(
        key = ["<name>:<ids..>"],
        manager = Rc::new(locks.clone()),
        when = *Rc::new(true),
        or_else = |_| Ok(name),
    )]
    async fn borrowing<'a>(locks: &LockManager, name: &'a str, ids: &[u8]) -> Outcome<&'a str> {
        probe().await;
        Ok(name)
    }

    #[distributed_lock(key = "cell")]
    async fn send_only(cell: Cell<u8>) -> Outcome<Cell<u8>> {
        probe().await;
        Ok(cell)
    }

    fn sync<T: Sync>(_: &T) {}

    #[distributed_lock(key = "k")]
    async fn idle() -> Outcome {
        Ok(())
    }

    sync(&idle());
    let spawned = tokio::spawn(async {
        let (locks, name) = (TestLocks::new(), "a".to_owned());
        holds_in(&locks, &["a:1"], borrowing(&locks.manager(), &name, &[1])).await?;
        holds(&["cell"], send_only(Cell::new(1))).await.map(drop)
    });
    spawned.await.unwrap()
}

#[tokio::test]
async fn send_is_not_demanded() -> Outcome {
    #[distributed_lock(key = "k:<shared>", or_else = |_| Ok(shared.clone()))]
    async fn local(shared: &Rc<u8>) -> Outcome<Rc<u8>> {
        let copy = shared.clone();
        probe().await;
        Ok(copy)
    }

    assert_eq!(*holds(&["k:1"], local(&Rc::new(1))).await?, 1);
    Ok(())
}

#[tokio::test]
async fn options_are_evaluated_once_at_the_first_poll() -> Outcome {
    #[distributed_lock(key = "k", permits = count.fetch_add(1, Ordering::Relaxed) + 1)]
    async fn counted(count: &AtomicU32) -> Outcome {
        probe().await;
        Ok(())
    }

    let count = AtomicU32::new(0);
    let call = counted(&count);
    assert_eq!(count.load(Ordering::Relaxed), 0);
    holds(&["k"], call).await?;
    assert_eq!(count.load(Ordering::Relaxed), 1);
    Ok(())
}

#[test]
fn each_locked_call_adds_under_a_kibibyte() {
    async fn large() -> Outcome {
        let buffer = [0_u8; 8192];
        tokio::task::yield_now().await;
        black_box(&buffer);
        Ok(())
    }

    #[distributed_lock(key = "inner:<id>")]
    async fn inner(id: u64) -> Outcome {
        large().await
    }

    #[distributed_lock(key = "outer:<id>", guard = _held, or_else = |_| Ok(()))]
    async fn outer(id: u64) -> Outcome {
        inner(id).await
    }

    #[distributed_lock(key = "empty:<id>")]
    async fn empty(id: u64) -> Outcome {
        Ok(())
    }

    let sizes = [
        size_of_val(&large()),
        size_of_val(&inner(1)),
        size_of_val(&outer(1)),
    ];
    assert!(sizes[1] - sizes[0] < 512, "{sizes:?}");
    assert!(sizes[2] - sizes[1] < 512, "{sizes:?}");
    assert!(size_of_val(&empty(1)) < 512, "{}", size_of_val(&empty(1)));
}

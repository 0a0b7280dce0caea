//! Following who holds a key.

use futures_util::{Stream, StreamExt};
use lock_runtime::{Holder, LockError, LockInfo};

use crate::harness::Managers;
use crate::support::*;

cases![
    watching:
    a_watcher_sees_each_state_that_lasts,
    a_watch_ends_at_shutdown_or_with_a_bad_key,
];

type Item = Result<Option<LockInfo>, LockError>;

async fn next_holder(watch: &mut (impl Stream<Item = Item> + Unpin)) -> Option<Holder> {
    let info = within(LONG, "it sees a change", watch.next()).await;
    let mut info = info.unwrap().unwrap()?;
    assert_eq!(info.key, "k");
    info.holders.pop()
}

async fn a_watcher_sees_each_state_that_lasts(Managers { a, b, c }: Managers) {
    let mut watch = c.watch("k");
    assert_eq!(next_holder(&mut watch).await, None);
    let guard = a.lock("k").note("a").acquire().await.unwrap();
    // A newcomer doesn't get what an earlier look has found.
    for watch in [&mut c.watch("k"), &mut watch] {
        assert_eq!(next_holder(watch).await.unwrap().note(), Some("a"));
    }

    // Those who only wait change nothing.
    stays_busy(b.lock("k"), ms(700)).await;
    guard.detach(HOUR).await.unwrap();
    assert!(next_holder(&mut watch).await.unwrap().is_detached());
    a.force_release("k").await.unwrap();
    assert_eq!(next_holder(&mut watch).await, None);
}

async fn a_watch_ends_at_shutdown_or_with_a_bad_key(Managers { a, .. }: Managers) {
    let items: Vec<_> = a.watch(" ").collect().await;
    let [refusal] = <[_; 1]>::try_from(items).unwrap();
    assert_refused(refusal, "blank");

    let mut watch = a.watch("k");
    assert_eq!(next_holder(&mut watch).await, None);
    within(LONG, "a watcher holds up no shutdown", a.shutdown(HOUR)).await;
    assert!(watch.next().await.is_none() && a.watch("k").next().await.is_none());
}

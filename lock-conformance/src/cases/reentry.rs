//! Re-entry follows the call chain.

use std::future::pending;

use lock_runtime::{LossReason, Mode};
use tokio::time::sleep;

use crate::harness::Managers;
use crate::support::*;

cases![
    reentry:
    a_nested_call_shares_the_token_and_frees_nothing,
    nested_calls_under_join_take_turns,
    a_spawned_task_a_guard_and_another_manager_inherit_nothing,
    a_nested_call_that_outlives_the_outer_keeps_the_key,
    a_loss_ends_the_nested_call_too,
    a_writer_may_call_a_reader_but_a_reader_no_writer,
];

async fn a_nested_call_shares_the_token_and_frees_nothing(Managers { a, b, .. }: Managers) {
    let call = a.lock("k").run(async |outer| {
        let inner = a.lock("k").lease(ms(100)).renew(false).run(async |inner| {
            sleep(ms(200)).await;
            inner.fencing_token()
        });
        assert_eq!(inner.await.unwrap(), outer.fencing_token());
        assert!(outer.is_held());
        assert_busy(b.lock("k")).await;
    });
    call.await.unwrap();
    assert!(is_free(&b, "k").await);
}

async fn nested_calls_under_join_take_turns(Managers { a, .. }: Managers) {
    let occupancy = Occupancy::default();
    let inner = || a.lock("k").run(|_| occupancy.during(sleep(ms(20))));
    let outer = a
        .lock("k")
        .try_run(async |_| tokio::try_join!(inner(), inner(), inner()));
    outer.await.unwrap();
    assert_eq!(occupancy.most(), 1);
}

async fn a_spawned_task_a_guard_and_another_manager_inherit_nothing(
    Managers { a, b, .. }: Managers,
) {
    let call = a.lock("k").run(async |_| {
        let spawned = tokio::spawn(a.lock("k").run(async |_| ())).await.unwrap();
        assert!(spawned.unwrap_err().is_busy());
        assert!(b.lock("k").run(async |_| ()).await.unwrap_err().is_busy());
        assert_busy(a.lock("k")).await;
    });
    call.await.unwrap();

    let _guard = hold(&a, "k").await;
    assert!(a.lock("k").run(async |_| ()).await.unwrap_err().is_busy());
}

async fn a_nested_call_that_outlives_the_outer_keeps_the_key(Managers { a, b, .. }: Managers) {
    let (finish, finished) = tokio::sync::oneshot::channel::<()>();
    let mut inner = Box::pin(a.lock("k").run(|_| finished));
    let outer = a
        .lock("k")
        .run(async |_| assert!(futures_util::poll!(&mut inner).is_pending()));
    outer.await.unwrap();
    assert_busy(b.lock("k")).await;
    finish.send(()).unwrap();
    inner.await.unwrap().unwrap();
    assert!(is_free(&b, "k").await);
}

async fn a_loss_ends_the_nested_call_too(Managers { a, b, .. }: Managers) {
    let lose = async |_| {
        b.force_release("k").await.unwrap();
        pending::<()>().await;
    };
    let outer = a.lock("k").on_lost(lock_runtime::OnLost::Finish);
    let inner = outer.run(|_| a.lock("k").run(lose)).await.unwrap();
    assert_lost(inner, LossReason::Removed);
}

async fn a_writer_may_call_a_reader_but_a_reader_no_writer(Managers { a, .. }: Managers) {
    let read = || a.lock("k").mode(Mode::Read);
    let write = || a.lock("k").wait(LONG);
    write().try_run(|_| read().run(async |_| ())).await.unwrap();
    read().try_run(|_| read().run(async |_| ())).await.unwrap();
    assert_refused(
        read().try_run(|_| write().run(async |_| ())).await,
        "upgraded",
    );
    let permit = a.lock("k").permits(2);
    assert_refused(
        permit.try_run(|_| write().run(async |_| ())).await,
        "upgraded",
    );
}

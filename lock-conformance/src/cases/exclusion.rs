//! One holder, in a fair order, with rising tokens.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use lock_runtime::LockError;
use tokio::task::yield_now;

use crate::harness::Managers;
use crate::support::*;

cases![
    exclusion:
    tasks_of_several_processes_never_overlap_and_tokens_rise,
    branches_of_one_join_never_overlap,
    busy_names_the_holder_and_skips_the_body,
    a_wait_ends_as_busy_and_leaves_the_line,
    tasks_of_one_process_enter_in_order_of_arrival,
    processes_enter_in_order_of_arrival,
    a_process_that_relocks_at_once_does_not_starve_another,
    cancelling_the_first_in_line_lets_in_the_second,
    a_waiter_that_is_not_polled_is_passed_and_enters_later,
    any_text_is_a_key_of_its_own,
    requests_beyond_the_limits_are_refused,
];

async fn tasks_of_several_processes_never_overlap_and_tokens_rise(Managers { a, b, c }: Managers) {
    let shared = Arc::new((Occupancy::default(), Mutex::new(Vec::new())));
    let tasks = [a, b, c].into_iter().cycle().take(12).map(|locks| {
        let shared = shared.clone();
        tokio::spawn(async move {
            let (occupancy, tokens) = &*shared;
            for _ in 0..25 {
                let call = locks.lock("k").wait(LONG).run(|held| {
                    tokens.lock().unwrap().push(held.fencing_token());
                    occupancy.during(yield_now())
                });
                call.await.unwrap();
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(shared.0.most(), 1);
    let tokens = shared.1.lock().unwrap();
    assert_eq!(tokens.len(), 300);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    assert!(tokens[299] < 1 << 53);
}

async fn branches_of_one_join_never_overlap(Managers { a, .. }: Managers) {
    let occupancy = Occupancy::default();
    let body = |_| occupancy.during(tokio::time::sleep(ms(20)));
    let calls = (0..4).map(|_| a.lock("k").wait(LONG).run(body));
    join_all(calls).await.into_iter().for_each(Result::unwrap);
    assert_eq!(occupancy.most(), 1);
}

async fn busy_names_the_holder_and_skips_the_body(Managers { a, b, .. }: Managers) {
    let (_guard, line) = (a.lock("k").acquire().await.unwrap(), line!());
    for locks in [&a, &b] {
        let outcome = locks.lock("k").run(async |_| panic!("it ran")).await;
        let Err(LockError::Busy { key, holder, .. }) = outcome else {
            panic!("not busy");
        };
        assert_eq!(key, "k");
        assert_eq!(holder.pid(), Some(std::process::id()));
        assert_eq!(holder.function(), Some(&*format!("{}:{line}", file!())));
        assert!(holder.host().is_some_and(|host| !host.is_empty()));
        let now = SystemTime::now();
        assert!((now - LONG..now + LONG).contains(&holder.since().unwrap()));
    }
}

async fn a_wait_ends_as_busy_and_leaves_the_line(Managers { a, b, .. }: Managers) {
    let guard = hold(&a, "k").await;
    within(ms(2700), "the wait ends", stays_busy(b.lock("k"), ms(700))).await;
    in_line(&a, "k", 0).await;
    guard.release().await.unwrap();
    assert!(is_free(&b, "k").await);
}

async fn tasks_of_one_process_enter_in_order_of_arrival(Managers { a, b, .. }: Managers) {
    let guard = hold(&b, "k").await;
    let order = Mutex::new(Vec::new());
    let mut calls = Vec::new();
    for index in 0..100 {
        let order = &order;
        // Unequal leases keep some of them from being handed the lock directly.
        let lock = a.lock("k").lease(LONG + ms(index / 30)).wait(LONG);
        calls.push(Box::pin(
            lock.run(async move |_| order.lock().unwrap().push(index)),
        ));
        assert!(futures_util::poll!(calls.last_mut().unwrap()).is_pending());
    }
    let (released, outcomes) = tokio::join!(guard.release(), join_all(calls));
    released.unwrap();
    outcomes.into_iter().for_each(Result::unwrap);
    // On a stalled machine a few may miss their offer and come later.
    let order = order.lock().unwrap();
    let late = order.windows(2).filter(|pair| pair[0] > pair[1]).count();
    assert!(order.len() == 100 && late <= 3, "{order:?}");
}

async fn processes_enter_in_order_of_arrival(Managers { a, b, c }: Managers) {
    let guard = hold(&a, "k").await;
    let first = spawn_waiter(c.lock("k"));
    in_line(&a, "k", 1).await;
    let second = spawn_waiter(b.lock("k"));
    in_line(&a, "k", 2).await;
    guard.release().await.unwrap();
    assert_busy(a.lock("k")).await;

    let first = first.await.unwrap();
    assert!(!second.is_finished());
    drop(first);
    drop(second.await.unwrap());
}

async fn a_process_that_relocks_at_once_does_not_starve_another(Managers { a, b, .. }: Managers) {
    let greedy = || async {
        loop {
            let body = |_| tokio::time::sleep(ms(1));
            a.lock("k").wait(LONG).run(body).await.unwrap();
        }
    };
    let modest = async {
        for _ in 0..10 {
            b.lock("k").wait(ms(5000)).run(async |_| ()).await.unwrap();
        }
    };
    tokio::select! {
        _ = join_all([greedy(), greedy(), greedy()]) => {}
        () = modest => {}
    }
}

async fn cancelling_the_first_in_line_lets_in_the_second(Managers { a, b, c }: Managers) {
    let guard = hold(&a, "k").await;
    let mut first = Box::pin(b.lock("k").wait(LONG).acquire());
    assert!(futures_util::poll!(&mut first).is_pending());
    in_line(&a, "k", 1).await;
    let second = spawn_waiter(c.lock("k"));
    in_line(&a, "k", 2).await;
    guard.release().await.unwrap();
    drop(first);
    drop(within(ms(2000), "the second enters", second).await.unwrap());
}

async fn a_waiter_that_is_not_polled_is_passed_and_enters_later(Managers { a, b, .. }: Managers) {
    for other in [&a, &b] {
        let guard = hold(&a, "k").await;
        let mut idle = Box::pin(a.lock("k").wait(LONG).acquire());
        assert!(futures_util::poll!(&mut idle).is_pending());
        guard.release().await.unwrap();

        let passer = within(ms(2000), "it is passed", spawn_waiter(other.lock("k")));
        let passer = passer.await.unwrap();
        assert!(futures_util::poll!(&mut idle).is_pending());
        let token = passer.fencing_token();
        passer.release().await.unwrap();
        let late = idle.await.unwrap();
        assert!(late.fencing_token() > token);
        late.release().await.unwrap();
    }
}

async fn any_text_is_a_key_of_its_own(Managers { a, b, .. }: Managers) {
    let longest = "k".repeat(8 * 1024);
    let keys = [
        "7", "{a}", "{}", "a}b{", "a b", " a", "a\nb", "*", "a\0", "券", "']]--", &longest,
    ];
    let mut guards = Vec::new();
    for key in keys {
        guards.push(hold(&a, key).await);
    }
    for (key, guard) in keys.into_iter().zip(guards) {
        assert_busy(b.lock(key)).await;
        let waiter = spawn_waiter(b.lock(key));
        in_line(&a, key, 1).await;
        guard.release().await.unwrap();
        waiter.await.unwrap().release().await.unwrap();
    }
}

async fn requests_beyond_the_limits_are_refused(Managers { a, .. }: Managers) {
    let refusals = [
        (a.lock(" \t"), "blank"),
        (a.lock("k".repeat(8 * 1024 + 1)), "8 KiB"),
        (a.lock_all([""; 0]), "no keys"),
        (a.lock_all((0..1001).map(|n| n.to_string())), "1,000"),
        (a.lock("k").lease(ms(99)), "100ms"),
        (a.lock("k").lease(Duration::MAX), "30 days"),
        (a.lock("k").min_hold(Duration::MAX), "30 days"),
        (a.lock("k").max_hold(ms(1)).min_hold(ms(2)), "max_hold"),
        (a.lock("k").permits(0), "at least 1"),
        (a.lock("k").when(false), "when(false)"),
    ];
    for (lock, words) in refusals {
        assert_refused(lock.acquire().await, words);
    }
    let boundless = a.lock("k").wait(Duration::MAX).max_hold(Duration::MAX);
    boundless.run(async |_| ()).await.unwrap();
}

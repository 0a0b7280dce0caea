//! Connections are opened in time, kept alive, and all lead to one server.

use lock_runtime::{LockManager, LossReason};
use lock_testkit::{Proxy, Redis, eventually};
use tokio::time::sleep;

use super::access::documented_user;
use crate::support::*;

#[tokio::test]
async fn with_new_connections_refused_holds_are_renewed_and_dropped_guards_freed() {
    let redis = Redis::start();
    let _replica = redis.start_replica();
    let rival = connect(&redis.url()).await;
    for replica_acks in [0, 1] {
        let proxy = Proxy::to(redis.port());
        let builder = LockManager::builder(proxy.url()).replica_acks(replica_acks);
        let locks = builder.connect_lazy().unwrap();
        let first = locks.lock("renewed").lease(ms(1500)).wait(LONG);
        let renewed = first.acquire().await.unwrap();
        proxy.refuse_new();
        let dropped = hold(&locks, "dropped").await;
        stays_busy(rival.lock("renewed"), ms(2000)).await;
        renewed.release().await.unwrap();
        drop(dropped);
        emptied(&redis).await;
    }
}

#[tokio::test]
async fn nothing_is_granted_while_the_watchdog_has_no_connection() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let locks = connect(&proxy.url()).await;
    eventually("the watchdog has connected", async || {
        proxy.accepted() >= 3 && redis.info("connected_clients") == "3"
    })
    .await;
    let watchdogs: String = redis.query(&["CLIENT", "LIST"]);
    // With a `max_hold` the lock is passed on through the server.
    let guard = locks.lock("passed").max_hold(LONG).acquire().await.unwrap();
    let successor = spawn_waiter(locks.lock("passed"));

    proxy.refuse_new();
    for client in watchdogs.lines() {
        redis.query::<()>(&["CLIENT", "KILL", "ID", client_id(client)]);
    }
    eventually("calls are turned away", async || {
        let outcome = locks.lock("k").run(async |_| ()).await;
        outcome.is_err_and(|error| error.to_string().contains("no connection for renewals"))
    })
    .await;
    guard.release().await.unwrap();
    assert_eq!(redis.keys(), [""; 0]);
    proxy.heal();
    successor.await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_notice_hands_nothing_over_while_the_watchdog_has_no_connection() {
    let redis = Redis::start();
    let rival = connect(&documented_user(&redis, &[])).await;
    let guard = hold(&rival, "lock:k").await;
    let proxy = Proxy::to(redis.port());
    let locks = connect(&proxy.url()).await;
    subscribed(&redis, 2).await;
    // Until a lock is asked for, the manager has only the watchdog's connection.
    let mut admin = redis.connect().unwrap();
    let mut watchdogs = Vec::new();
    eventually("the watchdog has connected", async || {
        let list = redis::cmd("CLIENT").arg(&["LIST", "TYPE", "normal"]).take();
        let clients: String = list.query(&mut admin).unwrap();
        let ours = clients
            .lines()
            .filter(|line| line.contains(" cmd=ping user=default"));
        watchdogs = ours.map(|line| client_id(line).to_owned()).collect();
        watchdogs.len() == 1
    })
    .await;
    let waiter = spawn_waiter(locks.lock("lock:k"));
    in_line(&rival, "lock:k", 1).await;

    proxy.refuse_new();
    for id in &watchdogs {
        redis.query::<()>(&["CLIENT", "KILL", "ID", id]);
    }
    eventually("it has noticed", async || locks.ready().await.is_err()).await;
    guard.release().await.unwrap();
    // The waiter's entry became a hold, which it must not use while it can't renew it.
    stays_busy(rival.lock("lock:k"), ms(1500)).await;
    assert!(!waiter.is_finished());
    proxy.heal();
    waiter.await.unwrap().release().await.unwrap();
}

/// From a line of `CLIENT LIST`.
fn client_id(line: &str) -> &str {
    line.split(['=', ' ']).nth(1).unwrap()
}

#[tokio::test]
async fn idle_connections_outlive_a_nat_that_forgets() {
    let Proxied {
        server: _redis,
        proxy,
        locks,
        ..
    } = Proxied::<Redis>::start().await;
    proxy.forget_idle_after(ms(4000));
    sleep(ms(5000)).await;
    proxy.refuse_new();
    let lock = locks.lock("k").lease(ms(1500));
    lock.run(|_| sleep(ms(1600))).await.unwrap();
    assert_eq!(proxy.forgotten(), 0);
}

#[tokio::test]
async fn a_server_that_is_slow_but_answers_gets_no_new_connections() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let builder = LockManager::builder(proxy.url()).request_timeout(LONG);
    let locks = builder.connect().await.unwrap();
    let cycle = || locks.lock("k").wait(LONG).run(async |_| ());
    cycle().await.unwrap();
    proxy.delay_replies(ms(700));
    // The first slow reply can't be told from a dead connection.
    cycle().await.unwrap();
    let before = proxy.accepted();
    for _ in 0..3 {
        cycle().await.unwrap();
    }
    // One may be the routine check of the address.
    assert!(
        proxy.accepted() <= before + 1,
        "{}",
        proxy.accepted() - before
    );
}

#[tokio::test]
async fn a_manager_follows_its_address_to_another_live_server_and_tells_its_holders() {
    let Proxied {
        server: _old,
        proxy,
        locks,
        ..
    } = Proxied::<Redis>::start().await;
    let guard = locks.lock("held").lease(ms(600_000)).acquire().await;
    let (guard, new) = (guard.unwrap(), Redis::start());
    proxy.repoint(new.port());
    within(ms(30_000), "the holder is told", guard.lost()).await;
    assert_lost(guard.release().await, LossReason::Removed);
    assert_eq!(
        locks
            .lock("k")
            .wait(LONG)
            .run(async |_| new.keys())
            .await
            .unwrap(),
        ["k"]
    );
}

#[tokio::test]
async fn one_new_connection_to_another_server_takes_all_the_others_along() {
    for rules in [&[][..], &["-info"], &["resetkeys", "~lock:job*"]] {
        let (old, new) = (Redis::start(), Redis::start());
        let proxy = Proxy::to(old.port());
        documented_user(&new, rules);
        let url = documented_user(&old, rules);
        let url = url.replace(&old.address(), &format!("127.0.0.1:{}", proxy.port()));
        let locks = connect(&url).await;
        let guard = locks.lock("lock:job1").lease(ms(600_000)).acquire().await;
        let guard = guard.unwrap();
        subscribed(&old, 1).await;

        proxy.repoint(new.port());
        old.query::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
        within(ms(5000), "the holder is told", guard.lost()).await;
        let keys = locks.lock("lock:job2").wait(LONG).run(async |_| new.keys());
        assert_eq!(keys.await.unwrap(), ["lock:job2"]);
    }
}

#[tokio::test]
async fn a_new_connection_that_reaches_a_replica_moves_nothing() {
    let Proxied {
        server: redis,
        proxy,
        locks,
        ..
    } = Proxied::<Redis>::start().await;
    let replica = redis.start_replica();
    let guard = hold(&locks, "held").await;
    proxy.repoint(replica.port());
    redis.query::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("it has tried twice", async || replica.calls("eval") >= 2).await;
    locks.lock("k").run(async |_| ()).await.unwrap();
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_wait_rides_out_a_server_that_is_full_or_short_of_replicas() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    let mut faults = vec![("maxmemory", "OOM")];
    // Redis 6 lets a script write whatever replicas there are.
    if !redis.info("redis_version").starts_with("6.") {
        faults.push(("min-replicas-to-write", "NOREPLICAS"));
    }
    for (setting, code) in faults {
        redis.query::<()>(&["CONFIG", "SET", setting, "1"]);
        let waiter = tokio::spawn(locks.lock("endless").wait_forever().run(async |_| ()));
        assert_unavailable(locks.lock("k").wait(ms(600)).acquire().await, code);
        assert_unavailable(locks.ready().await, code);
        assert!(!waiter.is_finished());
        redis.query::<()>(&["CONFIG", "SET", setting, "0"]);
        within(LONG, "it enters", waiter).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_wait_rides_out_too_few_acknowledgements() {
    let redis = Redis::start();
    let builder = LockManager::builder(redis.url()).replica_acks(1);
    let locks = builder.connect().await.unwrap();
    let waiter = tokio::spawn(locks.lock("endless").wait_forever().run(async |_| ()));
    assert_unavailable(locks.lock("k").wait(ms(1500)).acquire().await, "replicas");
    assert!(!waiter.is_finished());
    let _replica = redis.start_replica();
    within(LONG, "it enters", waiter).await.unwrap().unwrap();
}

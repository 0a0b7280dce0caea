//! The server is down, full, restarted, demoted or forgetful.

use std::future::pending;

use lock_runtime::{LockManager, LossReason};
use lock_testkit::{Port, Redis, eventually};

use crate::support::*;

#[tokio::test]
async fn a_server_that_is_down_is_unavailable_and_never_busy() {
    let port = Port::reserve();
    let url = format!("redis://127.0.0.1:{}", port.number());
    assert_unavailable(LockManager::connect(url).await, "can't connect");

    let (mut redis, locks, rival) = server_and_managers().await;
    let _guard = hold(&locks, "k").await;
    let waiter = tokio::spawn(rival.lock("k").wait(ms(2000)).acquire());
    in_line(&locks, "k", 1).await;
    redis.kill();
    assert_unavailable(
        rival.lock("j").run(async |_| panic!("it ran")).await,
        "can't connect",
    );
    assert_unavailable(waiter.await.unwrap(), "can't connect");
}

#[tokio::test]
async fn a_failed_release_inside_the_lease_does_not_spoil_the_result() {
    let mut redis = Redis::start();
    let locks = connect(&redis.url()).await;
    let call = locks.lock("k").run(async |_| {
        redis.kill();
        "redeemed"
    });
    assert_eq!(call.await.unwrap(), "redeemed");
}

#[tokio::test]
async fn a_deleted_key_is_lost_by_the_next_renewal_and_not_made_again() {
    let (redis, locks, _) = server_and_managers().await;
    let call = locks.lock("k").lease(ms(3000)).run(async |_| {
        redis.query::<()>(&["DEL", "k"]);
        pending::<()>().await;
    });
    assert_lost(
        within(ms(2000), "it is lost", call).await,
        LossReason::Removed,
    );
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_release_that_finds_a_successor_reports_the_loss_and_frees_nothing() {
    let (redis, locks, rival) = server_and_managers().await;
    let mut successor = None;
    let call = locks.lock("k").run(async |_| {
        redis.query::<()>(&["DEL", "k"]);
        successor = Some(hold(&rival, "k").await);
    });
    assert_lost(call.await, LossReason::Removed);
    assert_busy(locks.lock("k")).await;
    successor.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_restart_is_noticed_at_once_and_tokens_go_on_rising() {
    let mut redis = Redis::start();
    let locks = connect(&redis.url()).await;
    let renewed = hold(&locks, "renewed").await;
    let fixed = locks.lock("fixed").renew(false).acquire().await.unwrap();
    subscribed(&redis, 1).await;
    redis.restart();
    let noticed = async { tokio::join!(renewed.lost(), fixed.lost()) };
    within(ms(1500), "the restart is noticed", noticed).await;
    let next = spawn_waiter(locks.lock("renewed")).await.unwrap();
    assert!(next.fencing_token() > renewed.fencing_token());
}

#[tokio::test]
async fn a_flushed_script_is_sent_again() {
    let (redis, locks, _) = server_and_managers().await;
    let flush = || redis.query::<()>(&["SCRIPT", "FLUSH"]);
    flush();
    locks.lock("k").run(async |_| flush()).await.unwrap();
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_full_server_grants_nothing_but_renews_and_releases() {
    let (redis, locks, rival) = server_and_managers().await;
    let plain = locks.lock("plain").lease(ms(1000)).acquire().await.unwrap();
    let kept = locks
        .lock("kept")
        .min_hold(ms(60_000))
        .acquire()
        .await
        .unwrap();
    let awaited = hold(&locks, "awaited").await;
    let waiter = tokio::spawn(rival.lock("awaited").wait(LONG).acquire());
    in_line(&locks, "awaited", 1).await;
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_unavailable(rival.lock("new").wait(ms(300)).acquire().await, "OOM");
    awaited.release().await.unwrap();
    // The waiter enters if that takes no more memory, and otherwise names the cause.
    if let Err(error) = waiter.await.unwrap() {
        assert_unavailable(Err::<(), _>(error), "OOM");
    }
    let renewals = redis.calls("hget");
    eventually("a lease has passed", async || {
        redis.calls("hget") > renewals + 4
    })
    .await;
    plain.release().await.unwrap();
    kept.release().await.unwrap();
    eventually("only the kept key is left", async || {
        redis.keys() == ["kept"]
    })
    .await;
    assert!(redis.query::<Vec<String>>(&["HVALS", "kept"])[0].starts_with("k "));
}

#[tokio::test]
async fn an_evicted_lock_is_lost() {
    let redis = Redis::start_with(&["--maxmemory", "3mb", "--maxmemory-policy", "volatile-ttl"]);
    let locks = connect(&redis.url()).await;
    let guard = locks.lock("k").lease(ms(3000)).acquire().await.unwrap();
    let filler = "x".repeat(50_000);
    for index in 0..200 {
        redis.query::<()>(&["SET", &index.to_string(), &filler, "EX", "9999"]);
    }
    within(ms(2000), "the loss is signalled", guard.lost()).await;
    assert!(!redis.query::<bool>(&["EXISTS", "k"]));
}

#[tokio::test]
async fn a_demoted_primary_is_left_for_the_one_its_name_now_leads_to() {
    let Proxied {
        redis: old,
        proxy,
        locks,
        ..
    } = Proxied::start().await;
    let guard = hold(&locks, "held").await;
    let new = Redis::start();
    proxy.repoint(new.port());
    old.query::<()>(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    // Two seconds, and the new server's grace period.
    let call = locks.lock("k").wait(ms(4500)).run(async |_| new.keys());
    assert_eq!(call.await.unwrap(), ["k"]);
    within(ms(2000), "the old hold is checked", guard.lost()).await;
}

#[tokio::test]
async fn a_login_that_failed_for_a_while_works_again() {
    let redis = Redis::start();
    let set_user =
        |state| redis.query::<()>(&["ACL", "SETUSER", "app", state, ">pw", "~*", "+@all"]);
    set_user("on");
    let locks = connect(&format!("redis://app:pw@{}", redis.address())).await;
    set_user("off");
    assert_unavailable(locks.lock("k").wait(LONG).acquire().await, "WRONGPASS");
    set_user("on");
    locks.lock("k").run(async |_| ()).await.unwrap();
}

#[tokio::test]
async fn a_server_that_refuses_writes_gets_few_connections() {
    let (redis, locks, _) = server_and_managers().await;
    let nowhere = Port::reserve();
    redis.query::<()>(&["REPLICAOF", "127.0.0.1", &nowhere.number().to_string()]);
    let connections = || {
        redis
            .info("total_connections_received")
            .parse::<u128>()
            .unwrap()
    };
    let (before, start) = (connections(), std::time::Instant::now());
    for _ in 0..30 {
        assert_unavailable(locks.lock("k").acquire().await, "READONLY");
    }
    assert!(connections() - before <= 5 + start.elapsed().as_millis() / 15);
}

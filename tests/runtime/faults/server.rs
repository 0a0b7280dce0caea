//! The server is down, full, restarted, demoted or forgetful.

use std::future::pending;

use lock_runtime::{LockManager, LossReason};
use lock_testkit::{Port, Proxy, Redis, eventually};

use super::another_server;
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_server_that_is_down_is_unavailable_and_never_busy,
    a_failed_release_inside_the_lease_does_not_spoil_the_result,
    a_deleted_key_is_lost_by_the_next_renewal_and_not_made_again,
    a_release_that_finds_another_holder_reports_the_loss_and_frees_nothing,
    a_restart_is_noticed_at_once_and_tokens_go_on_rising,
    a_demoted_primary_is_left_for_the_one_its_name_now_leads_to,
    a_login_that_failed_for_a_while_works_again,
    a_server_that_refuses_writes_gets_few_connections,
];

async fn a_server_that_is_down_is_unavailable_and_never_busy<S: Server>() {
    let port = Port::reserve();
    let url = S::url_at(port.number());
    assert_unavailable(LockManager::connect(url).await, S::DOWN);

    let (mut server, locks, rival) = server_and_managers::<S>().await;
    let _guard = hold(&locks, "k").await;
    let waiter = tokio::spawn(rival.lock("k").wait(ms(2000)).acquire());
    in_line(&locks, "k", 1).await;
    server.kill();
    assert_unavailable(
        rival.lock("j").run(async |_| panic!("it ran")).await,
        S::DOWN,
    );
    assert_unavailable(waiter.await.unwrap(), S::DOWN);
}

async fn a_failed_release_inside_the_lease_does_not_spoil_the_result<S: Server>() {
    let mut server = S::start();
    let locks = connect(&server.url()).await;
    let call = locks.lock("k").run(async |_| {
        server.kill();
        "redeemed"
    });
    assert_eq!(call.await.unwrap(), "redeemed");
}

async fn a_deleted_key_is_lost_by_the_next_renewal_and_not_made_again<S: Server>() {
    let (server, locks, _) = server_and_managers::<S>().await;
    let call = locks.lock("k").lease(ms(3000)).run(async |_| {
        server.delete("k");
        pending::<()>().await;
    });
    assert_lost(
        within(ms(2000), "it is lost", call).await,
        LossReason::Removed,
    );
    assert_eq!(server.keys(), [""; 0]);
}

async fn a_release_that_finds_another_holder_reports_the_loss_and_frees_nothing<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let mut next = None;
    let call = locks.lock("k").run(async |_| {
        server.delete("k");
        next = Some(hold(&rival, "k").await);
    });
    assert_lost(call.await, LossReason::Removed);
    assert_busy(locks.lock("k")).await;
    next.unwrap().release().await.unwrap();
}

async fn a_restart_is_noticed_at_once_and_tokens_go_on_rising<S: Server>() {
    let mut server = S::start();
    let locks = connect(&server.url()).await;
    let renewed = hold(&locks, "renewed").await;
    let fixed = locks.lock("fixed").renew(false).acquire().await.unwrap();
    subscribed(&server, 1).await;
    server.restart_empty();
    let noticed = async { tokio::join!(renewed.lost(), fixed.lost()) };
    within(ms(1500), "the restart is noticed", noticed).await;
    let next = spawn_waiter(locks.lock("renewed")).await.unwrap();
    assert!(next.fencing_token() > renewed.fencing_token());
}

#[tokio::test]
async fn a_flushed_script_is_sent_again() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    let flush = || redis.query::<()>(&["SCRIPT", "FLUSH"]);
    flush();
    locks.lock("k").run(async |_| flush()).await.unwrap();
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_full_server_grants_nothing_but_renews_and_releases() {
    let (redis, locks, rival) = server_and_managers::<Redis>().await;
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

async fn a_demoted_primary_is_left_for_the_one_its_name_now_leads_to<S: Server>() {
    let Proxied {
        server: old,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    let guard = hold(&locks, "held").await;
    let new = another_server::<S>();
    proxy.repoint(new.port());
    old.demote(new.port());
    // Two seconds, and the new server's grace period.
    let call = locks.lock("k").wait(ms(4500)).run(async |_| new.keys());
    assert_eq!(call.await.unwrap(), ["k"]);
    within(ms(2000), "the old hold is checked", guard.lost()).await;
}

async fn a_login_that_failed_for_a_while_works_again<S: Server>() {
    let server = S::start();
    let locks = connect(&server.set_login(true)).await;
    server.set_login(false);
    let refused = locks.lock("k").wait(LONG).acquire().await;
    assert_unavailable(refused, S::LOGIN_REFUSED);
    server.set_login(true);
    locks.lock("k").run(async |_| ()).await.unwrap();
}

async fn a_server_that_refuses_writes_gets_few_connections<S: Server>() {
    let server = S::start();
    let proxy = Proxy::to(server.port());
    let url = S::url_through(&proxy);
    let locks = connect(&url).await;
    subscribed(&server, 1).await;
    let nowhere = Port::reserve();
    server.demote(nowhere.number());
    let (before, start) = (proxy.accepted(), std::time::Instant::now());
    for _ in 0..30 {
        assert_unavailable(locks.lock("k").acquire().await, S::READ_ONLY);
    }
    let connections = u128::from(proxy.accepted() - before);
    assert!(connections <= 4 + start.elapsed().as_millis() / 15);
}

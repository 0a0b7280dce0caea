//! Sharing a server with Redisson's waiters and with an application's data.

use lock_runtime::Mode;
use lock_testkit::Redis;

use crate::support::*;

const REDISSON_CHANNEL: &str = "redisson_lock__channel:{k}";

#[tokio::test]
async fn the_pause_for_redisson_lets_no_reader_past_a_waiting_writer() {
    let (redis, readers, writers) = server_and_managers::<Redis>().await;
    let mut connection = redis.connect().unwrap();
    let mut redisson = connection.as_pubsub();
    redisson.subscribe(REDISSON_CHANNEL).unwrap();
    let read = || readers.lock("k").mode(Mode::Read);

    let reader = read().acquire().await.unwrap();
    // Long enough for a pause to be due.
    stays_busy(readers.lock("k"), ms(200)).await;
    let writer = spawn_waiter(writers.lock("k"));
    in_line(&readers, "k", 1).await;
    reader.release().await.unwrap();
    assert_busy(read()).await;
    assert!(writer.await.unwrap().is_held());
}

/// Redisson sleeps for the TTL that it last saw, and no notice tells of an expiry.
#[tokio::test]
async fn redisson_is_woken_when_a_release_shortens_the_ttl() {
    let (redis, locks, rival) = server_and_managers::<Redis>().await;
    let long = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let short = rival.lock("k").mode(Mode::Read).lease(ms(3000));
    let _short = short.acquire().await.unwrap();
    let mut connection = redis.connect().unwrap();
    let mut redisson = connection.as_pubsub();
    redisson.subscribe(REDISSON_CHANNEL).unwrap();
    redisson.set_read_timeout(Some(LONG)).unwrap();

    long.release().await.unwrap();
    assert_eq!(redisson.get_message().unwrap().get_payload_bytes(), b"0");
}

#[tokio::test]
async fn a_listing_neither_reads_nor_shows_data() {
    let redis = Redis::start();
    let locks = connect(&redis.url()).await;
    redis.query::<()>(&["HSET", "profile", "name", "x", "photo", "y"]);
    redis.query::<()>(&["HSET", "views", "2026-12-26:07", "15"]);
    assert!(locks.list("").await.unwrap().is_empty());
    // Reading large hashes would stall the server, and with it every renewal.
    assert_eq!(redis.calls("hgetall"), 0);
}

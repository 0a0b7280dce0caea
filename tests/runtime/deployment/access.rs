//! URLs, sockets, databases, passwords and ACLs.

use std::error::Error;
use std::sync::{Arc, Mutex, OnceLock};

use lock_runtime::{LockError, LockManager};
use lock_testkit::Redis;
use tracing::instrument::WithSubscriber;

use super::whole_cycle;
use crate::support::*;

const PASSWORD: &str = "s3cr@t/#?: é";

/// All that a program could print of an error.
pub fn everything_in(error: &LockError) -> String {
    format!("{error} {error:?} {:?}", error.source())
}

#[tokio::test]
async fn urls_work_as_people_type_them() {
    let redis = Redis::start();
    let address = redis.address();
    for start in ["", " REDIS://", "valkey://", "\tredis://default:@"] {
        let locks = connect(&format!("{start}{address}\n")).await;
        assert_eq!(
            locks.lock("k").run(async |_| redis.keys()).await.unwrap(),
            ["k"]
        );
    }
    let error = LockManager::connect(format!("redis://{address}?ssl=true"))
        .await
        .unwrap_err();
    assert!(matches!(error, LockError::Config { .. }), "{error}");
    assert!(error.to_string().contains("write rediss://"), "{error}");
}

#[tokio::test]
async fn bad_settings_are_refused_and_max_lease_is_enforced() {
    let redis = Redis::start();
    let builder = || LockManager::builder(redis.url());
    let bad = [
        (builder().default_lease(ms(5)), "default_lease"),
        (builder().max_lease(ms(5)), "max_lease"),
        (
            builder().max_lease(ms(500)).default_lease(ms(600)),
            "max_lease",
        ),
        (builder().request_timeout(ms(0)), "request_timeout"),
    ];
    for (builder, words) in bad {
        let error = builder.connect().await.unwrap_err();
        assert!(matches!(&error, LockError::Config { reason, .. } if reason.contains(words)));
    }
    let locks = builder().max_lease(ms(5000)).connect().await.unwrap();
    assert_refused(locks.lock("k").lease(ms(5001)).acquire().await, "max_lease");
    let _guard = hold(&locks, "k").await;
    assert!(redis.query::<i64>(&["PTTL", "k"]) <= 5000);
}

#[tokio::test]
async fn a_unix_socket_a_database_and_an_odd_password_work_together() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("redis.sock").display().to_string();
    let redis = Redis::start_with(&["--unixsocket", &socket]);
    redis.query::<()>(&["ACL", "SETUSER", "app", "on", &format!(">{PASSWORD}")]);
    redis.query::<()>(&["ACL", "SETUSER", "app", "~*", "&*", "+@all"]);
    let escaped = "s3cr%40t%2F%23%3F%3A%20%C3%A9";
    let locks = connect(&format!("unix://{socket}?db=3&user=app&pass={escaped}")).await;
    let rival = connect(&format!("redis://app:{PASSWORD}@{}/3", redis.address())).await;
    let _other_database = hold(&connect(&redis.url()).await, "k").await;
    whole_cycle(&locks, &rival, "k").await;
    assert_unavailable(
        LockManager::connect(format!("{}/99", redis.url())).await,
        "DB index",
    );
}

#[tokio::test]
async fn no_password_is_ever_shown() {
    let strict = Redis::start_with(&["--requirepass", "other"]);
    // This one repeats the arguments of the command that it does not know.
    let echoing = Redis::start_with(&["--rename-command", "AUTH", ""]);
    let urls = [
        format!("redis://:{PASSWORD}@{}", strict.address()),
        format!("redis://u:{PASSWORD}@{}", echoing.address()),
        format!("redis+cluster://:{PASSWORD}@{}", echoing.address()),
        format!(
            "redis+sentinel://{}/m?sentinel_password=s3cr",
            echoing.address()
        ),
        format!("redis://:{PASSWORD}@{}/x", strict.address()),
        format!("redis://s3cr@{}", strict.address()),
    ];
    for url in urls {
        let builder = LockManager::builder(url);
        let shown = format!("{builder:?}") + &everything_in(&builder.connect().await.unwrap_err());
        assert!(!shown.contains("s3cr"), "{shown}");
    }
    let locks = connect(&format!("redis://:other@{}", strict.address())).await;
    assert!(!format!("{locks:?} {:?}", locks.lock("k")).contains("other"));
    assert_unavailable(LockManager::connect(strict.url()).await, "NOAUTH");
}

#[tokio::test]
async fn a_server_that_is_down_is_transient_and_a_wrong_password_is_not() {
    let mut redis = Redis::start_with(&["--requirepass", "right"]);
    let url = format!("redis://:wrong@{}", redis.address());
    let errors = async || {
        let builder = || LockManager::builder(&url).request_timeout(LONG);
        let call = builder().connect_lazy().unwrap().lock("k").acquire().await;
        [builder().connect().await.unwrap_err(), call.unwrap_err()]
    };
    for error in errors().await {
        assert!(error.is_unavailable() && !error.is_transient(), "{error}");
    }
    redis.kill();
    for error in errors().await {
        assert!(error.is_unavailable() && error.is_transient(), "{error}");
    }
}

/// Creates the user that docs/redis.md recommends, with `changes` on top, and gives its URL.
pub fn documented_user(redis: &Redis, changes: &[&str]) -> String {
    let page = include_str!("../../../docs/redis.md");
    let command = &page[page.find("ACL SETUSER").unwrap()..];
    let words: Vec<_> = command[..command.find("```").unwrap()]
        .split_whitespace()
        .collect();
    redis.query::<()>(&[&words, changes].concat());
    format!(
        "redis://{}:{}@{}",
        words[2],
        &words[4][1..],
        redis.address()
    )
}

#[tokio::test]
async fn the_documented_user_is_denied_nothing_that_it_needs() {
    let redis = Redis::start();
    let url = documented_user(&redis, &[]);
    let (locks, rival) = (connect(&url).await, connect(&url).await);
    whole_cycle(&locks, &rival, "lock:k").await;
    let guard = hold(&locks, "lock:k").await;
    assert_eq!(rival.list("lock:").await.unwrap().len(), 1);
    assert!(rival.force_release("lock:k").await.unwrap());
    within(ms(1000), "the notice arrives", guard.lost()).await;
    assert_eq!(
        redis.query::<redis::Value>(&["ACL", "LOG"]),
        redis::Value::Array(vec![])
    );
}

#[tokio::test]
async fn a_user_with_no_channels_and_no_info_works_by_polling() {
    let redis = Redis::start();
    let url = documented_user(&redis, &["resetchannels", "-@pubsub", "-info", "-ping"]);
    whole_cycle(&connect(&url).await, &connect(&url).await, "lock:k").await;
}

#[tokio::test]
async fn a_listing_leaves_out_forbidden_keys() {
    let redis = Redis::start();
    let locks = connect(&documented_user(&redis, &[])).await;
    redis.query::<()>(&["HSET", "user:1", "name", "x"]);
    let _guard = hold(&locks, "lock:k").await;
    assert_eq!(locks.list("").await.unwrap().len(), 1);
    assert_unavailable(locks.inspect("user:1").await, "NOPERM");
    documented_user(&redis, &["-eval", "-evalsha"]);
    assert_unavailable(locks.list("").await, "NOPERM");
}

#[tokio::test]
async fn a_forbidden_key_fails_only_its_own_request() {
    let redis = Redis::start();
    let locks = connect(&documented_user(&redis, &[])).await;
    let acquire = |key| locks.lock(key).acquire();
    let (a, forbidden, b) = tokio::join!(acquire("lock:a"), acquire("other"), acquire("lock:b"));
    assert_unavailable(forbidden, "NOPERM");
    assert!(a.unwrap().is_held() && b.unwrap().is_held());
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// A log, and the subscriber that writes to it.
    pub fn capture() -> (Self, tracing::Dispatch) {
        // With two subscribers alive, no other test's thread can cache an event as unwanted.
        static SECOND: OnceLock<tracing::Dispatch> = OnceLock::new();
        SECOND.get_or_init(|| tracing_subscriber::registry().into());
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone());
        (log, subscriber.finish().into())
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn connecting_warns_if_locks_can_be_evicted() {
    let redis = Redis::start_with(&["--maxmemory", "100mb"]);
    for (policy, warns) in [("volatile-lru", true), ("noeviction", false)] {
        redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", policy]);
        let (log, subscriber) = Log::capture();
        connect(&redis.url()).with_subscriber(subscriber).await;
        let log = log.text();
        assert_eq!(log.contains("may evict held locks"), warns, "{log}");
    }
}

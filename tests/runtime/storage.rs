//! Format 1 of a lock in Redis, as docs/internals/redis-format.md gives it. Processes of different releases
//! share these keys, so a change that fails a test here needs a migration.

use std::collections::HashMap;

use lock_runtime::Mode;
use lock_testkit::Redis;

use crate::support::*;

const OTHER: &str = "lr1:0123456789abcdef0123456789abcdef";

fn server_micros(redis: &Redis) -> u64 {
    let (seconds, micros): (u64, u64) = redis.query(&["TIME"]);
    seconds * 1_000_000 + micros
}

/// Writes an entry as another process would, and returns its time.
fn write_entry(redis: &Redis, role: &str, access: &str) -> u64 {
    let since = server_micros(redis);
    let value = format!("{role} {since} 20000 {access} 42 far-host shop::claim it");
    redis.query::<()>(&["HSET", "k", &format!("{OTHER}:7"), &value]);
    redis.query::<()>(&["PEXPIRE", "k", "20000"]);
    since
}

#[tokio::test]
async fn a_hold_is_one_hash_at_the_bare_key() {
    let redis = Redis::start();
    let builder = lock_runtime::LockManager::builder(redis.url());
    let locks = builder.prefix("shop:").connect().await.unwrap();
    let before = server_micros(&redis);
    let guard = locks.lock("k").lease(ms(20_000)).acquire().await.unwrap();
    assert!((before..=server_micros(&redis)).contains(&guard.fencing_token()));

    assert_eq!(redis.keys(), ["shop:k"]);
    assert!((10_000..=20_000).contains(&redis.query::<i64>(&["PTTL", "shop:k"])));
    let [(field, value)]: [(String, String); 1] = redis
        .query::<Vec<_>>(&["HGETALL", "shop:k"])
        .try_into()
        .unwrap();
    let field: Vec<_> = field.split(':').collect();
    assert!(
        matches!(field[..], ["lr1", id, serial] if id.len() == 32 && serial.parse::<u64>().is_ok()),
        "{field:?}"
    );
    let parts: Vec<_> = value.split(' ').collect();
    let number = |index: usize| parts[index].parse::<u64>().unwrap();
    assert_eq!((parts[0], number(1)), ("h", guard.fencing_token()));
    assert!((20_000..30_000).contains(&number(2)));
    assert_eq!((parts[3], number(4)), ("w", std::process::id().into()));
    assert!(parts[6].starts_with(file!()), "{value}");
}

#[tokio::test]
async fn stored_entries_are_read_whole_and_obeyed() {
    let redis = Redis::start();
    let locks = connect(&redis.url()).await;
    for role in ["h", "k", "w"] {
        write_entry(&redis, role, "w");
        assert_busy(locks.lock("k")).await;
        let info = locks.inspect("k").await.unwrap().unwrap();
        let list = if role == "w" {
            info.waiters
        } else {
            info.holders
        };
        assert_eq!(list[0].host(), Some("far-host"));
        assert_eq!(list[0].pid(), Some(42));
        assert_eq!(list[0].function(), Some("shop::claim it"));
    }
    write_entry(&redis, "h", "r");
    locks
        .lock("k")
        .mode(Mode::Read)
        .run(async |_| ())
        .await
        .unwrap();
    let token = write_entry(&redis, "h", "2");
    let next = locks
        .lock("k")
        .permits(2)
        .run(async |held| held.fencing_token());
    assert!(next.await.unwrap() > token);
}

#[tokio::test]
async fn a_release_keeps_the_key_for_a_stored_waiter_and_notifies_it() {
    let redis = Redis::start();
    let guard = hold(&connect(&redis.url()).await, "k").await;
    write_entry(&redis, "w", "w");
    let mut connection = redis.connect().unwrap();
    let mut notices = connection.as_pubsub();
    notices
        .subscribe(OTHER.replace("lr1", "lock-runtime"))
        .unwrap();
    guard.release().await.unwrap();
    assert_eq!(notices.get_message().unwrap().get_payload_bytes(), b"t 7 k");
    let mut fields: Vec<String> = redis.query(&["HKEYS", "k"]);
    fields.sort();
    assert_eq!(fields, [&format!("{OTHER}:7"), "lr1:chain"]);
}

/// Releases a lock before a stored waiter with this mark. Gives the notice and the waiter's entry.
async fn release_before_waiter(mark: &str) -> (String, String) {
    let redis = Redis::start();
    let guard = hold(&connect(&redis.url()).await, "k").await;
    let (field, since) = (format!("{OTHER}:7"), server_micros(&redis));
    let entry = format!("w {since} 20000 w 42 far-host claim\x1e20000{mark}\x1fa note");
    redis.query::<()>(&["HSET", "k", &field, &entry]);
    let mut connection = redis.connect().unwrap();
    let mut notices = connection.as_pubsub();
    notices
        .subscribe(OTHER.replace("lr1", "lock-runtime"))
        .unwrap();
    guard.release().await.unwrap();
    let notice = notices.get_message().unwrap().get_payload().unwrap();
    (notice, redis.query(&["HGET", "k", &field]))
}

#[tokio::test]
async fn a_stored_waiter_that_names_its_request_and_lease_is_handed_the_lock() {
    let (notice, entry) = release_before_waiter(";3;45000").await;
    let token = notice.strip_prefix("g 7,3,").unwrap().strip_suffix(" k");
    let expected = format!("h {} 45000 w 42 far-host claim\x1fa note", token.unwrap());
    assert_eq!(entry, expected);
}

#[tokio::test]
async fn a_waiter_of_release_0_1_is_called_in() {
    let (notice, entry) = release_before_waiter(",3").await;
    assert!(
        notice == "t 7 k" && entry.starts_with("w "),
        "{notice} {entry}"
    );
}

#[tokio::test]
async fn a_keeper_that_lingers_has_a_mark() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    let lock = locks.lock("k").on_cancel(lock_runtime::OnCancel::Linger);
    drop(lock.acquire().await.unwrap());
    assert_busy(locks.lock("k")).await;
    let [entry] = redis
        .query::<Vec<String>>(&["HVALS", "k"])
        .try_into()
        .unwrap();
    assert!(
        entry.starts_with("k ") && entry.ends_with("\x1e5000;L"),
        "{entry}"
    );
}

#[tokio::test]
async fn a_long_line_gets_an_index_that_looks_like_expired_entries() {
    let redis = Redis::start();
    let locks = connect(&redis.url()).await;
    let since = write_entry(&redis, "h", "w");
    let mut page = "w 0 0 - ".to_owned();
    for serial in 10..17 {
        let (field, place) = (format!("{OTHER}:{serial}"), since - 100 + serial);
        let entry = format!("w {place} 20000 w 42 far-host claim");
        redis.query::<()>(&["HSET", "k", &field, &entry]);
        page += &format!("{place}{field} ");
    }
    assert_busy(locks.lock("k")).await;

    assert_eq!(redis.query::<String>(&["HGET", "k", "lr1:line:1"]), page);
    let index: String = redis.query(&["HGET", "k", "lr1:index"]);
    let index = index.strip_prefix("w 0 0 - ").unwrap();
    let (written, rest) = index.split_once(' ').unwrap();
    assert!((since..=server_micros(&redis)).contains(&written.parse().unwrap()));
    assert_eq!(
        rest,
        format!("10 0 0 0 0 w - 4 {} 1 1 {OTHER}:7", since - 84)
    );
}

#[tokio::test]
async fn a_last_release_is_announced_on_redissons_channel() {
    let redis = Redis::start();
    let guard = hold(&connect(&redis.url()).await, "k").await;
    let mut connection = redis.connect().unwrap();
    let mut notices = connection.as_pubsub();
    notices.subscribe("redisson_lock__channel:{k}").unwrap();
    guard.release().await.unwrap();
    assert_eq!(notices.get_message().unwrap().get_payload_bytes(), b"0");
}

#[tokio::test]
async fn a_key_that_we_did_not_write_is_busy_and_left_as_it_is() {
    let redis = Redis::start();
    let locks = connect(&redis.url()).await;
    redis.query::<()>(&["SET", "string", "secret"]);
    redis.query::<()>(&["RPUSH", "list", "item"]);
    redis.query::<()>(&["HSET", "newer", "lr2:x", "h 1 2 w"]);
    let dump = || -> HashMap<_, (Vec<u8>, i64)> {
        let dump = |key| (redis.query(&["DUMP", key]), redis.query(&["PTTL", key]));
        ["string", "list", "newer"]
            .map(|key| (key, dump(key)))
            .into()
    };
    let before = dump();
    for key in before.keys() {
        let error = locks.lock(key).wait(ms(50)).acquire().await.unwrap_err();
        assert!(
            error.is_busy() && !error.to_string().contains("secret"),
            "{error}"
        );
        assert_refused(locks.force_release(key).await, "another program");
    }
    assert!(locks.list("").await.unwrap().is_empty());
    assert_eq!(dump(), before);
}

#[tokio::test]
async fn waiters_leave_a_held_keys_ttl_alone() {
    let redis = Redis::start();
    let (locks, rival) = (connect(&redis.url()).await, connect(&redis.url()).await);
    let _guard = hold(&locks, "k").await;
    let before: i64 = redis.query(&["PTTL", "k"]);
    stays_busy(rival.lock("k").lease(ms(90_000)), ms(600)).await;
    assert!((before - 10_000..before - 500).contains(&redis.query(&["PTTL", "k"])));
}

#[tokio::test]
async fn the_line_outlasts_a_min_hold_and_its_first_is_told_when_that_ends() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    let guard = locks.lock("k").min_hold(ms(1100)).acquire().await.unwrap();
    write_entry(&redis, "w", "w");
    let mut connection = redis.connect().unwrap();
    let mut notices = connection.as_pubsub();
    notices
        .subscribe(OTHER.replace("lr1", "lock-runtime"))
        .unwrap();
    guard.release().await.unwrap();
    assert!(
        notices
            .get_message()
            .unwrap()
            .get_payload_bytes()
            .starts_with(b"p ")
    );
    assert!(redis.query::<i64>(&["PTTL", "k"]) > 10_000);
}

#[tokio::test]
async fn a_finished_key_is_one_field_with_the_marker_of_format_2() {
    let redis = Redis::start();
    let locks = connect(&redis.url()).await;
    let stored =
        "[7,\"a b\"]\x1dk 1772442904120031 3600000 w 42 far-host shop::charge\x1e3600000;S";
    let field = format!("{}:7", OTHER.replace("lr1", "lr2"));
    redis.query::<()>(&["HSET", "old", &field, stored]);
    let value = (7, "a b".to_owned());
    assert_eq!(
        once(locks.lock("old"), (0, String::new())).await.unwrap(),
        value
    );
    let holder = &locks.inspect("old").await.unwrap().unwrap().holders[0];
    assert!(holder.is_finished() && holder.function() == Some("shop::charge"));

    once(locks.lock("new"), value).await.unwrap();
    let hash: Vec<(String, String)> = redis.query(&["HGETALL", "new"]);
    let [(field, text)] = hash.try_into().unwrap();
    assert!(
        field.starts_with("lr2:") && text.starts_with("[7,\"a b\"]\x1dk "),
        "{field} {text}"
    );
    assert!(text.ends_with("\x1e3600000;S"), "{text}");
}

#[tokio::test]
async fn a_detached_key_is_a_keeper_named_by_its_vouchers_hash() {
    let redis = Redis::start();
    let locks = connect(&redis.url()).await;
    let field = "lr1:374708fff7719dd5979ec875d56cd228:8029140746188716603";
    let stored = format!(
        "k {} 20000 w 42 far-host shop::edit\x1e20000;D",
        server_micros(&redis)
    );
    redis.query::<()>(&["HSET", "k", field, &stored]);
    assert!(locks.inspect("k").await.unwrap().unwrap().holders[0].is_detached());
    let guard = locks
        .lock("k")
        .resume(&"0".repeat(32).parse().unwrap())
        .acquire();
    let voucher = guard.await.unwrap().detach(HOUR).await.unwrap();

    let hash: Vec<(String, String)> = redis.query(&["HGETALL", "k"]);
    assert!(matches!(&hash[..], [(_, text)] if text.starts_with("k ") && text.ends_with(";D")));
    assert!(!format!("{hash:?}").contains(&voucher.to_string()));
}

//! The stored format, and rows that others lock.

use futures_util::future::{join_all, try_join_all};
use lock_runtime::Mode;
use lock_testkit::Proxy;

use super::*;
use crate::servers::Server;

fn insertion(key: &str, format: u8, expires_at: u64, entries: &str) -> String {
    format!(
        "INSERT INTO lock_records VALUES \
           (UNHEX(SHA2('{key}', 256)), '{key}', {format}, 1, 5, {expires_at}, '{entries}')"
    )
}

/// Rows like this are in people's databases: later versions must go on reading them.
#[tokio::test]
async fn format_1_is_read_and_written_and_another_format_is_left_alone() {
    let server = MySql::start();
    let locks = patient(&server.url()).await;
    let now = number(&server, MySql::NOW);
    let reader = format!(
        r#"{now} 60000000 {{"client":"{:032x}","owner":1,"role":{{"holder":0}},"access":"read","since":0,"pid":7,"host":"elsewhere","function":"f"}}\n"#,
        0xab
    );
    server.query(&insertion("shared", 1, now + 60_000_000, &reader));
    assert_busy(locks.lock("shared")).await;
    let info = locks.inspect("shared").await.unwrap().unwrap();
    assert_eq!(info.holders[0].host(), Some("elsewhere"));
    let beside = locks
        .lock("shared")
        .mode(Mode::Read)
        .run(async |_| server.entries("shared"));
    assert_eq!(beside.await.unwrap().len(), 2);
    assert_eq!(server.entries("shared"), [reader.trim_end_matches("\\n")]);

    let guard = hold(&locks, "new").await;
    let token = guard.fencing_token();
    let row = server.query(
        "SELECT key_hash = UNHEX(SHA2('new', 256)), format, last_token, expires_at, entries \
         FROM lock_records WHERE lock_key = 'new'",
    );
    let start = format!("1\t1\t{token}\t{}\t{token} 30000000 {{", token + 30_000_000);
    assert!(row.starts_with(&start) && row.ends_with("}\\n"), "{row}");

    server.query(&insertion("later", 2, 0, ""));
    server.query(&insertion("damaged", 1, u64::MAX >> 1, "what"));
    assert_unavailable(locks.lock("later").acquire().await, "has format 2");
    assert_unavailable(locks.lock("damaged").acquire().await, "damaged");
    server.query(&insertion("expired", 1, 0, ""));
    let _sweeper = patient(&server.url()).await;
    let rows = |key| {
        number(
            &server,
            &format!("COUNT(*) FROM lock_records WHERE lock_key = '{key}'"),
        )
    };
    eventually("it has swept", async || rows("expired") == 0).await;
    assert_eq!(rows("later"), 1);
}

/// A trigger holds the `INSERT` up after it has begun, as a wait for the row would.
#[tokio::test(flavor = "multi_thread")]
async fn a_hold_that_passes_while_an_insert_is_held_up_gets_the_lower_token() {
    let server = MySql::start();
    let (slow, quick) = (patient(&server.url()).await, patient(&server.url()).await);
    server.query(
        "CREATE TRIGGER slow BEFORE INSERT ON lock_records FOR EACH ROW \
         SET @waited = IF(LOCATE('slow-one', NEW.entries), GET_LOCK('gate', 60), 0)",
    );
    let gate = open_transaction(&server, "DO GET_LOCK('gate', 0)");
    let late = spawn_waiter(slow.lock("k").note("slow-one"));
    is_held_up(&server, "SET @waited").await;
    let early = quick.lock("k").run(async |held| held.fencing_token());
    let early = early.await.unwrap();
    drop(gate);
    assert!(late.await.unwrap().fencing_token() > early);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_a_console_has_locked_holds_up_no_other_key() {
    let server = MySql::start();
    let (locks, rival) = (connect(&server.url()).await, connect(&server.url()).await);
    let read = |locks: &LockManager| locks.lock("stuck").mode(Mode::Read).acquire();
    let _stuck = read(&rival).await.unwrap();
    let renewed = rival
        .lock("renewed")
        .lease(ms(3000))
        .acquire()
        .await
        .unwrap();
    let row = "SELECT 1 FROM lock_records WHERE key_hash = UNHEX(SHA2('stuck', 256)) FOR UPDATE";
    let console = open_transaction(&server, row);
    for _ in 0..2 {
        let others = (0..20).map(|key| locks.lock(key.to_string()).run(async |_| ()));
        let (stuck, others) = tokio::join!(read(&locks), try_join_all(others));
        assert_unavailable(stuck, "timed out");
        others.unwrap();
    }
    renewed.release().await.unwrap();
    drop(console);
    eventually("a reader enters", async || read(&locks).await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_hears_nothing_more_keeps_no_row_locked() {
    let server = MySql::start();
    let proxy = Proxy::to(server.port());
    let (deaf, rival) = (
        patient(&MySql::url_at(proxy.port())).await,
        patient(&server.url()).await,
    );
    take_and_free(&deaf, "warm-up").await;
    proxy.delay_replies(HOUR);
    let _call = tokio::spawn(deaf.lock("k").mode(Mode::Read).acquire());
    eventually("its write is committed", async || server.keys() == ["k"]).await;
    let beside = rival.lock("k").mode(Mode::Read).run(async |_| ());
    within(ms(5000), "a reader enters", beside).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn many_large_results_at_once_fit_a_small_packet() {
    let server = MySql::start_with(&["--max-allowed-packet=4M"]);
    let (locks, rival) = (patient(&server.url()).await, patient(&server.url()).await);
    let value = "é".repeat(30_000);
    for (locks, given) in [(&locks, &*value), (&rival, "")] {
        let calls = (0..40).map(|key| once(locks.lock(key.to_string()), given.to_owned()));
        assert!(
            join_all(calls)
                .await
                .into_iter()
                .all(|it| it.unwrap() == value)
        );
    }
}

/// Their batches insert, edit and delete the same rows, each in another order.
#[tokio::test(flavor = "multi_thread")]
async fn managers_that_race_for_the_same_keys_meet_no_error() {
    let server = MySql::start();
    let occupancies = [(); 8].map(|()| Occupancy::default());
    let work = async |seed| {
        let (locks, mut random) = (patient(&server.url()).await, fastrand::Rng::with_seed(seed));
        for _ in 0..15 {
            let calls = [(); 5].map(|()| {
                let (key, occupancies) = (random.usize(..8), &occupancies);
                let body = move |_| occupancies[key].during(tokio::task::yield_now());
                locks.lock(key.to_string()).run(body)
            });
            for error in join_all(calls).await.into_iter().filter_map(Result::err) {
                assert!(error.is_busy(), "{error}");
            }
        }
        locks.shutdown(LONG).await;
    };
    join_all((0..8).map(work)).await;
    assert!(occupancies.iter().all(|it| it.most() == 1));
    emptied(&server).await;
}

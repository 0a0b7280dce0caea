//! Spans and events, as a plain subscriber prints them.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Once;

use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, OnCancel, OnLost};
use tracing::{Instrument, Level, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{SECOND, ship, ship_while};

thread_local! {
    static LOG: RefCell<Vec<u8>> = RefCell::default();
    static PANIC_ONCE: Cell<bool> = const { Cell::new(false) };
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert!(!PANIC_ONCE.take());
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One global subscriber: with one for each thread, tracing caches which call sites are wanted
/// from whichever thread reaches them first.
pub fn logged_locks() -> TestLocks {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let format = tracing_subscriber::fmt()
            .without_time()
            .with_writer(|| ThreadLog);
        format
            .with_max_level(Level::TRACE)
            .with_span_events(FmtSpan::CLOSE)
            .init();
    });
    LOG.take();
    TestLocks::new()
}

fn log() -> Vec<String> {
    let log = String::from_utf8(LOG.take()).unwrap();
    log.lines().map(|line| line.trim().to_owned()).collect()
}

fn warnings() -> Vec<String> {
    log()
        .into_iter()
        .filter(|line| line.starts_with("WARN"))
        .collect()
}

/// In a pattern, `*` stands for any text.
#[track_caller]
fn assert_lines(lines: &[String], patterns: &[&str]) {
    assert_eq!(lines.len(), patterns.len(), "{lines:#?}");
    for (line, pattern) in lines.iter().zip(patterns) {
        let mut pieces = pattern.split('*');
        let rest = line.strip_prefix(pieces.next().unwrap());
        let rest = pieces.fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1));
        assert!(rest.is_some(), "no {pattern:?} in its place: {lines:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_has_a_wait_and_a_hold_under_the_callers_span() {
    let locks = logged_locks();
    locks.make_busy("order:1");
    let call = ship_while(&locks, 3, || locks.free("order:1"));
    call.instrument(info_span!("request")).await.unwrap();

    let wait = r#"DEBUG request:lock.wait{keys=["order:1"] function=observe::ship}: lock_runtime:"#;
    let hold = r#"DEBUG request:lock.hold{keys=["order:1"] token=*}: lock_runtime:"#;
    assert_lines(
        &log(),
        &[
            &format!("{wait} lock acquired * token=* waited=2"),
            &format!("{wait} close"),
            "INFO request: observe: shipping",
            &format!("{hold} lock released held=3"),
            &format!("{hold} close"),
            "INFO request: observe::traces: close",
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_lock_names_its_holder_and_is_no_warning() {
    let locks = logged_locks();
    let holder = locks.manager().scope(ship(1, 60));
    let refused = ship_while(&locks, 1, || drop(log()));
    let refused = async {
        let error = refused.await.unwrap_err();
        (error, log())
    };
    let (_, (error, lines)) = tokio::join!(biased; holder, refused);

    let holder = format!(
        "held by observe::ship (host *, pid {}) since 20",
        std::process::id()
    );
    assert_lines(
        &[error.to_string()],
        &[&format!("lock \"order:1\": busy, {holder}")],
    );
    let event = format!("DEBUG lock.wait* lock not acquired error=*{holder}* waited=5");
    assert_lines(&lines, &[&event, "DEBUG lock.wait* close"]);
}

#[tokio::test(start_paused = true)]
async fn a_loss_warns_when_it_happens_and_when_the_call_ends() {
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let locks = logged_locks();
        let call = locks.manager().lock("job").on_lost(on_lost).run(|_| async {
            locks.lose("job");
            tokio::time::sleep(SECOND).await;
        });
        assert_eq!(call.await.is_ok(), on_lost == OnLost::Finish);
        assert_lines(
            &warnings(),
            &[
                r#"WARN lock_runtime: lock lost key="job" reason=it was removed"#,
                r#"WARN lock_runtime: call ended without its lock error=lock "job": lost* held="#,
            ],
        );
    }
}

#[tokio::test]
async fn a_loss_that_only_the_release_finds_warns_too() {
    let redis = lock_testkit::Redis::start();
    logged_locks();
    let locks = LockManager::connect(redis.url()).await.unwrap();
    // The watchdog checks every lock when it has subscribed, and must not find the loss first.
    let pings = redis.calls("ping");
    lock_testkit::eventually("its subscriber idles", async || redis.calls("ping") > pings).await;
    let guard = locks.lock("job").acquire().await.unwrap();
    redis.query::<()>(&["DEL", "job"]);
    guard.release().await.unwrap_err();
    assert_lines(&warnings(), &["WARN * lock lost", "WARN * call ended"]);
}

#[tokio::test(start_paused = true)]
async fn the_watchdog_outlives_a_subscriber_that_panics() {
    let locks = logged_locks().manager();
    for _ in 0..2 {
        let lock = locks.lock("job").max_hold(SECOND);
        let call = lock.on_cancel(OnCancel::Release).run(|_| {
            PANIC_ONCE.set(true);
            std::future::pending::<()>()
        });
        let start = tokio::time::Instant::now();
        let outcome = tokio::time::timeout(SECOND * 60, call).await.unwrap();
        assert!(outcome.unwrap_err().is_lost() && start.elapsed() < SECOND * 2);
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_failed_request_warns_once_however_often_it_is_retried() {
    let cases = [(0, "request"), (25, "renewal"), (3, "release")];
    for (seconds, kind) in cases {
        let locks = logged_locks();
        locks.set_outage(seconds == 0);
        let outcome = ship_while(&locks, seconds, || locks.set_outage(true)).await;
        assert_eq!(outcome.is_ok(), seconds > 0);
        let mut warnings = warnings();
        warnings.retain(|line| line.contains(kind));
        let event = format!("WARN * lock {kind} failed* key=\"order:1\" error=a simulated outage");
        assert_lines(&warnings, &[&event]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_cannot_forge_a_log_line() {
    let locks = logged_locks();
    let key = "job\nforged\u{1b}[2J";
    let call = locks.manager().lock(key).run(|_| async { locks.lose(key) });
    call.await.unwrap_err();
    let lines = log();
    assert!(lines.len() >= 4, "{lines:#?}");
    assert!(
        lines.iter().all(|line| line.contains(r"job\nforged\u{1b}")),
        "{lines:#?}"
    );
}

#[tokio::test]
async fn connecting_warns_of_a_server_that_evicts() {
    let redis = lock_testkit::Redis::start_with(&["--maxmemory", "64mb"]);
    logged_locks();
    LockManager::connect(redis.url()).await.unwrap();
    assert_lines(&warnings(), &[]);

    redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    LockManager::connect(redis.url()).await.unwrap();
    let event = format!(
        "WARN * may evict* server={} policy=\"volatile-lru",
        redis.address()
    );
    assert_lines(&warnings(), &[&event]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_body_is_logged_and_is_no_warning() {
    let lock = logged_locks().manager().lock("job");
    let call = lock.run(|_| std::future::pending::<()>());
    tokio::time::timeout(SECOND, call).await.unwrap_err();
    let lines = ["acquired", "close", "call dropped with its lock", "close"];
    let lines = lines.map(|event| format!("DEBUG *{event}"));
    let lines = lines.each_ref().map(String::as_str);
    assert_lines(&log(), &lines);
}

#[tokio::test]
async fn a_candidate_logs_a_lasting_refusal_at_a_pace_and_then_leads() {
    let redis = lock_testkit::Redis::start();
    logged_locks();
    let locks = LockManager::connect(redis.url()).await.unwrap();
    redis.query::<()>(&["ACL", "SETUSER", "default", "resetkeys"]);
    let mend = async {
        let mut lines = Vec::new();
        while lines.len() < 3 {
            tokio::time::sleep(SECOND / 100).await;
            lines.extend(
                warnings()
                    .into_iter()
                    .filter(|line| line.contains("leader")),
            );
        }
        redis.query::<()>(&["ACL", "SETUSER", "default", "allkeys"]);
        lines
    };
    let start = std::time::Instant::now();
    let candidate = locks.lock("job").lead(async |_| start.elapsed());
    let (led_after, lines) = tokio::join!(candidate, mend);

    let warning = |ms| format!("WARN lock_runtime: can't stand for leader*NOPERM*pause={ms}ms");
    assert_lines(&lines, &[&warning(100), &warning(200), &warning(400)]);
    assert!(led_after.unwrap() >= SECOND * 7 / 10);
}

#[tokio::test(start_paused = true)]
async fn a_call_warns_of_a_deadlock_once_and_only_after_ten_seconds_with_other_keys() {
    let locks = logged_locks();
    let manager = locks.manager();
    locks.make_busy("b");
    locks.make_busy("c");
    let inner = |seconds| {
        manager
            .lock_all(["b", "c"])
            .name("inner")
            .wait(seconds * SECOND)
    };
    let nested = |seconds| {
        let middle = manager.lock("a").run(move |_| inner(seconds).acquire());
        manager.lock_all(["a", "z"]).run(|_| middle)
    };

    inner(60).acquire().await.unwrap_err();
    nested(9).await.unwrap().unwrap().unwrap_err();
    assert_lines(&warnings(), &[]);

    // The call goes on to wait for its second key.
    let free_one = async {
        tokio::time::sleep(11 * SECOND).await;
        let lines = warnings();
        locks.free("b");
        lines
    };
    let (_, lines) = tokio::join!(nested(60), free_one);
    let facts = r#"key="b" held=["a", "z"] function=inner holder=another client"#;
    assert_lines(&lines, &[&format!("WARN * possible deadlock* {facts}")]);
    assert_lines(&warnings(), &[]);
}

#[tokio::test(start_paused = true)]
async fn a_deadlock_within_one_process_warns_for_both_calls() {
    let manager = logged_locks().manager();
    let nested = async |outer, inner| {
        let call = manager.lock(outer).name(outer).run(async |_| {
            tokio::time::sleep(SECOND).await;
            manager
                .lock(inner)
                .wait(11 * SECOND)
                .run(async |_| ())
                .await
        });
        call.await.unwrap()
    };
    let _ = tokio::join!(biased; nested("a", "b"), nested("b", "a"));
    let mut lines = warnings();
    lines.sort();
    let patterns = [
        r#"WARN * possible deadlock* key="a" held=["b"] * holder=a (host"#,
        r#"WARN * possible deadlock* key="b" held=["a"] * holder=b (host"#,
    ];
    assert_lines(&lines, &patterns);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_the_first_key_of_a_list_does_not_count() {
    let locks = logged_locks();
    locks.make_busy("a");
    locks.make_busy("b");
    let call = locks.manager().lock_all(["a", "b"]).wait(20 * SECOND);
    let free_one = async {
        tokio::time::sleep(11 * SECOND).await;
        locks.free("a");
    };
    tokio::join!(call.acquire(), free_one).0.unwrap_err();
    assert_lines(&warnings(), &[]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_holds_part_of_its_list_warns_too() {
    let locks = logged_locks();
    locks.make_busy("b");
    let call = locks.manager().lock_all(["a", "b"]).wait(60 * SECOND);
    call.acquire().await.unwrap_err();
    assert_lines(
        &warnings(),
        &[r#"WARN * possible deadlock* key="b" held=["a"]"#],
    );
}

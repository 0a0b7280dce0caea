//! Another client changes the row between a manager's read and its write.

use lock_runtime::Mode;

use super::*;
use crate::support::*;

/// Makes `change` to the only row while the write of `call` is waiting for that row.
async fn outrun<T: Send + 'static>(
    postgres: &Postgres,
    call: impl Future<Output = T> + Send + 'static,
    change: &str,
) -> T {
    let other_writer = postgres.session();
    other_writer.send_line("BEGIN; SELECT 'locked' FROM lock_records FOR UPDATE;");
    other_writer.expect_line("locked");
    let call = tokio::spawn(call);
    write_is_held_up(postgres).await;
    other_writer.send_line(&format!("UPDATE lock_records SET {change}; COMMIT;"));
    call.await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_takeover_yields_to_a_late_renewal() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let [expired, renewed] =
        [ms(0), LONG * 10].map(|life| foreign_holder(1, r#""write""#, now, life));
    insert_row(&postgres, "k", now, &expired);
    let renewal = format!("entries = ARRAY[{renewed}]");
    let outcome = outrun(&postgres, locks.lock("k").acquire(), &renewal).await;
    assert!(outcome.unwrap_err().is_busy());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_permit_is_granted_once() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let [first, second] =
        [1, 2].map(|owner| foreign_holder(owner, r#"{"permits":2}"#, now, LONG * 10));
    insert_row(&postgres, "k", now, &first);
    let grant = format!("entries = ARRAY[{first}, {second}], version = 2");
    let acquire = locks.lock("k").permits(2).acquire();
    let outcome = outrun(&postgres, acquire, &grant).await;
    assert!(outcome.unwrap_err().is_busy());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_outlasts_a_join_but_not_another_grant() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let expired = foreign_holder(1, r#""write""#, now, ms(0));
    let holder = foreign_holder(2, r#""write""#, now, LONG * 10);
    let waiter = holder.replace(r#"{"holder":0}"#, r#""waiter""#);
    let add = |entry: &str| format!("entries = entries || ARRAY[{entry}], version = 2");

    insert_row(&postgres, "k", now, &expired);
    let guard = outrun(&postgres, locks.lock("k").acquire(), &add(&waiter)).await;
    guard.unwrap().release().await.unwrap();
    let still_waits = "lock_records, unnest(entries) AS entry WHERE entry LIKE '%elsewhere%'";
    assert_eq!(count(&postgres, still_waits), 1);

    postgres.query("DELETE FROM lock_records");
    insert_row(&postgres, "k", now, &expired);
    let grant = add(&holder) + ", last_token = last_token + 1";
    let outcome = outrun(&postgres, locks.lock("k").acquire(), &grant).await;
    assert!(outcome.unwrap_err().is_busy());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_keeps_the_renewal_of_another_reader() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let [old, renewed] =
        [LONG * 10, LONG * 20].map(|life| foreign_holder(1, r#""read""#, now, life));
    insert_row(&postgres, "k", now, &old);
    let guard = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let renewal = format!("entries = array_replace(entries, {old}, {renewed})");
    let outcome = outrun(&postgres, guard.release(), &renewal).await;
    outcome.unwrap();

    let expires = now + (LONG * 20).as_micros() as u64;
    let row = "SELECT (extract(epoch FROM expires_at) * 1e6)::bigint FROM lock_records";
    let row = postgres.query(&format!("{row} WHERE entries = ARRAY[{renewed}]"));
    assert_eq!(row, expires.to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_holders_release_keeps_a_reader_that_has_just_come() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let guard = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let newcomer = foreign_holder(1, r#""read""#, micros(&postgres), LONG * 10);
    let grant = format!("entries = entries || ARRAY[{newcomer}], version = 2, sole_owner = NULL");
    outrun(&postgres, guard.release(), &grant).await.unwrap();
    assert_busy(locks.lock("k")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_enters_beside_a_reader_that_has_just_come_but_not_beside_a_writer() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let reader = foreign_holder(1, r#""read""#, now, LONG * 10);
    // Far ahead of the clock, so that a token shows which read it came from.
    let last_token = now + 3_600_000_000;
    for (access, token) in [(r#""read""#, Some(last_token + 1)), (r#""write""#, None)] {
        postgres.query("DELETE FROM lock_records");
        insert_row(&postgres, "k", last_token, &reader);
        let rival = foreign_holder(2, access, now, LONG * 10);
        let grant = format!("entries = ARRAY[{rival}], version = 2, last_token = last_token + 5");
        let acquire = locks.lock("k").mode(Mode::Read).acquire();
        let guard = outrun(&postgres, acquire, &grant).await.ok();
        assert_eq!(guard.as_ref().map(|it| it.fencing_token()), token);
        if let Some(guard) = guard {
            // A writer of an earlier version must see that someone has entered.
            let stored = postgres.query("SELECT last_token FROM lock_records WHERE version <> 2");
            assert_eq!(stored, (last_token + 6).to_string());
            guard.release().await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_holders_token_is_above_that_of_a_hold_that_came_and_went_after_its_read() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let expired = foreign_holder(1, r#""write""#, now, ms(0));
    let later = now + 3_600_000_000;
    let hold = format!("last_token = {later}, version = 2");
    for lock in [locks.lock("k"), locks.lock("k").permits(1)] {
        insert_row(&postgres, "k", now, &expired);
        let guard = outrun(&postgres, lock.acquire(), &hold).await.unwrap();
        assert!(guard.fencing_token() > later);
        guard.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_calls_in_a_waiter_that_joined_after_its_read() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let reader = foreign_holder(1, r#""read""#, now, LONG * 10);
    insert_row(&postgres, "k", now, &reader);
    let guard = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let listener = postgres.session();
    listener.send_line(&format!("LISTEN lock_{:032x}; SELECT 'listening';", 0xab));
    listener.expect_line("listening");

    // The other reader leaves, and a writer joins the line.
    let waiter =
        foreign_holder(2, r#""write""#, now, LONG * 10).replace(r#"{"holder":0}"#, r#""waiter""#);
    let ours = "SELECT entry FROM unnest(entries) AS entry WHERE entry NOT LIKE '%elsewhere%'";
    let change = format!("entries = ARRAY({ours}) || ARRAY[{waiter}], version = 2");
    outrun(&postgres, guard.release(), &change).await.unwrap();
    // psql shows notices only after a statement.
    let ask_often = "SELECT pg_sleep(0.05);".repeat(200);
    listener.send_line(&ask_often);
    let notice = listener.expect_line("Asynchronous notification");
    assert!(notice.contains("=k admitted 2"), "{notice}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_deletes_the_row_if_the_other_reader_left_after_its_read() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let reader = foreign_holder(1, r#""read""#, now, LONG * 10);
    insert_row(&postgres, "k", now, &reader);
    let guard = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let leaves = format!("entries = array_remove(entries, {reader}), version = 2");
    outrun(&postgres, guard.release(), &leaves).await.unwrap();
    assert_eq!(count(&postgres, "lock_records"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_is_not_taken_for_alone_beside_one_that_renewed_just_in_time() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let [expired, renewed] =
        [ms(0), LONG * 10].map(|life| foreign_holder(1, r#""read""#, now, life));
    insert_row(&postgres, "k", now, &expired);
    let (acquire, renewal) = (
        locks.lock("k").mode(Mode::Read).acquire(),
        format!("entries = ARRAY[{renewed}]"),
    );
    let guard = outrun(&postgres, acquire, &renewal).await.unwrap();
    guard.release().await.unwrap();
    assert_busy(locks.lock("k")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn both_copies_of_a_readers_request_get_one_entry() {
    let postgres = Postgres::start();
    let proxy = lock_testkit::Proxy::to(postgres.port());
    let locks = patient(&Postgres::url_at(proxy.port())).await;
    let now = micros(&postgres);
    let reader = foreign_holder(1, r#""read""#, now, LONG * 10);
    insert_row(&postgres, "k", now, &reader);
    // Only the edit for a grant has the access as a parameter of its own, after its length.
    let first_write = proxy.intercept(b"\x0f\"access\":\"read\"");
    let reader = spawn_waiter(locks.lock("k").mode(Mode::Read));
    let guard = reader.await.unwrap();
    first_write.answer().await;
    // A second entry would soon be tidied away, but it would have raised `last_token`.
    let row = postgres.query("SELECT cardinality(entries), last_token FROM lock_records");
    assert_eq!(row, format!("2|{}", guard.fencing_token()));
}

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
    let still_waits = format!("lock_records WHERE entries = ARRAY[{waiter}]");
    assert_eq!(count(&postgres, &still_waits), 1);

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

//! Format 1 is in people's databases, and shared between releases. These literals must not change.

use lock_runtime::Mode;

use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_table_and_its_rows_are_written_in_format_1() {
    let postgres = Postgres::start();
    let builder = LockManager::builder(postgres.url()).prefix("p:");
    let locks = builder.request_timeout(LONG).connect().await.unwrap();
    let columns = postgres.query(
        "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum) \
         FROM pg_attribute WHERE attrelid = 'public.lock_records'::regclass AND attnum > 0",
    );
    assert_eq!(
        columns,
        "key_hash bytea, key bytea, format smallint, version bigint, sole_owner bytea, \
         last_token bigint, expires_at timestamp with time zone, entries text[]"
    );

    let lock = locks.lock("k").lease(ms(600_000)).note("é");
    let guard = lock.acquire().await.unwrap();
    let row = postgres.query(
        "SELECT encode(sole_owner, 'hex'), key_hash = sha256('p:k'), convert_from(key, 'UTF8'), \
           format, last_token, (extract(epoch FROM expires_at) * 1e6)::bigint, unnest(entries) \
         FROM lock_records",
    );
    let (client, rest) = row.split_at(32);
    let (owner, rest) = rest.split_at(16);
    let owner = u64::from_str_radix(owner, 16).unwrap();
    let (token, pid) = (guard.fencing_token(), std::process::id());
    let start = format!(
        r#"|t|p:k|1|{token}|{}|{token} 600000000 {{"client":"{client}","owner":{owner},"role":{{"holder":0}},"access":"write","since":0,"pid":{pid},"host":""#,
        token + 600_000_000
    );
    assert!(rest.starts_with(&start), "{row}");
    assert!(rest.ends_with(r#","note":"\u00e9"}"#), "{row}");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_in_format_1_are_honoured() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let last_token = now + 3_600_000_000;
    let reader = foreign_holder(1, r#""read""#, now, LONG * 10);
    insert_row(&postgres, "k", last_token, &reader);

    let info = locks.inspect("k").await.unwrap().unwrap();
    assert_eq!(info.holders[0].host(), Some("elsewhere"));
    assert_busy(locks.lock("k")).await;
    let guard = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    assert_eq!(guard.fencing_token(), last_token + 1);
    guard.release().await.unwrap();
    let as_it_was = format!("lock_records WHERE entries = ARRAY[{reader}]");
    assert_eq!(count(&postgres, &as_it_was), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_row_fails_only_its_own_key() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    insert_row(&postgres, "text", 0, "'?'");
    insert_row(&postgres, "null", 0, "NULL::text");
    let _held = hold(&locks, "sound").await;
    let (text, null, sound) = tokio::join!(
        locks.inspect("text"),
        locks.lock("null").acquire(),
        locks.inspect("sound"),
    );
    assert_unavailable(text, "is damaged");
    assert_unavailable(null, "is damaged");
    assert!(sound.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn finished_and_detached_keys_are_keepers_with_further_fields() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    once(locks.lock("finished"), ["é"].map(String::from))
        .await
        .unwrap();
    let voucher = detached(&locks, "detached").await;
    let row = |key| {
        let row = postgres.query(&format!(
            "SELECT format, sole_owner, expires_at > now() + '59 min', unnest(entries) \
             FROM lock_records WHERE key = '{key}'"
        ));
        assert!(
            row.starts_with("1||t|") && row.contains(r#""role":"keeper""#),
            "{row}"
        );
        row
    };
    let (finished, detached) = (row("finished"), row("detached"));
    assert!(
        finished.ends_with(r#"\u001efinished","result":"[\"\u00e9\"]"}"#),
        "{finished}"
    );
    assert!(detached.contains(r#""detached":true"#), "{detached}");
    assert!(!detached.contains(&voucher.to_string()));
}

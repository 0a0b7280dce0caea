//! The table, the grants, the login and the settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use lock_runtime::{Credentials, LockError, LockManager};

use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn managers_that_start_together_create_one_table() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let managers = join_all((0..8).map(|_| patient(&url))).await;
    let _guard = hold(&managers[0], "k").await;
    assert_busy(managers[7].lock("k")).await;
    assert!(!postgres.log().contains("ERROR"), "{}", postgres.log());
}

#[tokio::test]
async fn a_missing_table_or_grant_names_the_statement_that_mends_it() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE app LOGIN");
    let url = url_as(&postgres, "app") + "?schema=odd%22;name";
    let statements = remedy(&url).await;
    assert!(statements.starts_with("CREATE SCHEMA"), "{statements}");
    postgres.query(&statements);
    let locks = patient(&url).await;
    take_and_free(&locks, "k").await;

    postgres.query(r#"REVOKE DELETE ON "odd"";name".lock_records FROM app"#);
    let statements = remedy(&url).await;
    assert!(statements.starts_with("GRANT"), "{statements}");
    postgres.query(r#"REVOKE INSERT ON "odd"";name".lock_records FROM app"#);
    let refused = locks.lock("k").wait(LONG * 10).acquire();
    let refused = within(LONG, "the wait ends at once", refused).await;
    assert_unavailable(refused, &statements);
    postgres.query(&statements);
    take_and_free(&locks, "k").await;
}

#[tokio::test]
async fn the_manuals_statements_are_enough_and_give_the_librarys_own_table() {
    let manual = include_str!("../../../docs/postgres.md");
    let block = manual.split("```sql\n").nth(1).unwrap();
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE app LOGIN; CREATE SCHEMA app AUTHORIZATION app");
    postgres.query(block.split_once("```").unwrap().0);
    let locks = patient(&url_as(&postgres, "app")).await;
    let guard = hold(&locks, "k").await;
    // The role's search path starts with its own schema, which must not get a second table.
    assert_busy(patient(&postgres.url()).await.lock("k")).await;
    guard.release().await.unwrap();

    patient(&(postgres.url() + "?schema=app")).await;
    let shape = |table: &str| {
        postgres.query(&format!(
            "SELECT attname, atttypid, attnotnull, reloptions FROM pg_attribute \
             JOIN pg_class ON oid = attrelid WHERE oid = '{table}'::regclass ORDER BY attnum"
        ))
    };
    assert_eq!(shape("public.lock_records"), shape("app.lock_records"));
}

#[tokio::test]
async fn a_password_comes_from_the_url_or_the_provider_and_shows_in_no_error() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE guarded LOGIN SUPERUSER PASSWORD 'p@ss/1'");
    patient(&url_as(&postgres, "guarded:p%40ss%2F1")).await;
    let wrong = LockManager::builder(url_as(&postgres, "guarded:hunter2"));
    let wrong = wrong.request_timeout(LONG).connect().await;
    assert!(!format!("{wrong:?}").contains("hunter2"));
    assert!(wrong.as_ref().is_err_and(|error| !error.is_transient()));
    assert_unavailable(wrong, "password authentication failed");

    let asked = Arc::new(AtomicUsize::new(0));
    let provider = move || {
        let is_stale = asked.fetch_add(1, Ordering::SeqCst) < 4;
        let password = if is_stale { "expired" } else { "p@ss/1" };
        async move { Ok::<_, std::io::Error>(Credentials::new("guarded", password)) }
    };
    let builder = LockManager::builder(url_as(&postgres, "nobody")).credentials(provider);
    take_and_free(&builder.request_timeout(LONG).connect_lazy().unwrap(), "k").await;
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_reason() {
    let url = "postgresql://app@127.0.0.1:1/shop";
    let with = |query: &str| LockManager::builder(format!("{url}?{query}"));
    for (builder, words) in [
        (with("").replica_acks(1), "synchronous_standby_names"),
        (with("sslmode=yes"), "verify-full"),
        (with("currentSchema=x"), "currentSchema"),
        (with("schema="), "the name of a schema"),
        (
            with("sslrootcert=/dev/null"),
            "sslrootcert: \"/dev/null\": it is empty",
        ),
        (
            LockManager::builder(format!("jdbc:{url}")),
            "write postgres://",
        ),
        (
            LockManager::builder("host=db port=5432"),
            "write postgres://",
        ),
        (LockManager::builder("postgres:///shop"), "no host"),
    ] {
        let error = builder.connect_lazy().unwrap_err();
        let is_expected =
            matches!(&error, LockError::Config { reason, .. } if reason.contains(words));
        assert!(is_expected, "{error}");
    }
}

//! Beside an application and its operators, who lock things and run migrations.

use futures_util::future::join_all;
use lock_testkit::{PgBouncer, Port, Process, eventually};
use tokio::time::{Instant, sleep};

use super::*;
use crate::support::*;

/// Another session, in a transaction that has run `statement`.
fn open_transaction(postgres: &Postgres, statement: &str) -> Process {
    let session = postgres.session();
    session.send_line(&format!("BEGIN; {statement}; SELECT 'begun';"));
    session.expect_line("begun");
    session
}

/// `MIGRATION_SECONDS=60` keeps the table locked for that long.
#[tokio::test(flavor = "multi_thread")]
async fn a_locked_table_takes_no_more_server_connections_than_the_pool_has() {
    const POOL: u64 = 4;
    let postgres = Postgres::start();
    let pooler = PgBouncer::before(&postgres);
    let mut callers = Vec::new();
    for number in 0..5 {
        let locks = connect(&pooler.url()).await;
        take_and_free(&locks, "warm-up").await;
        callers.push(locks.lock(format!("k{number}")).lease(ms(3000)));
    }
    let migration = open_transaction(&postgres, "LOCK TABLE lock_records");
    let keep_calling = join_all(callers.iter().map(async |lock| {
        loop {
            assert_unavailable(lock.clone().acquire().await, "PostgreSQL");
            sleep(ms(10)).await;
        }
    }));
    let seconds = std::env::var("MIGRATION_SECONDS").map_or(8, |it| it.parse().unwrap());
    let (end, mut most) = (Instant::now() + ms(1000 * seconds), 0);
    let watch = async {
        while Instant::now() < end {
            most = most.max(count(&postgres, "pg_locks WHERE NOT granted"));
            sleep(ms(200)).await;
        }
    };
    tokio::select! {
        _ = keep_calling => {}
        () = watch => {}
    }
    assert_eq!(most, POOL);

    migration.send_line("COMMIT;");
    let calls = (callers.into_iter()).map(|lock| lock.wait(LONG).run(async |_| ()));
    join_all(calls).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_or_an_advisory_lock_that_someone_holds_costs_only_its_own_key() {
    let postgres = Postgres::start();
    let locks = connect(&postgres.url()).await;
    take_and_free(&locks, "warm-up").await;
    let take = |key| locks.lock(key).lease(ms(4000)).wait(LONG).acquire();
    let [row, advisory, other] =
        <[_; 3]>::try_from(join_all(["row", "advisory", "other"].map(take)).await)
            .unwrap()
            .map(Result::unwrap);
    let console = open_transaction(
        &postgres,
        "SELECT FROM lock_records WHERE key = 'row' FOR UPDATE; SELECT pg_advisory_xact_lock( \
           ('x' || left(encode(sha256('advisory'), 'hex'), 16))::bit(64)::bigint)",
    );
    let both_end = async { tokio::join!(row.lost(), advisory.lost()) };
    within(LONG, "their renewals fail", both_end).await;
    drop((row, advisory));

    let (blocked, free) = tokio::join!(take("row"), async {
        let free = locks.lock("free").run(async |_| ()).await;
        stays_busy(locks.lock("other"), ms(1500)).await;
        console.send_line("COMMIT;");
        free
    });
    drop(free.and(blocked).unwrap());
    other.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notice_that_fails_undoes_no_release() {
    let postgres = Postgres::start();
    // As when the server's queue of notifications is full.
    postgres.query(
        "ALTER FUNCTION pg_notify RENAME TO real_notify; \
         CREATE FUNCTION pg_notify(text, text) RETURNS void LANGUAGE plpgsql AS \
           'BEGIN RAISE program_limit_exceeded; END'",
    );
    let (locks, rival) = (
        patient(&postgres.url()).await,
        patient(&postgres.url()).await,
    );
    let guard = locks.lock("k").lease(LONG * 10).acquire().await.unwrap();
    let waiter = spawn_waiter(rival.lock("k"));
    in_line(&locks, "k", 1).await;
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().is_held());
    assert!(postgres.log().contains("program_limit_exceeded"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_waits_out_an_internal_error_and_a_migration_that_drops_the_table() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE app LOGIN; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app");
    patient(&postgres.url()).await.shutdown(LONG).await;
    let locks = patient(&url_as(&postgres, "app")).await;
    for (fault, sign, mend) in [
        (
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS \
               'BEGIN RAISE internal_error; END'; \
             CREATE TRIGGER fail BEFORE INSERT ON lock_records EXECUTE FUNCTION fail()",
            "ERROR:  internal_error",
            "DROP FUNCTION fail CASCADE",
        ),
        (
            "ALTER TABLE lock_records RENAME TO old",
            "permission denied for schema",
            "CREATE TABLE lock_records (LIKE old INCLUDING ALL)",
        ),
    ] {
        postgres.query(fault);
        let waiter = spawn_waiter(locks.lock("k"));
        let has_tried = async || waiter.is_finished() || postgres.log().matches(sign).count() > 5;
        eventually("the call meets the fault", has_tried).await;
        postgres.query(mend);
        waiter.await.unwrap().release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_builders_schema_is_created_and_leaves_public_empty() {
    let postgres = Postgres::start();
    let url = postgres
        .url()
        .replace("postgres://", "postgresql+psycopg://")
        + "?schema=theirs";
    let builder = LockManager::builder(url).request_timeout(LONG);
    let locks = builder.schema("our \"locks\"").connect().await.unwrap();
    let _guard = hold(&locks, "k").await;
    let schemas = "SELECT schemaname FROM pg_tables WHERE tablename = 'lock_records'";
    assert_eq!(postgres.query(schemas), "our \"locks\"");
}

#[tokio::test]
async fn a_failed_connect_gives_each_hosts_cause() {
    let (postgres, closed) = (Postgres::start(), Port::reserve());
    postgres.query("CREATE ROLE guarded LOGIN PASSWORD 'right'");
    let hosts = format!(
        "127.0.0.1:{},127.0.0.1:{}",
        postgres.port(),
        closed.number()
    );
    let connected = try_connect(&format!("postgres://guarded:wrong@{hosts}/postgres")).await;
    let error = connected.unwrap_err().to_string();
    let causes = ["password authentication failed", "error connecting"];
    assert!(causes.iter().all(|it| error.contains(it)), "{error}");
}

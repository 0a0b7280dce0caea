//! `scripts/bench-results [COUNT]`: a store that keeps COUNT results, beside an empty one.
//! benches/README.md has the method.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use lock_runtime::LockManager;
use lock_testkit::{Postgres, Proxy, Redis, eventually};
use tokio::time::sleep;

const DAY: Duration = Duration::from_secs(24 * 3600);
const ROUND: Duration = Duration::from_secs(1);
const ROUNDS: usize = 7;
const TASKS: [usize; 2] = [1, 256];
/// As JSON it has 100 bytes.
const RECEIPT: &str = "receipt 0123456789 for customer 0123456789: 49.90 EUR, paid by card, reference 0123456789abcdef012";

#[tokio::main]
async fn main() -> Result<()> {
    let count = std::env::args()
        .nth(1)
        .map_or(Ok(1_000_000), |it| it.parse())?;
    println!("{count} results. Medians of {ROUNDS} interleaved rounds.");
    on_redis(count).await?;
    on_postgres(count).await
}

async fn on_redis(count: u64) -> Result<()> {
    println!("Redis");
    let (empty, full) = (Redis::start(), Redis::start());
    let locks = LockManager::connect(full.url()).await?;
    let memory = || full.info("used_memory").parse::<u64>();
    let before = memory()?;
    fill(&locks, count).await?;
    println!("  bytes for a result: {}", (memory()? - before) / count);
    compare_free_locks(&locks, &LockManager::connect(empty.url()).await?).await?;

    full.query::<()>(&["SET", "bare", RECEIPT]);
    let client = redis::Client::open(full.url())?;
    let connection = client.get_multiplexed_async_connection().await?;
    let get = async || {
        let mut command = redis::cmd("GET");
        let value: String = command
            .arg("bare")
            .query_async(&mut connection.clone())
            .await?;
        ensure!(value == RECEIPT);
        Ok(())
    };
    compare(
        "replays, and GET",
        async || replay(&locks, count).await,
        get,
    )
    .await?;
    let proxy = Proxy::to(empty.port());
    trips_to_the_last_answer(&proxy, &proxy.url()).await
}

async fn on_postgres(count: u64) -> Result<()> {
    println!("PostgreSQL");
    let (empty, full) = (Postgres::start_durable(), Postgres::start_durable());
    let locks = LockManager::connect(full.url()).await?;
    fill(&locks, count).await?;
    let size: u64 = full
        .query("SELECT pg_total_relation_size('lock_records')")
        .parse()?;
    println!("  bytes for a result: {}", size / count);
    full.query("CHECKPOINT");
    compare_free_locks(&locks, &LockManager::connect(empty.url()).await?).await?;

    let (client, connection) = tokio_postgres::connect(&full.url(), tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let select = "SELECT entries FROM lock_records WHERE key_hash = sha256($1)";
    let select = client.prepare(select).await?;
    let select = async || {
        client
            .query_one(&select, &[&key(fastrand::u64(..count)).as_bytes()])
            .await?;
        Ok(())
    };
    compare(
        "replays, and SELECT",
        async || replay(&locks, count).await,
        select,
    )
    .await?;
    let (with, without) = (sweep_time(&full).await?, sweep_time(&empty).await?);
    println!("  a sweep, full and empty: {with:.2} ms, {without:.2} ms");
    let proxy = Proxy::to(empty.port());
    trips_to_the_last_answer(&proxy, &Postgres::url_at(proxy.port())).await
}

fn key(number: u64) -> String {
    format!("charge:{number:036}")
}

async fn fill(locks: &LockManager, count: u64) -> Result<()> {
    let (next, began) = (AtomicU64::new(0), Instant::now());
    let task = async |_| {
        while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|it| *it < count) {
            let lock = locks.lock(key(number)).wait(DAY);
            lock.run_once(DAY, async |_| anyhow::Ok(RECEIPT.to_owned()))
                .await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..TASKS[1]).map(task)).await?;
    println!(
        "  first runs a second: {:.0}",
        count as f64 / began.elapsed().as_secs_f64()
    );
    Ok(())
}

async fn replay(locks: &LockManager, count: u64) -> Result<()> {
    let lock = locks.lock(key(fastrand::u64(..count)));
    let value: String = lock.run_once(DAY, async |_| bail!("it ran again")).await?;
    ensure!(value == RECEIPT);
    Ok(())
}

async fn compare_free_locks(full: &LockManager, empty: &LockManager) -> Result<()> {
    let free = async |locks: &LockManager| {
        let lock = locks.lock(format!("free:{}", fastrand::u64(..))).wait(DAY);
        Ok(lock.run(async |_| ()).await?)
    };
    compare(
        "free locks, full and empty",
        async || free(full).await,
        async || free(empty).await,
    )
    .await
}

async fn compare(
    what: &str,
    first: impl AsyncFn() -> Result<()>,
    second: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    for tasks in TASKS {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push((rate(tasks, &first).await?, rate(tasks, &second).await?));
        }
        let of =
            |part: fn(f64, f64) -> f64| median(rounds.iter().map(|it| part(it.0, it.1)).collect());
        let (first, second, ratio) = (of(|it, _| it), of(|_, it| it), of(|a, b| a / b));
        println!("  {what}, {tasks} at once: {first:.0} and {second:.0} a second, {ratio:.2}×");
    }
    Ok(())
}

async fn rate(tasks: usize, work: &impl AsyncFn() -> Result<()>) -> Result<f64> {
    let (done, began) = (AtomicU64::new(0), Instant::now());
    let task = async |_| {
        while began.elapsed() < ROUND {
            work().await?;
            done.fetch_add(1, Relaxed);
        }
        anyhow::Ok(())
    };
    try_join_all((0..tasks).map(task)).await?;
    Ok(done.into_inner() as f64 / began.elapsed().as_secs_f64())
}

/// In milliseconds, from the server's log. Each new manager sweeps as it starts.
async fn sweep_time(postgres: &Postgres) -> Result<f64> {
    postgres.query("VACUUM lock_records");
    postgres.query("ALTER ROLE ALL SET log_min_duration_statement = 0");
    // Parsing, binding and executing have a line each.
    let times = || {
        let millis = |line: &str| {
            line.split("duration: ")
                .nth(1)?
                .split(' ')
                .next()?
                .parse()
                .ok()
        };
        let log = postgres.log();
        Vec::<f64>::from_iter(
            log.lines()
                .filter(|it| it.contains("swept AS"))
                .filter_map(millis),
        )
    };
    for sweeps in 1..=ROUNDS {
        let _sweeper = LockManager::connect(postgres.url()).await?;
        eventually("it has swept", async || times().len() >= sweeps * 3).await;
    }
    postgres.query("ALTER ROLE ALL RESET log_min_duration_statement");
    Ok(median(
        times().chunks(3).map(|it| it.iter().sum()).collect(),
    ))
}

/// 600 callers on three managers wait for one load, over a link with a round trip of 50 ms.
async fn trips_to_the_last_answer(proxy: &Proxy, url: &str) -> Result<()> {
    let managers = try_join_all([url; 3].map(LockManager::connect)).await?;
    try_join_all(managers.iter().map(LockManager::ready)).await?;
    proxy.delay_requests(Duration::from_millis(25));
    proxy.delay_replies(Duration::from_millis(25));
    let mut rounds = Vec::new();
    for round in 0..ROUNDS as u32 {
        let asked = Instant::now();
        managers[0].inspect("free").await?;
        let (trip, began) = (asked.elapsed(), Instant::now());
        let call = async |index: usize| {
            let lock = managers[index % 3].lock(format!("load:{round}")).wait(DAY);
            let load = lock.run_once(DAY, async move |_| {
                sleep(ROUND + ROUND * round / 14).await;
                anyhow::Ok(began.elapsed())
            });
            load.await
        };
        let ends = try_join_all((0..600).map(call)).await?;
        ensure!(
            ends.iter().all(|it| *it == ends[0]),
            "there were several loads"
        );
        rounds.push((began.elapsed() - ends[0]).div_duration_f64(trip));
    }
    println!(
        "  round trips from a load's end to the last of 600 answers: {:.2}",
        median(rounds)
    );
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

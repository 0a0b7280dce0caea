//! A coupon service on axum and SQL, safe to run as several instances. The lock is in coupons.rs.
//!
//! ```text
//! cargo run --example coupon_service --features service
//! curl -X PUT localhost:3000/coupons/1 --json '{"stock": 100}'
//! curl -X POST localhost:3000/coupons/1/claims/42
//! curl -X POST localhost:3000/coupons/1/claims/43 -H 'Idempotency-Key: 7f3a'
//! curl localhost:3000/metrics
//! ```

#[path = "../common/mod.rs"]
mod common;
mod coupons;
mod http;
mod idempotency;
mod metrics;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use lock_runtime::{LockManager, Sql};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use coupons::SqlCoupons;

const GRACE: Duration = Duration::from_secs(10);
const LAST_REPLIES: Duration = Duration::from_secs(3);

/// Serves coupon claims over HTTP. Several instances need the same database, and the same
/// LOCK_URL or REDIS_URL.
#[derive(Parser)]
#[command(name = "coupon_service")]
struct Args {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// postgres://... or sqlite:FILE?mode=rwc [default: a temporary SQLite file]
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// How long a coupon stays locked after an instance dies
    #[arg(long, default_value = "30s", value_parser = duration)]
    lease: Duration,
    /// How long a claim waits for its turn before it is answered with 409
    #[arg(long, default_value = "5s", value_parser = duration)]
    wait: Duration,
    /// Claims with no fence, to show that updates are then lost if the store is flushed
    #[arg(long)]
    lock_only: bool,
}

fn duration(text: &str) -> Result<Duration> {
    // humantime panics on a sum at the limit of a `Duration`, and reads "5M" as months.
    ensure!(text.len() <= 20, "too long; write a duration such as 30s");
    Ok(humantime::parse_duration(&text.to_lowercase())?)
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .init();
    common::exit_code(serve(Args::parse()).await)
}

async fn serve(args: Args) -> Result<()> {
    let locks = match common::lock_url() {
        // The service starts while Redis is down, and /ready answers 503 until Redis is up.
        Some(url) => LockManager::builder(url).connect_lazy()?,
        None => common::set_up_locks().await?,
    };
    // A lease out of range should stop the start, and not every claim.
    let trial = LockManager::in_memory().lock("--lease").lease(args.lease);
    trial.run(async |_| ()).await?;
    // The recorder comes after the trial, so that the trial leaves no series.
    let metrics = metrics::install()?;

    let scratch = tempfile::tempdir()?;
    let sqlite = || {
        format!(
            "sqlite:{}/coupons.sqlite?mode=rwc",
            scratch.path().display()
        )
    };
    let database_url = args.database_url.filter(|url| !url.trim().is_empty());
    let opened = open_database(database_url.unwrap_or_else(sqlite).trim(), args.lease).await;
    let (database, dialect) =
        opened.map_err(|error| anyhow!("can't open the database: {error}"))?;
    let coupons = SqlCoupons {
        database: database.clone(),
        dialect,
        locks: locks.clone(),
        lease: args.lease,
        wait: args.wait,
    };
    coupons.create_tables().await?;

    let stop = common::stop_signal()?;
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.map_err(|error| anyhow!("can't listen on {}: {error}", args.listen))?;
    println!("listening on {}", listener.local_addr()?);
    let (freed, locks_are_free) = oneshot::channel();
    let routes = http::routes(Arc::new(coupons), locks.clone(), args.lock_only).merge(metrics);
    let server = axum::serve(listener, routes).with_graceful_shutdown(async move {
        stop.await;
        // Waiting claims are answered with 503 at once, and running ones may finish.
        locks.shutdown(GRACE).await;
        let _ = freed.send(());
    });
    // axum would wait for ever for a client that never finishes its request.
    let out_of_time = async {
        let _ = locks_are_free.await;
        tokio::time::sleep(LAST_REPLIES).await;
    };
    tokio::select! {
        served = server => served?,
        () = out_of_time => {}
    }
    database.close().await;
    println!("stopped");
    Ok(())
}

async fn open_database(url: &str, lease: Duration) -> sqlx::Result<(AnyPool, Sql)> {
    sqlx::any::install_default_drivers();
    let options = AnyPoolOptions::new().acquire_timeout(Duration::from_secs(10));
    if url.to_lowercase().starts_with("sqlite:") {
        return Ok((options.connect(url).await?, Sql::Sqlite));
    }
    // An instance that is paused inside a transaction keeps its fence's row, and so stops the
    // coupon for everyone. This has PostgreSQL end such a transaction after one lease.
    let millis = i32::try_from(lease.as_millis()).unwrap_or(i32::MAX);
    let options = options.after_connect(move |connection, _| {
        let limit = format!("SET idle_in_transaction_session_timeout = {millis}");
        Box::pin(async move { connection.execute(&*limit).await.map(drop) })
    });
    Ok((options.connect(url).await?, Sql::Postgres))
}

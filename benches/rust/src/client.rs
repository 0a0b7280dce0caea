//! One client of a contender, with connections of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lock_runtime::{LockError, LockManager, distributed_lock};
use redis::IntoConnectionInfo;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;

use crate::mysql::{self, bare_table, named_locks};
use crate::pool::Pool;
use crate::postgres::{Advisory, BareTable, advisory_locks};

const LEASE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Client {
    Ours(LockManager),
    /// It waits less than 30 s, so it repeats a request that is slow to be answered.
    Hasty(LockManager),
    #[cfg(feature = "await-release")]
    Unawaited(LockManager),
    Rslock(rslock::LockManager),
    Floor(MultiplexedConnection),
    Advisory(Arc<Pool<Advisory>>),
    BareTable(Arc<BareTable>),
    MySql(Arc<Pool<mysql::Connection>>),
}

#[distributed_lock(key = "<key>", lease = "30s", wait = "1m", manager = locks)]
pub async fn with_attribute<T>(
    locks: &LockManager,
    key: &str,
    body: impl Future<Output = T>,
) -> Result<T, LockError> {
    Ok(body.await)
}

#[distributed_lock(key = "<key>", lease = "30s", wait = "29s", manager = locks)]
async fn in_a_hurry<T>(
    locks: &LockManager,
    key: &str,
    body: impl Future<Output = T>,
) -> Result<T, LockError> {
    Ok(body.await)
}

#[cfg(feature = "await-release")]
#[distributed_lock(key = "<key>", lease = "30s", wait = "1m", await_release = false, manager = locks)]
async fn leaving_early<T>(
    locks: &LockManager,
    key: &str,
    body: impl Future<Output = T>,
) -> Result<T, LockError> {
    Ok(body.await)
}

impl Client {
    pub async fn connect(setting: &str, url: &str) -> Result<Self> {
        let redis = || {
            let no_delay = TcpSettings::default().set_nodelay(true);
            redis::Client::open(url.into_connection_info()?.set_tcp_settings(no_delay))
        };
        let rslock = |retry_millis| {
            let mut manager = rslock::LockManager::from_clients(vec![redis()?]);
            if let Some(millis) = retry_millis {
                manager.set_retry(u32::MAX, Duration::from_millis(millis));
            }
            anyhow::Ok(Self::Rslock(manager))
        };
        Ok(match setting {
            "ours-hasty" => Self::Hasty(LockManager::connect(url).await?),
            "ours" => Self::Ours(LockManager::connect(url).await?),
            #[cfg(feature = "await-release")]
            "ours-unawaited" => Self::Unawaited(LockManager::connect(url).await?),
            "floor" => Self::Floor(redis()?.get_multiplexed_async_connection().await?),
            "rslock" => rslock(None)?,
            "rslock-5ms" => rslock(Some(5))?,
            "rslock-1ms" => rslock(Some(1))?,
            "advisory" => Self::Advisory(Arc::new(advisory_locks(url, 10).await?)),
            "advisory-single" => Self::Advisory(Arc::new(advisory_locks(url, 1).await?)),
            "pg-floor" => Self::BareTable(Arc::new(BareTable::connect(url).await?)),
            "get-lock" => Self::MySql(Arc::new(named_locks(url, 10).await?)),
            "get-lock-single" => Self::MySql(Arc::new(named_locks(url, 1).await?)),
            "my-floor" => Self::MySql(Arc::new(bare_table(url).await?)),
            _ => bail!("unknown setting {setting}"),
        })
    }

    pub fn manager(&self) -> Result<LockManager> {
        match self {
            Self::Ours(locks) => Ok(locks.clone()),
            _ => bail!("only lock-runtime runs this workload"),
        }
    }

    /// Waits for the lock, runs `body`, and releases it.
    pub async fn locked<T>(&mut self, key: &str, body: impl Future<Output = T>) -> Result<T> {
        match self {
            Self::Ours(locks) => Ok(with_attribute(locks, key, body).await?),
            Self::Hasty(locks) => Ok(in_a_hurry(locks, key, body).await?),
            #[cfg(feature = "await-release")]
            Self::Unawaited(locks) => Ok(leaving_early(locks, key, body).await?),
            Self::Rslock(manager) => {
                let lock = manager.acquire_no_guard(key, LEASE).await?;
                let output = body.await;
                manager.unlock(&lock).await;
                Ok(output)
            }
            Self::Floor(redis) => {
                let mut set = redis::cmd("SET");
                set.arg(key).arg(&["1", "NX", "PX", "30000"]);
                ensure!(set.query_async::<bool>(redis).await?, "{key} is taken");
                let output = body.await;
                redis::cmd("DEL").arg(key).exec_async(redis).await?;
                Ok(output)
            }
            Self::Advisory(pool) => pool.locked(key, body).await,
            Self::BareTable(table) => table.locked(key, body).await,
            Self::MySql(pool) => pool.locked(key, body).await,
        }
    }
}

//! What is checked of a server when a manager connects.

use redis::{FromRedisValue, InfoDict, cmd};

use crate::log;
use crate::model::LOG_TARGET;
use crate::store::StoreError;
use crate::store::redis::connection::fault::{self, Reason};
use crate::store::redis::connection::multiplexed::Link;

const CLOCK: &str = "return redis.call('TIME')";

/// `INFO`, which is empty where a host denies it. Nothing but advice and speed depends on it.
pub(crate) async fn info(link: &Link) -> Result<InfoDict, StoreError> {
    match ask_again_after_a_break(link, "INFO").await {
        Err(fault) if fault.is_disconnection() => Err(StoreError::rejected(format_args!(
            "{} closes the connection on commands that it lacks, as twemproxy does. Locks need \
             pub/sub to reach waiters and holders, and SCAN to be listed: connect to one of the \
             servers behind it",
            link.address(),
        ))),
        Err(fault) if fault.may_have_run() && !fault.is_transient() => Ok(InfoDict::new("")),
        reply => reply,
    }
}

/// Whether a proxy shows itself by refusing `TIME`, which has no key to route by. No ACL of a
/// server that can keep locks denies it, since the lock script calls it.
pub(crate) async fn is_proxy(link: &Link) -> Result<bool, StoreError> {
    match ask_again_after_a_break::<()>(link, "TIME").await {
        Ok(()) => Ok(false),
        Err(fault) if fault.is_disconnection() => Ok(true),
        Err(fault) if fault.may_have_run() && !fault.is_transient() => Ok(true),
        Err(fault) => Err(fault),
    }
}

/// Some proxies close the connection on a command that they lack. One break may be chance.
async fn ask_again_after_a_break<T: FromRedisValue>(
    link: &Link,
    command: &str,
) -> Result<T, StoreError> {
    match link.query(&cmd(command)).await {
        Err(fault) if fault.is_disconnection() => link.query(&cmd(command)).await,
        reply => reply,
    }
}

pub(crate) fn is_cluster_node(link: &Link, info: &InfoDict) -> Result<bool, StoreError> {
    let mode: Option<String> = info.get("redis_mode").or_else(|| info.get("server_mode"));
    if mode.as_deref() == Some("sentinel") {
        let address = link.address();
        return Err(StoreError::rejected(format_args!(
            "{address} is a sentinel; write redis+sentinel://{address}/ and the service's name"
        )));
    }
    Ok(info.get("cluster_enabled") == Some(1))
}

/// Fails if locks can't work there, and warns if they can be evicted.
pub(crate) async fn check(
    link: &Link,
    info: &InfoDict,
    replica_acks: u32,
) -> Result<(), StoreError> {
    check_clock(link).await?;
    if replica_acks > 0 {
        let waited = link.query::<()>(cmd("WAIT").arg(0).arg(1)).await;
        waited.map_err(|fault| fault.context("replica_acks needs WAIT"))?;
    }
    let policy = info.get::<String>("maxmemory_policy");
    if let Some(policy) = policy.filter(|policy| policy != "noeviction")
        && info.get("maxmemory") != Some(0_u64)
    {
        let server = link.address().clone();
        log::write(move || {
            tracing::warn!(
                target: LOG_TARGET, %server, ?policy,
                "Redis may evict held locks when it is full; set maxmemory-policy to noeviction",
            );
        });
    }
    Ok(())
}

/// Tokens are the server's time, so a script must be able to read it, and it must differ from one
/// round trip to the next. Each new connection checks that it has microseconds.
async fn check_clock(link: &Link) -> Result<(), StoreError> {
    let mut key = link.endpoint.target.dialer.probe_key.as_deref();
    let first = match read_clock(link, key).await {
        Err(fault) if is_about_the_key(&fault) => {
            key = None;
            match read_clock(link, key).await {
                // It takes neither our key nor none, so its clock can't be read.
                Err(fault) if fault::reason(&fault) == Some(Reason::Other) => return Ok(()),
                time => time?,
            }
        }
        time => time?,
    };
    match read_clock(link, key).await? == first {
        true => Err(fault::coarse_clock(link.address())),
        false => Ok(()),
    }
}

async fn read_clock(link: &Link, key: Option<&str>) -> Result<(u64, u32), StoreError> {
    let count = usize::from(key.is_some());
    link.query(cmd("EVAL").arg(CLOCK).arg(count).arg(key)).await
}

fn is_about_the_key(fault: &StoreError) -> bool {
    use Reason::{Ask, KeyDenied, Moved, NotNow};
    matches!(fault::reason(fault), Some(KeyDenied | Moved | Ask | NotNow))
}

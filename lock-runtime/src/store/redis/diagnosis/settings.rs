//! The server's settings that can lose a lock. They come from `INFO` where it has them, because
//! managed services often forbid `CONFIG`.

use redis::{InfoDict, cmd};

use crate::store::StoreError;
use crate::store::diagnosis::{Finding, Verdict};
use crate::store::redis::connection::multiplexed::Link;

type Info = Result<InfoDict, StoreError>;

pub(super) fn judge(info: &Info, check: impl FnOnce(&InfoDict) -> Option<Finding>) -> Finding {
    let unknown = Verdict::Warning("Run this as a user who may call INFO, or ask your provider.");
    match info.as_ref().map(check) {
        Ok(Some(finding)) => finding,
        Ok(None) => unknown.on("unknown: INFO does not say"),
        Err(error) => unknown.on(format!("unknown: {}", error.in_full())),
    }
}

pub(super) fn eviction(info: &InfoDict) -> Option<Finding> {
    let policy: String = info.get("maxmemory_policy")?;
    let verdict = match (policy.as_str(), info.get::<u64>("maxmemory")) {
        ("noeviction", _) => Verdict::Fine,
        (_, Some(0)) => Verdict::Warning(
            "Harmless only while maxmemory is 0. Set maxmemory-policy to noeviction.",
        ),
        _ => Verdict::Warning(
            "A full server evicts held locks. Set maxmemory-policy to noeviction, \
             or keep locks apart from the cache.",
        ),
    };
    Some(verdict.on(format!("maxmemory-policy is {policy}")))
}

pub(super) async fn persistence(node: &Link, info: &Info) -> Finding {
    let setting = node
        .query::<(String, String)>(cmd("CONFIG").arg("GET").arg("appendfsync"))
        .await;
    let sync = setting.map_or_else(|_| "unknown".into(), |(_, value)| value);
    judge(info, |info| {
        if info.get::<u8>("aof_enabled")? == 0 {
            let verdict = Verdict::Warning(
                "A restart forgets held locks and stored results. Set appendonly yes, or guard writes with fencing tokens.",
            );
            return Some(verdict.on("appendonly is off"));
        }
        let verdict = match sync.as_str() {
            "always" => Verdict::Fine,
            _ => Verdict::Warning(
                "A power cut can forget the newest locks. Set appendfsync always, \
                 or guard writes with fencing tokens.",
            ),
        };
        Some(verdict.on(format!("appendonly is on, appendfsync is {sync}")))
    })
}

pub(super) fn replicas(info: &InfoDict) -> Option<Finding> {
    if info.get::<String>("role")? != "master" {
        let verdict = Verdict::Broken("Give the primary's address, or a redis+sentinel:// URL.");
        return Some(verdict.on("this server is itself a replica"));
    }
    Some(match info.get::<u32>("connected_slaves")? {
        0 => Verdict::Fine.on("none: no failover can lose a lock, and none can end an outage"),
        count => Verdict::Warning(
            "A failover can lose the newest locks. Use replica_acks, and guard writes with fencing tokens.",
        )
        .on(format!("{count} connected")),
    })
}

/// A primary that is cut off from the sentinels goes on serving the clients on its side.
pub(super) fn partition(info: &InfoDict) -> Option<Finding> {
    if info.get::<String>("redis_version")?.starts_with("6.") {
        let verdict = Verdict::Warning(
            "A holder that is cut off with the old primary keeps its lock beside a new holder. \
             Use replica_acks, and fence your writes.",
        );
        return Some(verdict.on("Redis 6 lets scripts ignore min-replicas-to-write"));
    }
    // `INFO` has this field only while the setting is on.
    Some(match info.contains_key(&"min_slaves_good_slaves") {
        true => Verdict::Fine.on("min-replicas-to-write stops a primary that is cut off"),
        false => Verdict::Warning(
            "A holder that is cut off with the old primary keeps its lock beside a new holder. \
             Set min-replicas-to-write to 1, or use replica_acks, and fence your writes.",
        )
        .on("min-replicas-to-write is off"),
    })
}

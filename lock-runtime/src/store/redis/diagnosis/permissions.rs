//! What the user of the URL may do, found by trying it on a key that no one else has.

use redis::{Cmd, InfoDict};

use crate::store::StoreError;
use crate::store::diagnosis::{Finding, Verdict, trial_key};
use crate::store::redis::connection::multiplexed::Link;

/// None of these changes anything, as the key is absent. On Cluster, permissions are checked
/// before the key's slot is. It leaves the connection subscribed, so it must come last.
pub(super) async fn check(prefix: &str, node: &Link, info: Option<&InfoDict>) -> Finding {
    let key = &*format!("{prefix}{}", trial_key());
    // Connecting has tried `TIME` in a script. Outside one, a proxy may refuse it.
    let essential: [&[&str]; 12] = [
        &["EVAL", "return 0", "1", key],
        &["EVALSHA", "0", "1", key],
        &["EXISTS", key],
        &["HGET", key, "field"],
        &["HGETALL", key],
        &["HLEN", key],
        &["HRANDFIELD", key],
        &["HSET", key, "field", "value", "a field with no value"],
        &["HDEL", key, "field"],
        &["PEXPIRE", key, "1"],
        &["PTTL", key],
        &["DEL", key],
    ];
    if let Some(denied) = denied(node, &essential, 1, StoreError::is_denial).await {
        return Verdict::Broken("Allow these commands on the keys of your locks.").on(denied);
    }

    let (ours, redissons) = ("lock-runtime:doctor", "redisson_lock__channel:{doctor}");
    let helpful: [&[&str]; 5] = [
        &["SCAN", "0"],
        &["PUBSUB", "NUMSUB"],
        &["PUBLISH", ours, ""],
        &["PUBLISH", redissons, ""],
        &["SUBSCRIBE", ours],
    ];
    let (spublish, ssubscribe) = (["SPUBLISH", redissons, ""], ["SSUBSCRIBE", redissons]);
    let mut helpful = helpful.to_vec();
    if info.is_some_and(has_sharded_channels) {
        // Before SUBSCRIBE, after which the connection refuses to publish.
        helpful.insert(0, &spublish);
        helpful.push(&ssubscribe);
    }
    // A proxy has its own words for a command that it lacks, or closes the connection.
    let is_lacking = |error: &StoreError| !error.is_transient() || error.is_disconnection();
    match denied(node, &helpful, 2, is_lacking).await {
        None => Verdict::Fine.on("the lock script's commands, SCAN and pub/sub are allowed"),
        Some(denied) => Verdict::Warning(
            "Without pub/sub waiters poll, and `list` needs SCAN. \
             Allow: +scan +@pubsub &lock-runtime:* &redisson_lock__channel:*",
        )
        .on(denied),
    }
}

/// They came with Redis 7.
fn has_sharded_channels(info: &InfoDict) -> bool {
    let version: String = info.get("redis_version").unwrap_or_default();
    info.get::<u8>("cluster_enabled") == Some(1) && !version.starts_with("6.")
}

/// Names the commands that are refused, each by its first `words` words.
async fn denied(
    node: &Link,
    commands: &[&[&str]],
    words: usize,
    is_denial: impl Fn(&StoreError) -> bool,
) -> Option<String> {
    let mut names = Vec::new();
    for command in commands {
        if node
            .query::<()>(Cmd::new().arg(command))
            .await
            .is_err_and(|error| is_denial(&error))
        {
            names.push(command[..words].join(" "));
        }
    }
    (!names.is_empty()).then(|| format!("denied: {}", names.join(", ")))
}

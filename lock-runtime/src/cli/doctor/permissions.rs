//! What the user of the URL may do, found by trying it on a key that no one else has.

use redis::InfoDict;

use super::{Finding, Node, Verdict, ask};
use crate::{LockError, LockManager};

fn trial_key() -> String {
    format!(
        "lockctl:doctor:{:016x}",
        getrandom::u64().unwrap_or_default()
    )
}

pub(super) fn is_denial(error: &str) -> bool {
    error.contains("NOPERM") || error.contains("permission") || error.contains("unknown command")
}

/// A failure to connect, if it comes from a command that is denied.
pub(super) fn script_denied(error: &LockError) -> Option<Finding> {
    let text = error.to_string();
    let advice = "Connecting needs EVAL and TIME, and on Cluster also CLUSTER SLOTS. Allow them.";
    let is_denied = text.contains("NOPERM") || text.contains("can't run this command");
    is_denied.then(|| Verdict::Broken(advice).on(text))
}

pub(super) async fn try_a_lock(locks: &LockManager) -> Finding {
    let key = trial_key();
    let trial = async {
        let guard = locks.lock(&key).acquire().await?;
        let seen_held = locks.inspect(&key).await?.is_some();
        guard.release().await?;
        Ok::<_, LockError>(seen_held && locks.inspect(&key).await?.is_none())
    };
    let broken = Verdict::Broken(
        "It needs a primary with free memory, and the permissions below. \
         If the user is limited to some keys, give --prefix.",
    );
    match trial.await {
        Ok(true) => Verdict::Fine.on("took a lock, saw it, and released it"),
        Ok(false) => broken.on("a lock was not there while held, or still there after its release"),
        Err(error) => broken.on(error.to_string()),
    }
}

/// None of these changes anything, as the key is absent. On Cluster, permissions are checked
/// before the key's slot is. It leaves the connection subscribed, so it must come last.
pub(super) async fn check(locks: &LockManager, node: &Node, info: Option<&InfoDict>) -> Finding {
    let key = &*locks.full_key(&trial_key());
    let essential: [&[&str]; 13] = [
        &["EVAL", "return 0", "1", key],
        &["EVALSHA", "0", "1", key],
        &["TIME"],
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
    if let Some(denied) = denied(node, &essential, 1).await {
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
    match denied(node, &helpful, 2).await {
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
async fn denied(node: &Node, commands: &[&[&str]], words: usize) -> Option<String> {
    let mut names = Vec::new();
    for command in commands {
        if ask::<()>(node, command)
            .await
            .is_err_and(|error| is_denial(&error))
        {
            names.push(command[..words].join(" "));
        }
    }
    (!names.is_empty()).then(|| format!("denied: {}", names.join(", ")))
}

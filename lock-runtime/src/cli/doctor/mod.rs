//! `lockctl doctor`: whether a server is fit to keep locks, and what to change if not.

mod permissions;
mod settings;

use std::time::{Duration, Instant};

use redis::{FromRedisValue, InfoDict};

use crate::cli::{Failure, print};
use crate::store::redis::node::Node;
use crate::{LockManager, LockManagerBuilder};

const PINGS: usize = 21;
/// Every lock costs two round trips, and a short lease must cover several.
const SLOW: Duration = Duration::from_millis(10);

struct Finding {
    verdict: Verdict,
    seen: String,
}

enum Verdict {
    Fine,
    /// Locks work, at a risk or a cost. It carries the advice.
    Warning(&'static str),
    /// Locks don't work.
    Broken(&'static str),
}

impl Verdict {
    fn on(self, seen: impl Into<String>) -> Finding {
        let seen = seen.into();
        Finding {
            verdict: self,
            seen,
        }
    }
}

pub(super) async fn examine(builder: LockManagerBuilder) -> Result<(), Failure> {
    let fit = match builder.connect().await {
        Ok(locks) => examine_servers(&locks).await?,
        Err(error) => {
            let denial = permissions::script_denied(&error).ok_or(error)?;
            report("connecting", &[("permissions", denial)])?
        }
    };
    match fit {
        true => Ok(()),
        false => Err(Failure::other(
            "locks will not work until what is marked FAIL is mended",
        )),
    }
}

async fn examine_servers(locks: &LockManager) -> Result<bool, Failure> {
    let trial = permissions::try_a_lock(locks).await;
    let mut fit = report("locking", &[("trial", trial)])?;
    for node in locks.primaries() {
        let info = ask::<InfoDict>(&node, &["INFO"]).await;
        let findings = [
            ("latency", latency(&node).await),
            ("eviction", settings::judge(&info, settings::eviction)),
            ("persistence", settings::persistence(&node, &info).await),
            ("replicas", settings::judge(&info, settings::replicas)),
            (
                "permissions",
                permissions::check(locks, &node, info.as_ref().ok()).await,
            ),
        ];
        fit &= report(
            &format!("\nprimary {}", print::escaped(&node.address())),
            &findings,
        )?;
    }
    Ok(fit)
}

/// Prints the findings, and returns whether locks work in spite of them.
fn report(title: &str, findings: &[(&str, Finding)]) -> Result<bool, Failure> {
    print::line(title)?;
    let mut fit = true;
    for (check, Finding { verdict, seen }) in findings {
        let (mark, advice) = match verdict {
            Verdict::Fine => ("ok", None),
            Verdict::Warning(advice) => ("warn", Some(advice)),
            Verdict::Broken(advice) => ("FAIL", Some(advice)),
        };
        fit &= !matches!(verdict, Verdict::Broken(_));
        print::line(format_args!("  {mark:6}{check:13}{}", print::escaped(seen)))?;
        if let Some(advice) = advice {
            print::line(format_args!("{:21}{advice}", ""))?;
        }
    }
    Ok(fit)
}

async fn latency(node: &Node) -> Finding {
    let mut times = Vec::new();
    for _ in 0..PINGS {
        let sent = Instant::now();
        match ask::<()>(node, &["PING"]).await {
            // A refusal makes the same round trip.
            Err(error) if !permissions::is_denial(&error) => {
                return Verdict::Broken("Check the server and the network to it.").on(error);
            }
            _ => times.push(sent.elapsed()),
        }
    }
    times.sort_unstable();
    let (median, worst) = (times[PINGS / 2], times[PINGS - 1]);
    let verdict = match median < SLOW {
        true => Verdict::Fine,
        false => Verdict::Warning(
            "A lock costs two round trips. Move Redis nearer, and keep leases far above the worst.",
        ),
    };
    verdict.on(format!(
        "median {median:.1?}, worst {worst:.1?} of {PINGS} round trips"
    ))
}

async fn ask<T: FromRedisValue>(node: &Node, words: &[&str]) -> Result<T, String> {
    let mut command = redis::Cmd::new();
    command.arg(words);
    let reply = node
        .query(command)
        .await
        .map_err(|error| error.to_string())?;
    T::from_redis_value(reply).map_err(|error| error.to_string())
}

//! Locks as tables and as JSON. Text from the server is escaped before it reaches a terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Failure;
use crate::text::{escaped, is_command};
use lock_runtime::{Holder, LockInfo, Mode};

/// Prints a line. A reader that has seen enough, such as `head`, is no failure.
pub(super) fn line(text: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Tells the operator something on stderr. A closed stderr must not change the outcome.
pub(super) fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "lockctl: {}", escaped(&text.to_string()));
}

/// Prints that there is no such lock, and under which prefix, since a wrong one looks the same.
/// With no prefix, scripts get the bare line.
pub(super) fn nothing_found(text: impl Display, prefix: &str) -> Result<(), Failure> {
    match prefix {
        "" if io::stdout().is_terminal() => line(format_args!(
            "{text} (with no prefix; see --prefix and LOCK_PREFIX)"
        )),
        "" => line(text),
        _ => line(format_args!("{text} (under the prefix {prefix:?})")),
    }
}

pub(super) fn list(
    starts_with: &str,
    prefix: &str,
    locks: &[LockInfo],
    json: bool,
) -> Result<(), Failure> {
    if json {
        return json_line(&locks.iter().map(lock_json).collect());
    }
    if locks.is_empty() {
        return match starts_with {
            "" => nothing_found("no locks are taken", prefix),
            text => nothing_found(
                format_args!("no lock's key starts with the text {text:?}"),
                prefix,
            ),
        };
    }
    let mut rows = vec![["KEY", "MODE", "TTL", "WAITING", "HOLDER"].map(String::from)];
    for lock in locks {
        let waiting = lock.waiters.len().to_string();
        let row = |mode, holder| [escaped(&lock.key), mode, ttl(lock), waiting.clone(), holder];
        if lock.holders.is_empty() {
            rows.push(row("-".into(), "(changing hands)".into()));
        }
        rows.extend((lock.holders.iter()).map(|who| row(state(who), who.to_string())));
    }
    table(&rows)
}

pub(super) fn inspection(
    key: &str,
    prefix: &str,
    lock: Option<&LockInfo>,
    json: bool,
) -> Result<(), Failure> {
    if json {
        return json_line(&lock.map(lock_json).into());
    }
    let Some(lock) = lock else {
        return nothing_found(format_args!("{}: free", escaped(key)), prefix);
    };
    let mut rows = vec![["key".into(), escaped(key)], ["ttl".into(), ttl(lock)]];
    for (role, group) in [("holder", &lock.holders), ("waiter", &lock.waiters)] {
        rows.extend(group.iter().map(|who| {
            let role = after_end(who).unwrap_or(role);
            [role.into(), format!("{}: {who}", mode(who))]
        }));
    }
    table(&rows)
}

pub(super) fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> Result<(), Failure> {
    /// One long key must not push every other row off the screen.
    const WIDEST_PADDING: usize = 60;
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| row[column].chars().count()).max();
        widest.unwrap_or(0).min(WIDEST_PADDING)
    });
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths);
        let text: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line(text.trim_end())
    })
}

fn ttl(lock: &LockInfo) -> String {
    match lock.ttl {
        None => "never".into(),
        Some(ttl) if ttl < Duration::from_secs(60) => format!("{:.1}s", ttl.as_secs_f64()),
        Some(ttl) => humantime::format_duration(Duration::from_secs(ttl.as_secs())).to_string(),
    }
}

/// The holder's mode, or what has become of it.
pub(super) fn state(holder: &Holder) -> String {
    after_end(holder).map_or_else(|| mode(holder), String::from)
}

/// Why a holder that has ended still has its key.
fn after_end(holder: &Holder) -> Option<&'static str> {
    let why = if holder.is_lingering() {
        "lingers"
    } else if holder.is_finished() {
        "finished"
    } else if holder.is_detached() {
        "detached"
    } else {
        "kept"
    };
    holder.has_ended().then_some(why)
}

fn mode(holder: &Holder) -> String {
    match holder.permits() {
        Some(permits) => format!("1 of {permits}"),
        None => mode_name(holder).into(),
    }
}

fn mode_name(holder: &Holder) -> &'static str {
    match holder.mode() {
        Some(Mode::Read) => "read",
        Some(_) => "write",
        None if holder.is_foreign() => "foreign",
        None => "permit",
    }
}

pub(super) fn lock_json(lock: &LockInfo) -> Value {
    json!({
        "key": lock.key,
        "ttl_ms": lock.ttl.and_then(|ttl| u64::try_from(ttl.as_millis()).ok()),
        "holders": lock.holders.iter().map(holder_json).collect::<Value>(),
        "waiters": lock.waiters.iter().map(holder_json).collect::<Value>(),
    })
}

fn holder_json(holder: &Holder) -> Value {
    json!({
        "mode": mode_name(holder),
        "permits": holder.permits(),
        "host": holder.host(),
        "pid": holder.pid(),
        "function": holder.function(),
        "note": holder.note(),
        "ended": holder.has_ended(),
        "lingering": holder.is_lingering(),
        "finished": holder.is_finished(),
        "detached": holder.is_detached(),
        "since": holder.since().map(|since| humantime::format_rfc3339_millis(since).to_string()),
        "description": holder.to_string(),
    })
}

fn json_line(value: &Value) -> Result<(), Failure> {
    line(safe_json(&format!("{value:#}")))
}

/// JSON itself escapes only the first 32 control characters.
pub(super) fn safe_json(json: &str) -> String {
    let mut safe = String::new();
    for c in json.chars() {
        match is_command(c) && c != '\n' {
            true => safe += &format!("\\u{:04x}", u32::from(c)),
            false => safe.push(c),
        }
    }
    safe
}

//! Finds out whether any keys may share a script call.
//!
//! A proxy that routes a script by its first key runs it on that key's server, and the other keys
//! are written where no one else looks for them: two holders. `INFO` passes through such a proxy
//! and shows nothing. So many keys are written in one call, and then each is looked for alone.

use redis::{Value, cmd};

use crate::store::StoreError;
use crate::store::redis::connection::fault::{self, Reason};
use crate::store::redis::connection::multiplexed::{Connection, Link};
use crate::store::redis::script::wire::SCRIPT;

/// With this many, two equal shards are mistaken for one server once in 2^63 tests.
const KEYS: u64 = 64;
/// The keys are deleted within the same round trip. They expire in case it is cut short.
const WRITE: &str = "for _, key in ipairs(KEYS) do \
                     redis.call('HSET', key, 'probe', '1') redis.call('PEXPIRE', key, '10000') end";
const DELETE: &str = "return redis.call('DEL', unpack(KEYS))";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// One server has every key.
    Together,
    /// It refuses a call whose keys lie in several slots.
    HiddenShards,
    /// It runs a call on the server of its first key.
    RoutedByFirstKey,
    /// It refuses a script with no key. So it routes by key, perhaps by prefixes that the test's
    /// keys don't have.
    NeedsAKey,
}

/// Tests with keys that start with `stem`, and records the result for the server that answered.
pub(crate) async fn test(link: &Link, stem: &str) -> Result<Placement, StoreError> {
    let connection = link.connection().await?;
    let placement = find(link, &connection, stem).await?;
    let together = placement == Placement::Together;
    connection.server.facts.set_keeps_keys_together(together);
    Ok(placement)
}

async fn find(link: &Link, connection: &Connection, stem: &str) -> Result<Placement, StoreError> {
    let seed = getrandom::u64().map_err(StoreError::transient)?;
    // Some proxies' hashes keep names together that differ only at the end.
    let name = |number: u64| seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let keys: Vec<_> = (0..KEYS)
        .map(|n| format!("{stem}{:016x}", name(n)))
        .collect();
    let on_all_keys = |script| cmd("EVAL").arg(script).arg(KEYS).arg(&keys).take();

    let mut commands = redis::pipe();
    commands.add_command(on_all_keys(WRITE));
    for key in &keys {
        commands.cmd("DEL").arg(key);
    }
    let mut replies = connection
        .in_time(connection.send_all(&commands))
        .await?
        .into_iter();
    let written = fault::unless_error(replies.next().unwrap_or(Value::Nil), link.address());
    match written {
        Err(fault) if fault::reason(&fault) == Some(Reason::CrossSlot) => {
            return Ok(Placement::HiddenShards);
        }
        written => written?,
    };
    if !replies.all(|deleted| deleted == Value::Int(1)) {
        let _ = link.query::<()>(&on_all_keys(DELETE)).await;
        return Ok(Placement::RoutedByFirstKey);
    }
    match load_script(link).await {
        Ok(()) => Ok(Placement::Together),
        Err(fault) if fault.is_transient() && !fault.is_disconnection() => Err(fault),
        Err(_) => Ok(Placement::NeedsAKey),
    }
}

/// With no keys the lock script only loads itself, which saves the first lock a round trip.
pub(crate) async fn load_script(link: &Link) -> Result<(), StoreError> {
    link.query(cmd("EVAL").arg(SCRIPT).arg(0)).await
}

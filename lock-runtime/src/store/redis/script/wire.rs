//! Requests, replies and notices as the script reads and writes them.

use std::fmt::{self, Write as _};
use std::time::Duration;

use redis::{Cmd, Value};

use crate::model::{
    Access, Bequest, Holder, LockInfo, Process, ResultText, Standing, VoucherId, Who,
};
use crate::store::{
    Blocked, Claim, Forced, HandOver, Hint, Identity, InLine, Leaving, Notice, Op, Owner, Place,
    Reply, Request,
};

pub(crate) const SCRIPT: &str = concat!(
    include_str!("prelude.lua"),
    "local function define_shortcuts()\n",
    include_str!("timing.lua"),
    include_str!("common.lua"),
    include_str!("shortcuts.lua"),
    "end\n",
    "local function define_operations()\n",
    include_str!("timing.lua"),
    include_str!("common.lua"),
    include_str!("entry.lua"),
    include_str!("lock.lua"),
    include_str!("line.lua"),
    include_str!("legacy.lua"),
    include_str!("operations.lua"),
    "end\n",
    include_str!("main.lua"),
);

/// In an entry, these follow the function: the script's own trailer, and then the note.
const TRAILER: char = '\x1e';
const NOTE: char = '\x1f';
/// Ends the trailer of a keeper whose body was cut short.
const LINGERS: &str = ";L";
/// End those of a keeper with a result, and of one that is kept for a voucher.
const FINISHED: &str = ";S";
const DETACHED: &str = ";D";
/// Ends that of a waiter which is far back.
const FAR: &str = ";F";

/// What holds for all of a manager's requests.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub is_cluster: bool,
    /// Whether its releases pause for other libraries.
    pub pauses: bool,
}

/// Appends what follows the script in `EVAL` or `EVALSHA`.
pub(crate) fn encode(cmd: &mut Cmd, identity: &Identity, setting: Setting, requests: &[Request]) {
    cmd.arg(requests.len());
    for request in requests {
        cmd.arg(&*request.key);
    }
    cmd.arg(match (setting.is_cluster, setting.pauses) {
        (true, true) => "cp",
        (true, false) => "c",
        (false, true) => "p",
        (false, false) => "",
    });

    let mut args = Arguments {
        cmd,
        identity,
        text: String::with_capacity(128),
    };
    for run in requests.chunk_by(|a, b| differ_only_in_owner(&a.op, &b.op)) {
        args.start_run(&run[0].op, run.len());
        for request in run {
            args.push(format_args!("{}", Field(identity, owner(&request.op))));
        }
    }
}

fn differ_only_in_owner(a: &Op, b: &Op) -> bool {
    match (a, b) {
        (
            Op::Acquire {
                claim, ttl, line, ..
            },
            Op::Acquire {
                claim: other,
                ttl: other_ttl,
                line: other_line,
                ..
            },
        ) => {
            (ttl, line, claim.access) == (other_ttl, other_line, other.access)
                && (claim.site, &claim.note) == (other.site, &other.note)
        }
        (Op::Release { leaving, .. }, Op::Release { leaving: other, .. }) => leaving == other,
        _ => false,
    }
}

fn owner(op: &Op) -> Owner {
    match op {
        Op::Acquire { claim, .. }
        | Op::Resume { claim, .. }
        | Op::Renew { claim, .. }
        | Op::Settle { claim, .. } => claim.owner,
        Op::Release { owner, .. } => *owner,
        Op::Inspect | Op::ForceRelease => Owner::NONE,
    }
}

struct Arguments<'a> {
    cmd: &'a mut Cmd,
    identity: &'a Identity,
    text: String,
}

impl Arguments<'_> {
    fn start_run(&mut self, op: &Op, count: usize) {
        match op {
            Op::Acquire {
                claim, ttl, line, ..
            } => {
                self.start("a", count, *ttl).who(claim);
                match line {
                    Some(line) => self.push(format_args!("{}", Line(*line))),
                    None => self.blanks(1),
                }
            }
            Op::Renew { claim, ttl, token } => {
                self.start("n", count, *ttl).who(claim).cmd.arg(token);
            }
            Op::Resume { ttl, voucher, .. } => self.start("u", count, *ttl).voucher(*voucher),
            Op::Settle {
                claim,
                token,
                legacy,
            } => match &legacy.content {
                Bequest::Result(result) => {
                    self.start("s", count, legacy.time).who(claim);
                    self.push(format_args!("{token} {}", result.as_str()));
                }
                Bequest::Voucher(voucher) => {
                    self.start("k", count, legacy.time).who(claim);
                    self.push(format_args!("{token} {}", KeeperField(*voucher)));
                }
            },
            Op::Release { leaving, .. } => match leaving {
                Leaving::Brief => self.start("d", count, Duration::ZERO).blanks(2),
                Leaving::Keeping(keep) => {
                    let cmd = &mut self.start("r", count, keep.min_hold).cmd;
                    cmd.arg(millis_up(keep.linger)).arg(keep.rest_of_lease);
                }
                Leaving::Returning(it) => self.start("b", count, Duration::ZERO).voucher(*it),
                Leaving::Revoking(it) => self.start("x", count, Duration::ZERO).voucher(*it),
            },
            Op::Inspect => self.start("i", count, Duration::ZERO).blanks(2),
            Op::ForceRelease => self.start("f", count, Duration::ZERO).blanks(2),
        }
    }

    fn start(&mut self, name: &str, count: usize, time: Duration) -> &mut Self {
        self.cmd.arg(name).arg(count).arg(millis_up(time));
        self
    }

    fn who(&mut self, claim: &Claim) -> &mut Self {
        let (Identity { host, pid, .. }, site) = (self.identity, claim.site);
        let access: &dyn fmt::Display = match &claim.access {
            Access::Write => &"w",
            Access::Read => &"r",
            Access::Permit(count) => count,
        };
        match &claim.note {
            Some(note) => self.push(format_args!("{access} {pid} {host} {site}{NOTE}{note}")),
            None => self.push(format_args!("{access} {pid} {host} {site}")),
        }
        self
    }

    fn voucher(&mut self, voucher: VoucherId) {
        self.blanks(1);
        self.push(format_args!("{}", KeeperField(voucher)));
    }

    fn blanks(&mut self, count: usize) {
        self.cmd.arg(&[""; 2][..count]);
    }

    fn push(&mut self, argument: fmt::Arguments<'_>) {
        self.text.clear();
        // Writing to a `String` cannot fail.
        let _ = self.text.write_fmt(argument);
        self.cmd.arg(&self.text);
    }
}

/// Rounded up: the key must not end before the holder thinks it does.
fn millis_up(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000) as u64
}

struct Line(InLine);

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.place.0)?;
        match self.0.hand_over {
            _ if self.0.is_far => f.write_str(FAR),
            Some(HandOver { request, lease }) => write!(f, ";{request};{}", millis_up(lease)),
            None => Ok(()),
        }
    }
}

/// The name of an owner's field in the lock's hash.
struct Field<'a>(&'a Identity, Owner);

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lr1:{}:{}", self.0.id, self.1.0)
    }
}

/// The field of the entry that keeps a detached key.
struct KeeperField(VoucherId);

impl fmt::Display for KeeperField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (client, owner) = self.0.keeper();
        write!(f, "lr1:{:032x}:{}", client.0, owner.0)
    }
}

/// Reads one element of the script's reply. The error is the server's, for this request alone.
pub(crate) fn decode(request: &Request, value: Value) -> Result<Reply, String> {
    let reply = match (&request.op, &value) {
        (Op::Resume { .. }, Value::Int(0)) => Some(Reply::Lapsed),
        (Op::Settle { .. }, Value::Int(stored)) => Some(Reply::Settled(*stored == 1)),
        (Op::Acquire { .. } | Op::Resume { .. }, Value::Int(_)) => {
            number(&value).map(|token| Reply::Granted { token })
        }
        (Op::Renew { .. }, Value::Int(found)) => Some(Reply::Renewed(*found == 1)),
        (Op::Release { .. }, Value::Int(found)) => Some(Reply::Released {
            found: *found == 1,
            pause: None,
        }),
        (Op::Inspect, Value::Int(_)) => Some(Reply::Inspected(None)),
        (Op::ForceRelease, Value::Int(outcome)) => Some(Reply::Forced(match outcome {
            1 => Forced::Freed,
            0 => Forced::NotHeld,
            _ => Forced::Foreign,
        })),
        _ => match tagged(&value) {
            Some((b"e", [Value::BulkString(error)])) => {
                return Err(String::from_utf8_lossy(error).into_owned());
            }
            Some((tag, parts)) => detailed_reply(request, tag, parts),
            None => None,
        },
    };
    reply.ok_or_else(|| format!("unexpected reply from the lock script: {value:?}"))
}

fn detailed_reply(request: &Request, tag: &[u8], parts: &[Value]) -> Option<Reply> {
    Some(match (tag, parts) {
        (b"b", _) => Reply::Blocked(blocked(parts)?),
        (b"n", [permits]) => Reply::PermitsDiffer(number(permits)?.try_into().ok()?),
        (b"p", [pause]) => Reply::Released {
            found: true,
            pause: Some(millis(pause)?),
        },
        (b"i", [ttl, Value::Array(holders), Value::Array(waiters)]) => {
            Reply::Inspected(Some(LockInfo {
                key: request.key.to_string(),
                holders: holders.iter().map(holder).collect(),
                waiters: waiters.iter().map(holder).collect(),
                ttl: millis(ttl),
            }))
        }
        _ => return None,
    })
}

fn tagged(value: &Value) -> Option<(&[u8], &[Value])> {
    match value.as_sequence()? {
        [Value::BulkString(tag), parts @ ..] => Some((tag, parts)),
        _ => None,
    }
}

fn number(value: &Value) -> Option<u64> {
    match value {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

fn millis(value: &Value) -> Option<Duration> {
    number(value).map(Duration::from_millis)
}

fn blocked(parts: &[Value]) -> Option<Blocked> {
    let [obstacle, place, expires_in, is_far, result @ ..] = parts else {
        return None;
    };
    Some(Blocked {
        holder: holder(obstacle),
        place: Place(number(place)?),
        expires_in: millis(expires_in),
        is_far: number(is_far)? == 1,
        result: match result {
            [Value::BulkString(text)] => Some(ResultText::new(&String::from_utf8_lossy(text))),
            _ => None,
        },
    })
}

fn holder(value: &Value) -> Holder {
    let Value::BulkString(entry) = value else {
        return Holder::unknown();
    };
    let entry = String::from_utf8_lossy(entry);
    match entry.strip_prefix("x ") {
        Some("") => Holder::unknown(),
        Some(owner) => Holder::other_library(format!("Redisson client {owner}")),
        None => parse_entry(&entry).unwrap_or_else(Holder::unknown),
    }
}

fn parse_entry(entry: &str) -> Option<Holder> {
    let parts: Vec<_> = entry.splitn(7, ' ').collect();
    let [role, since, _ttl, access, pid, host, rest] = parts[..] else {
        return None;
    };
    let access = match access {
        "w" => Access::Write,
        "r" => Access::Read,
        permits => Access::Permit(permits.parse().ok()?),
    };
    // Beyond 2^53 the time is no token of ours, and could not be printed as a date.
    let since = since.parse().ok().filter(|micros| *micros < 1 << 53)?;
    let (function, note) = match rest.split_once(NOTE) {
        Some((function, note)) => (function, Some(note.into())),
        None => (rest, None),
    };
    let (function, trailer) = function.split_once(TRAILER).unwrap_or((function, ""));
    Some(Holder::ours(Process {
        who: Who {
            host: host.to_owned(),
            pid: pid.parse().ok()?,
            function: function.to_owned(),
            note,
        },
        access,
        since,
        standing: match role {
            "k" if trailer.ends_with(LINGERS) => Standing::Lingering,
            "k" if trailer.ends_with(FINISHED) => Standing::Finished,
            "k" if trailer.ends_with(DETACHED) => Standing::Detached,
            "k" => Standing::Kept,
            _ => Standing::Active,
        },
    }))
}

pub(crate) fn notice_channel(identity: &Identity) -> String {
    format!("lock-runtime:{}", identity.id)
}

pub(crate) fn parse_notice(payload: &[u8]) -> Option<Notice> {
    let (kind, rest) = str::from_utf8(payload).ok()?.split_once(' ')?;
    let (number, key) = rest.split_once(' ')?;
    let hint = match kind {
        "g" => {
            let mut numbers = number.split(',');
            Hint::Granted {
                owner: Owner(numbers.next()?.parse().ok()?),
                request: numbers.next()?.parse().ok()?,
                token: numbers.next()?.parse().ok()?,
            }
        }
        "t" => Hint::CalledIn(Owner(number.parse().ok()?)),
        "p" => Hint::Retry(Duration::from_millis(number.parse::<u16>().ok()?.into())),
        "c" => Hint::Check,
        _ => return None,
    };
    Some(Notice::Key(key.into(), hint))
}

/// Where Redisson announces the release of `key`. The script follows the same rule.
pub(crate) fn redisson_channel(key: &str) -> String {
    if key.contains('{') {
        format!("redisson_lock__channel:{key}")
    } else {
        format!("redisson_lock__channel:{{{key}}}")
    }
}

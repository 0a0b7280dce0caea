//! The script on a real server, with a clock and an expiry of the test's own.

mod cost;
mod differential;
mod long_lines;

use std::collections::HashMap;
use std::time::Duration;

use lock_testkit::Redis;
use redis::{Value, cmd};

use super::wire;
use crate::model::{Access, Moment, Site, timing};
use crate::store::record::{Micros, Notices};
use crate::store::{
    Claim, ClientId, HandOver, Identity, InLine, Keep, Leaving, Notice, Op, Owner, Place, Reply,
    Request,
};

/// Stands between the script and the server. Its last four arguments are the time, the key's
/// expiry, the number of Redisson's waiters, and the last digit of the clients that don't listen.
const STAGING: &str = r"
local deaf = table.remove(ARGV)
local waiting, ends, now = table.remove(ARGV) + 0, table.remove(ARGV) + 0, table.remove(ARGV) + 0
local published, work, server, general = {}, 0, redis, 0
local function staged(run)
  return function(name, ...)
    local first, second = ...
    if name == 'TIME' then
      return { string.format('%d', now / 1000000), string.format('%d', now % 1000000) }
    elseif name == 'PEXPIRE' then
      local exists = server.call('EXISTS', first)
      if exists == 1 and first == 'k' then ends = now + second * 1000 end
      return exists
    elseif name == 'PTTL' then
      return server.call('EXISTS', first) == 0 and -2 or math.ceil((ends - now) / 1000)
    elseif name == 'PUBSUB' then
      if not string.find(second, '^lock%-runtime:') then return { second, waiting } end
      return { second, string.sub(second, -1) == deaf and 0 or 1 }
    elseif name == 'PUBLISH' then
      published[#published + 1] = { first, second }
      return 0
    end
    local reply = run(name, ...)
    work = work + 100 + #cjson.encode({ reply, ... })
    return reply
  end
end
local redis = { call = staged(server.call), pcall = staged(server.pcall) }
local function script()
SCRIPT
end
local replies = script()
server.call('DEL', 'neighbour')
return { replies, published, ends, work, general }
";

/// One key.
struct Stage {
    connection: redis::Connection,
    script_hash: String,
    now: Micros,
    key_ends: Micros,
    setting: wire::Setting,
    /// Whether Redisson waits.
    is_awaited: bool,
    /// Clients whose id ends in this hex digit hear no notices.
    deaf: Option<u128>,
    /// The bytes that the script has read and written so far, and 100 for each command.
    work: u64,
    /// Whether the last call needed more than main.lua and the shortcuts.
    was_general: bool,
}

impl Stage {
    fn new(redis: &Redis) -> Self {
        let script = wire::SCRIPT.replace(
            "or define_operations()",
            "or define_operations() general = 1",
        );
        let script = STAGING.replace("SCRIPT", &script);
        let mut stage = Self {
            connection: redis.connect().unwrap(),
            script_hash: redis.query(&["SCRIPT", "LOAD", &script]),
            now: 1_800_000_000_000_000,
            key_ends: 0,
            setting: wire::Setting {
                is_cluster: false,
                pauses: true,
            },
            is_awaited: false,
            deaf: None,
            work: 0,
            was_general: false,
        };
        stage.delete_key();
        stage
    }

    fn run(&mut self, who: &Identity, op: &Op) -> (Reply, Notices) {
        let (mut replies, notices) = self.run_batch(who, op, &["k"]);
        (replies.remove(0), notices)
    }

    /// Does `op` on each of `keys`, in one call. The key "neighbour" is always free.
    fn run_batch(&mut self, who: &Identity, op: &Op, keys: &[&str]) -> (Vec<Reply>, Notices) {
        let requests = Vec::from_iter(keys.iter().map(|&key| Request {
            key: key.into(),
            op: op.clone(),
            sent: Moment::now(),
            patience: None,
        }));
        let mut command = cmd("EVALSHA");
        command.arg(&self.script_hash);
        wire::encode(&mut command, who, self.setting, &requests);
        command.arg((self.now, self.key_ends, u8::from(self.is_awaited)));
        command.arg(self.deaf.map_or_else(String::new, |it| format!("{it:x}")));
        let (replies, published, work): (Vec<Value>, Vec<Vec<String>>, u64);
        (replies, published, self.key_ends, work, self.was_general) =
            command.query(&mut self.connection).unwrap();
        self.work += work;

        let notices = published.iter().filter_map(|message| {
            let client = u128::from_str_radix(message[0].strip_prefix("lock-runtime:")?, 16);
            match wire::parse_notice(message[1].as_bytes()) {
                Some(Notice::Key(_, hint)) => Some((ClientId(client.unwrap()), hint)),
                _ => panic!("{message:?}"),
            }
        });
        let decode = |(request, reply)| wire::decode(request, reply).unwrap();
        (
            requests.iter().zip(replies).map(decode).collect(),
            notices.collect(),
        )
    }

    fn hash(&mut self) -> HashMap<String, String> {
        cmd("HGETALL").arg("k").query(&mut self.connection).unwrap()
    }

    fn delete_key(&mut self) {
        cmd("DEL").arg("k").exec(&mut self.connection).unwrap();
    }
}

/// As long as most owners' numbers are.
const OWNER: Owner = Owner(u64::MAX / 2);

fn acquire(access: Access, place: Place, request: Option<u32>) -> Op {
    let lease = Duration::from_secs(30);
    let hand_over = request.map(|request| HandOver { request, lease });
    Op::Acquire {
        remembers: false,
        claim: Claim {
            owner: OWNER,
            access,
            site: Site::Named("shop::claim"),
            note: None,
        },
        ttl: lease,
        line: Some(InLine {
            place,
            hand_over,
            is_far: false,
        }),
    }
}

fn release(brief: bool) -> Op {
    let (owner, leaving) = (OWNER, Leaving::Brief);
    match brief {
        true => Op::Release { owner, leaving },
        false => release_keeping(Duration::ZERO),
    }
}

fn release_keeping(min_hold: Duration) -> Op {
    let keep = Keep {
        min_hold,
        ..Keep::default()
    };
    Op::Release {
        owner: OWNER,
        leaving: Leaving::Keeping(keep),
    }
}

#[test]
fn the_script_has_the_timing_of_the_rules() {
    macro_rules! lines {
        ($($name:ident $(. $unit:ident)?),*) => {
            [$(format!("local {} = {}", stringify!($name), timing::$name$(.$unit())?)),*]
        };
    }
    let expected = lines![
        WAITER_LIFE.as_micros,
        FAR_BACK,
        FAR_WAITER_LIFE.as_micros,
        CALL_WINDOW,
        COURTEOUS_STREAK.as_micros,
        COURTEOUS_PAUSE.as_micros,
        BLIND_STREAK.as_micros,
        BLIND_PAUSE.as_micros,
        HEAD_START.as_micros,
        REJOIN_TOGETHER,
        CROWD,
        STREAK_PER_WAITER.as_micros,
        CLOCK_SLACK.as_micros
    ];
    let actual = Vec::from_iter(include_str!("../timing.lua").lines().skip(1));
    assert_eq!(actual, expected);
}

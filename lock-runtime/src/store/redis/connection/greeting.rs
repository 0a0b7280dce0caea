//! The first words on a new stream: the login, and the question of which server this is.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use redis::{Cmd, Value, cmd, from_redis_value};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::fault::{self, Reason};
use super::unfit::Unfit;
use crate::store::StoreError;
use crate::store::redis::config::url::{Address, Login};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// It is a script with a key because a proxy passes a bare `INFO` to any of its servers, but a
/// key always to the same. Where `INFO` is denied, the address of a Lua table tells one process
/// from another. That holds only for the one interpreter of Redis and Valkey, which is Lua 5.1.
const WHO_ARE_YOU: &str = "\
local time_is_round = (redis.pcall('TIME')[2] or 1) % 1000 == 0 and 1 or 0
local is_foreign = _VERSION == 'Lua 5.1' and 0 or 1
local server = redis.pcall('INFO', 'server')
if type(server) ~= 'string' then
  return { is_foreign == 0 and tostring(redis) or '', 1, '', time_is_round, is_foreign }
end
local info = server
for _, section in ipairs({ 'replication', 'crdt' }) do
  info = info .. '\\n' .. tostring(redis.pcall('INFO', section))
end
return { string.match(server, 'run_id:(%x+)') or '', 0, info, time_is_round, is_foreign }";

/// A true clock gives whole milliseconds in one reading of a thousand.
const CLOCK_READINGS: usize = 5;

/// One reply to [`WHO_ARE_YOU`].
struct Answer {
    name: String,
    is_lua_address: bool,
    info: String,
    time_is_round: bool,
    has_foreign_lua: bool,
}

impl Answer {
    /// A reply of another shape says nothing.
    fn of(reply: Value) -> Self {
        let (name, is_lua_address, info, time_is_round, has_foreign_lua) =
            from_redis_value(reply).unwrap_or_default();
        Self {
            name,
            is_lua_address,
            info,
            time_is_round,
            has_foreign_lua,
        }
    }
}

/// What a server says of itself.
#[derive(Default, PartialEq)]
pub(super) struct Introduction {
    /// The same for as long as the server's process runs. `None` if the server can't be told apart.
    pub fingerprint: Option<String>,
    pub is_replica: bool,
    pub cluster_is_down: bool,
    /// Its time has whole milliseconds, so its fencing tokens would repeat.
    pub has_coarse_clock: bool,
    /// Its interpreter is not that of Redis, so its scripts need not be atomic.
    pub has_foreign_lua: bool,
    pub unfit: Option<Unfit>,
}

/// The key with which a server is asked who it is. Nothing is read or written there.
pub(super) struct Question<'a> {
    pub key: &'a str,
    /// Set once the server has refused the key for good, so that it is asked with no key.
    pub key_is_refused: &'a AtomicBool,
}

pub(super) struct Greeting<'a> {
    pub stream: &'a mut Box<dyn Stream>,
    pub address: &'a Address,
}

impl Greeting<'_> {
    /// It all takes one round trip on most servers. A sentinel is asked no `question`.
    pub async fn run(
        &mut self,
        login: &Login,
        question: Option<Question<'_>>,
    ) -> Result<Introduction, StoreError> {
        let logs_in = login.username.is_some() || login.password.is_some();
        let password = login.password.as_deref().unwrap_or_default();
        let auth = logs_in.then(|| cmd("AUTH").arg(&login.username).arg(password).take());
        let select = (login.database != 0).then(|| cmd("SELECT").arg(login.database).take());
        let keyed = question.as_ref();
        let keyed = keyed.filter(|question| !question.key_is_refused.load(Ordering::Relaxed));
        let last = match &question {
            Some(_) => who_are_you(keyed.map(|question| question.key)),
            None => cmd("PING"),
        };

        let commands: Vec<_> = auth.iter().chain(&select).chain([&last]).collect();
        let mut replies = self.exchange(&commands).await?.into_iter();
        if logs_in && let Some(Value::ServerError(error)) = replies.next() {
            return Err(fault::login_refused(&error, self.address));
        }
        if select.is_some() {
            fault::unless_error(self.or_closed(replies.next())?, self.address)?;
        }
        let reply = self.or_closed(replies.next())?;
        if question.is_none() {
            return Ok(Introduction::default());
        }
        match (fault::unless_error(reply, self.address), keyed) {
            (Ok(reply), _) => self.read(reply, &last).await,
            (Err(refused), Some(question)) => self.ask_with_no_key(refused, question).await,
            (Err(refused), None) => nameless(refused),
        }
    }

    async fn ask_with_no_key(
        &mut self,
        refused: StoreError,
        question: &Question<'_>,
    ) -> Result<Introduction, StoreError> {
        let reason = fault::reason(&refused);
        match reason {
            Some(Reason::NotLoggedIn | Reason::TooManyClients) => return Err(refused),
            Some(Reason::KeyDenied) => {
                question.key_is_refused.store(true, Ordering::Relaxed);
            }
            _ => {}
        }
        let command = who_are_you(None);
        match self.ask(&command).await {
            Ok(reply) => Ok(Introduction {
                cluster_is_down: fault::is_cluster_down(&refused),
                ..self.read(reply, &command).await?
            }),
            Err(_) if reason == Some(Reason::NotNow) => Err(refused),
            Err(refused) => nameless(refused),
        }
    }

    async fn read(&mut self, reply: Value, command: &Cmd) -> Result<Introduction, StoreError> {
        let first = Answer::of(reply);
        // Some servers make an interpreter for each call. Its address then tells nothing.
        let lasts =
            !first.is_lua_address || Answer::of(self.ask(command).await?).name == first.name;
        let mut has_coarse_clock = first.time_is_round;
        for _ in 1..CLOCK_READINGS {
            has_coarse_clock =
                has_coarse_clock && Answer::of(self.ask(command).await?).time_is_round;
        }
        let unfit = match first.is_lua_address {
            true => Unfit::shown_by(&self.info_outside_scripts().await?),
            false => Unfit::shown_by(&first.info),
        };
        Ok(Introduction {
            fingerprint: (lasts && !first.name.is_empty()).then_some(first.name),
            is_replica: first.info.contains("role:slave"),
            cluster_is_down: false,
            has_coarse_clock,
            has_foreign_lua: first.has_foreign_lua,
            unfit,
        })
    }

    /// Redis Enterprise allows `INFO` only outside scripts. The text is empty if it is denied here too.
    async fn info_outside_scripts(&mut self) -> Result<String, StoreError> {
        let commands = [&cmd("INFO"), &cmd("INFO").arg("crdt").take()];
        let replies = self.exchange(&commands).await?.into_iter();
        let texts = replies.filter_map(|reply| from_redis_value::<String>(reply).ok());
        Ok(texts.collect::<Vec<_>>().join("\n"))
    }

    pub async fn ask(&mut self, command: &Cmd) -> Result<Value, StoreError> {
        let reply = self.exchange(&[command]).await?.pop();
        fault::unless_error(self.or_closed(reply)?, self.address)
    }

    /// The replies, which are too few if the server closed the connection.
    async fn exchange(&mut self, commands: &[&Cmd]) -> Result<Vec<Value>, StoreError> {
        let packed = commands.iter().flat_map(|cmd| cmd.get_packed_command());
        let packed: Vec<_> = packed.collect();
        let send = async {
            self.stream.write_all(&packed).await?;
            self.stream.flush().await
        };
        let sent: io::Result<()> = send.await;
        sent.map_err(|error| fault::broken(self.address, error))?;
        let replies = values(&mut *self.stream).take(commands.len());
        Ok(replies.collect().await)
    }

    fn or_closed(&self, reply: Option<Value>) -> Result<Value, StoreError> {
        reply.ok_or_else(|| fault::broken(self.address, "it closed, or does not speak Redis"))
    }
}

fn who_are_you(key: Option<&str>) -> Cmd {
    let count = usize::from(key.is_some());
    cmd("EVAL").arg(WHO_ARE_YOU).arg(count).arg(key).take()
}

/// A server that will never answer the question may still keep locks.
fn nameless(refused: StoreError) -> Result<Introduction, StoreError> {
    match refused.is_transient() || fault::reason(&refused) == Some(Reason::NotLoggedIn) {
        true => Err(refused),
        false => Ok(Introduction::default()),
    }
}

/// What the server sends, until the stream ends or fails.
pub(super) fn values<'a>(from: impl AsyncRead + Unpin + Send + 'a) -> BoxStream<'a, Value> {
    let next = |(mut decoder, mut from)| async move {
        let value = redis::parse_redis_value_async(&mut decoder, &mut from).await;
        Some((value.ok()?, (decoder, from)))
    };
    stream::unfold((Default::default(), from), next).boxed()
}

//! A connection that only listens, and notices when it has gone silent.
//!
//! The `redis` crate's subscriber has no shard channels, no timeouts and no heartbeat.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use redis::{Cmd, Value, cmd};
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::time::{Instant, sleep_until};

use super::endpoint::{Endpoint, Server};
use super::fault;
use super::greeting::{Stream, values};
use crate::store::StoreError;
use crate::store::link::PING_PATIENCE;

pub(crate) struct Subscriber {
    pub server: Arc<Server>,
    endpoint: Arc<Endpoint>,
    values: BoxStream<'static, Value>,
    writer: WriteHalf<Box<dyn Stream>>,
    unsent: Vec<u8>,
    /// When to ping or, if that is done, to report a silence.
    alarm: Instant,
    last_heard: Instant,
    /// When the ping was sent that is still unanswered.
    pinged: Option<Instant>,
}

pub(crate) enum Heard {
    Message {
        channel: Vec<u8>,
        payload: Vec<u8>,
    },
    Subscribed {
        channel: Vec<u8>,
    },
    Error(StoreError),
    /// A ping is unanswered, and the connection may be dead. This repeats while that lasts.
    Silence,
    Other,
}

impl Subscriber {
    pub async fn dial(endpoint: Arc<Endpoint>) -> Result<Self, StoreError> {
        let (stream, server) = endpoint.open_stream().await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Self {
            server,
            alarm: endpoint.pace.next_ping(Instant::now()),
            last_heard: Instant::now(),
            endpoint,
            values: values(reader),
            writer,
            unsent: Vec::new(),
            pinged: None,
        })
    }

    /// It is sent while [`next`](Self::next) is awaited.
    pub fn queue(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.unsent);
    }

    /// Cancel safe. An error ends the connection.
    pub async fn next(&mut self) -> Result<Heard, StoreError> {
        loop {
            let write = async {
                while !self.unsent.is_empty() {
                    let written = self.writer.write(&self.unsent).await?;
                    self.unsent.drain(..written);
                }
                self.writer.flush().await
            };
            tokio::select! {
                biased;
                Err(error) = write => return Err(fault::broken(self.endpoint.address(), error)),
                value = self.values.next() => {
                    let value = value.ok_or_else(|| fault::broken(self.endpoint.address(), "it closed"))?;
                    if let Some(pinged) = self.pinged.take() {
                        self.endpoint.pace.replied_after(pinged.elapsed());
                    }
                    self.last_heard = Instant::now();
                    self.alarm = self.endpoint.pace.next_ping(self.last_heard);
                    return Ok(self.interpret(value).unwrap_or(Heard::Other));
                }
                () = sleep_until(self.alarm) => {
                    if self.pinged.is_none() && self.endpoint.pace.skips_ping(self.last_heard.elapsed()) {
                        self.alarm = self.endpoint.pace.next_ping(Instant::now());
                        continue;
                    }
                    self.alarm = Instant::now() + self.endpoint.pace.tolerated_silence(PING_PATIENCE);
                    if self.pinged.is_some() {
                        return Ok(Heard::Silence);
                    }
                    self.queue(&cmd("PING"));
                    self.pinged = Some(Instant::now());
                }
            }
        }
    }

    fn interpret(&self, value: Value) -> Option<Heard> {
        let parts = match fault::unless_error(value, self.endpoint.address()) {
            Ok(value) => value.into_sequence().ok()?,
            Err(error) => return Some(Heard::Error(error)),
        };
        let parts: [Value; 3] = parts.try_into().ok()?;
        let [Value::BulkString(kind), Value::BulkString(channel), last] = parts else {
            return None;
        };
        match (&kind[..], last) {
            (b"message" | b"smessage", Value::BulkString(payload)) => {
                Some(Heard::Message { channel, payload })
            }
            (b"subscribe" | b"ssubscribe", _) => Some(Heard::Subscribed { channel }),
            _ => None,
        }
    }
}

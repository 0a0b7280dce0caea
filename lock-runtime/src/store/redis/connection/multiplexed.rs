//! Commands on a connection that carries many at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, Value,
    cmd,
};
use tokio::time::Instant;
use tokio_util::io::InspectReader;

use super::dial::Dialer;
use super::endpoint::{Batching, Endpoint, Server, Target};
use super::fault;
use crate::store::link::{self, Dial, Dialled, Pulse};
use crate::store::redis::config::url::Address;
use crate::store::{ErrorKind, Lane, StoreError};

pub(crate) type Connection = link::Connection<Target>;
pub(crate) type Link = link::Link<Target>;

pub(crate) struct Client {
    commands: MultiplexedConnection,
    script_loads: AtomicU32,
}

impl Dial for Target {
    type Client = Client;
    type Facts = Batching;
    const HANG: Duration = Duration::from_millis(400);

    async fn dial(
        endpoint: &Endpoint,
        _: Option<Lane>,
        pulse: &Arc<Pulse>,
    ) -> Result<Dialled<Self>, StoreError> {
        let (stream, server) = endpoint.open_stream().await?;
        // Every read shows that the server is there, even of a reply that no one awaits now.
        let pulse = pulse.clone();
        let stream = InspectReader::new(stream, move |bytes| {
            if !bytes.is_empty() {
                pulse.heard();
            }
        });
        let no_handshake = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, traffic) =
            MultiplexedConnection::new_with_config(&no_handshake, stream, config)
                .await
                .map_err(|error| fault::broken(endpoint.address(), error).unsent())?;
        let script_loads = AtomicU32::new(0);
        Ok(Dialled {
            client: Client {
                commands,
                script_loads,
            },
            server,
            traffic: Box::pin(traffic),
        })
    }

    /// A refusal comes back as a value, and shows as well as a pong that the connection works.
    async fn ping(client: &Client) -> bool {
        let mut commands = client.commands.clone();
        commands.send_packed_command(&cmd("PING")).await.is_ok()
    }

    /// A break may mean that a proxy has been put before the same server.
    fn reconnected(&self, _: Option<Lane>, server: &Server, was_closed: bool) {
        if was_closed {
            server.facts.forget();
        }
    }
}

impl Connection {
    /// How often the lock script's text has been sent on it.
    pub fn script_loads(&self) -> u32 {
        self.client.script_loads.load(Ordering::Relaxed)
    }

    /// True for the first who asks since `script_loads` gave `seen`, who must then send the text.
    pub fn claim_script_load(&self, seen: u32) -> bool {
        let (next, order) = (seen.wrapping_add(1), Ordering::Relaxed);
        let loads = &self.client.script_loads;
        loads.compare_exchange(seen, next, order, order).is_ok()
    }

    /// The server's errors come back as values.
    pub async fn send(&self, command: &Cmd) -> Result<Value, StoreError> {
        let mut commands = self.client.commands.clone();
        let reply = commands.send_packed_command(command).await;
        reply.map_err(|error| self.broke(error))
    }

    /// Sends commands with nothing else between them.
    pub async fn send_all(&self, pipeline: &Pipeline) -> Result<Vec<Value>, StoreError> {
        let mut commands = self.client.commands.clone();
        let replies = commands.send_packed_commands(pipeline, 0, pipeline.len());
        replies.await.map_err(|error| self.broke(error))
    }

    /// Awaits `reply` for the request timeout.
    pub async fn in_time<T>(
        &self,
        reply: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let timeout = self.endpoint.pace.timeout;
        (self.await_reply(reply, timeout, Instant::now() + timeout, || ())).await
    }

    fn broke(&self, error: RedisError) -> StoreError {
        self.retire();
        let message = format!("the connection to {} broke", self.endpoint.address());
        StoreError::new(ErrorKind::Disconnected, message).caused_by(error)
    }
}

impl Link {
    /// A link that belongs to no lane.
    pub fn to(endpoint: Arc<Endpoint>) -> Self {
        Self::new(endpoint, None, None)
    }

    /// A link that shares nothing with any other.
    pub fn apart(address: &Address, dialer: &Arc<Dialer>) -> Self {
        Self::to(Endpoint::at(address, dialer))
    }

    pub fn address(&self) -> &Address {
        self.endpoint.address()
    }

    /// Runs a command that is no lock operation. Connecting and the reply each get the request
    /// timeout.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let connection = self.connection().await?;
        let reply = connection.in_time(connection.send(command)).await?;
        T::from_redis_value(fault::unless_error(reply, self.address())?)
            .map_err(|_| fault::unexpected(self.address(), "a query"))
    }
}

//! Waiting for replicas. `WAIT` counts only the writes of its own connection and blocks all that
//! follows on it, so an acquire that needs it borrows a connection for itself.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Value, cmd};
use tokio::sync::Semaphore;

use super::endpoint::Endpoint;
use super::fault;
use super::multiplexed::{Connection, Link};
use crate::store::StoreError;
use crate::store::link::LaneTask;
use crate::store::redis::config::url::Address;

const CONNECTIONS: usize = 32;

pub(crate) struct Pool {
    endpoint: Arc<Endpoint>,
    task: Arc<LaneTask>,
    idle: Mutex<Vec<Link>>,
    room: Semaphore,
}

impl Pool {
    pub fn new(endpoint: Arc<Endpoint>, task: Arc<LaneTask>) -> Self {
        Self {
            endpoint,
            task,
            idle: Mutex::default(),
            room: Semaphore::new(CONNECTIONS),
        }
    }

    /// The link goes back to the pool when it is dropped.
    pub async fn borrow(&self) -> impl Deref<Target = Link> {
        let room = self.room.acquire().await.ok();
        let mut idle = self.idle.lock();
        let healthy = idle.iter().rposition(|link| link.healthy().is_some());
        let link = healthy
            .map(|index| idle.remove(index))
            .or_else(|| idle.pop());
        let new = || Link::new(self.endpoint.clone(), None, Some(self.task.clone()));
        scopeguard::guard(link.unwrap_or_else(new), move |link| {
            self.idle.lock().push(link);
            drop(room);
        })
    }

    /// Call it when a connection has gone silent or stale, as the idle ones probably have too.
    pub fn suspect_idle(&self) {
        let idle = self.idle.lock();
        let connections = idle.iter().filter_map(|link| link.healthy());
        connections.for_each(|connection| connection.pulse.suspect());
    }
}

/// Waits until `replicas` have all that was written through `connection`.
pub(crate) async fn confirm(
    connection: &Connection,
    address: &Address,
    replicas: u32,
    limit: Duration,
) -> Result<(), StoreError> {
    // To Redis, zero means for ever.
    let millis = limit.as_millis().max(1) as u64;
    let reply = connection
        .send(cmd("WAIT").arg(replicas).arg(millis))
        .await?;
    match fault::unless_error(reply, address)? {
        Value::Int(count) if count >= replicas.into() => Ok(()),
        Value::Int(count) => Err(StoreError::transient(format_args!(
            "{count} of the {replicas} replicas that replica_acks asks for \
             acknowledged the write within {millis}ms"
        ))),
        _ => Err(fault::unexpected(address, "WAIT")),
    }
}

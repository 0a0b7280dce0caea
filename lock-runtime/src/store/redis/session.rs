//! The way of a batch through one lane.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use redis::cmd;
use tokio::time::{Instant, timeout_at};

use super::nodes::Nodes;
use super::script_call::{Respond, ScriptCall};
use super::state::StoreState;
use super::topology::discovery::Discovery;
use super::topology::routes::slot;
use crate::store::{Answer, Key, Lane, Op, Request, Session, StoreError};

pub(super) struct RedisSession {
    nodes: Nodes,
    discovery: Arc<Discovery>,
}

/// What the requests of one script call have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Sharing {
    Server,
    Slot(u16),
    Key(Key),
}

impl RedisSession {
    pub fn new(store: Arc<StoreState>, discovery: Arc<Discovery>, lane: Lane) -> Self {
        store.watchdog.note_session(lane);
        let nodes = Nodes::new(store, lane);
        Self { nodes, discovery }
    }

    /// Waits for a lazy store's current or next try at connecting.
    async fn connected(&self, deadline: Instant) -> Result<(), StoreError> {
        let store = &self.nodes.store;
        if store.deployment.get().is_some() {
            return Ok(());
        }
        let (owned, discovery) = (store.clone(), self.discovery.clone());
        let connect = store
            .watchdog
            .run(async move { discovery.connect(&owned).await });
        let timed_out =
            |_| Err(StoreError::timed_out(&store.seeds[0], store.dialer.timeout).unsent());
        let connected = timeout_at(deadline, Box::pin(connect)).await;
        connected.unwrap_or_else(timed_out)
    }

    fn needs_acks(&self, request: &Request) -> bool {
        self.nodes.store.replica_acks > 0
            && (request.op.is_acquire()
                || matches!(request.op, Op::Renew { .. } | Op::Settle { .. }))
    }

    async fn run(&self, requests: Vec<Request>, deadline: Instant, respond: Respond<'_>) {
        if let Some(first) = requests.first() {
            let needs_acks = self.needs_acks(first);
            let call = ScriptCall::new(&self.nodes, requests, needs_acks, deadline);
            call.run(respond).await;
        }
    }
}

#[async_trait]
impl Session for RedisSession {
    async fn drive(&self) {
        self.nodes.task.drive().await;
    }

    async fn execute(&self, mut batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let store = &self.nodes.store;
        let deadline = Instant::now() + store.dialer.timeout;
        if let Err(fault) = self.connected(deadline).await {
            let failed = |request| (request, Err(fault.clone()));
            return answer(batch.into_iter().map(failed).collect());
        }
        // A grant must wait for the replicas, which a hand-over can't.
        for request in batch.iter_mut().filter(|_| store.replica_acks > 0) {
            if let Op::Acquire { line: Some(it), .. } = &mut request.op {
                it.hand_over = None;
            }
        }
        if batch.len() <= 1 {
            return self.run(batch, deadline, answer).await;
        }
        let (cluster, first) = (store.is_cluster(), &batch[0].key);
        let together = !cluster && self.nodes.for_key(first).primary.keeps_keys_together(first);
        if together && store.replica_acks == 0 {
            return self.run(batch, deadline, answer).await;
        }

        // Each group is a script call. Those for one node still go out together.
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for request in batch {
            let sharing = match (together, cluster) {
                (true, _) => Sharing::Server,
                (_, true) => Sharing::Slot(slot(&request.key)),
                _ => Sharing::Key(request.key.clone()),
            };
            let group = (sharing, self.needs_acks(&request));
            groups.entry(group).or_default().push(request);
        }
        let calls = groups.into_values();
        join_all(calls.map(|group| self.run(group, deadline, answer))).await;
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        let store = &self.nodes.store;
        let deadline = Instant::now() + store.dialer.timeout;
        self.connected(deadline).await?;
        let mut pattern: Vec<_> = prefix.bytes().flat_map(|byte| [b'\\', byte]).collect();
        pattern.push(b'*');
        let mut keys = Vec::new();
        for primary in store.primaries() {
            let node = self.nodes.at(primary.endpoint.address());
            let mut cursor = 0_u64;
            loop {
                let mut scan = cmd("SCAN");
                scan.arg(cursor).arg("MATCH").arg(&pattern);
                scan.arg(&["COUNT", "1000", "TYPE", "hash"]);
                let found: Vec<Vec<u8>>;
                (cursor, found) = node.route.link().query(&scan).await?;
                let names = found.iter().filter_map(|key| str::from_utf8(key).ok());
                keys.extend(names.map(Key::from));
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }
}

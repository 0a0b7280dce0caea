//! A store in this process's memory, on tokio's clock.

mod locks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

pub(crate) use self::locks::Locks;
use super::record::Micros;
use super::{
    Answer, ClientId, Hint, Identity, Key, Lane, Notice, Op, Reply, Request, Session, Store,
    StoreError,
};

/// Stands where a server would: several managers can share one.
pub(crate) struct MemoryServer {
    started: Instant,
    /// The wall clock's reading at `started`.
    started_micros: Micros,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    locks: Locks,
    clients: BTreeMap<ClientId, Client>,
    down: bool,
}

/// One manager, as the server knows it.
struct Client {
    notices: UnboundedSender<Notice>,
    is_cut_off: bool,
}

struct MemoryStore {
    server: Arc<MemoryServer>,
    identity: Identity,
    /// Read by whichever runtime's watchdog gets to it.
    notices: tokio::sync::Mutex<UnboundedReceiver<Notice>>,
}

impl MemoryServer {
    pub fn new() -> Arc<Self> {
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Arc::new(Self {
            started: Instant::now(),
            started_micros: wall_clock.as_micros() as u64,
            state: Mutex::default(),
        })
    }

    pub fn connect(self: &Arc<Self>) -> (Arc<dyn Store>, Identity) {
        // Unique in the process, so that no server takes another's manager for its own.
        static CONNECTIONS: AtomicU64 = AtomicU64::new(1);
        let identity = Identity::new(CONNECTIONS.fetch_add(1, Ordering::Relaxed).into());
        let (notices, receiver) = mpsc::unbounded_channel();
        let client = Client {
            notices,
            is_cut_off: false,
        };
        self.state.lock().clients.insert(identity.client, client);
        let store = MemoryStore {
            server: self.clone(),
            identity: identity.clone(),
            notices: receiver.into(),
        };
        (Arc::new(store), identity)
    }

    pub fn record_grants(&self) {
        self.state.lock().locks.grants.get_or_insert_default();
    }

    pub fn grants(&self) -> Vec<String> {
        let state = self.state.lock();
        let grants = state.locks.grants.iter().flatten();
        grants.map(ToString::to_string).collect()
    }

    pub fn force_release(&self, key: &Key) {
        let operator = Identity::new(0);
        let mut state = self.state.lock();
        state.run(&operator, key, &Op::ForceRelease, self.now());
    }

    /// Gives the key to a foreign client.
    pub fn occupy(&self, key: &Key) {
        let mut state = self.state.lock();
        for holder in state.locks.occupy(key) {
            state.notify(holder, Notice::Key(key.clone(), Hint::Check));
        }
    }

    pub fn vacate(&self, key: &Key) {
        let mut state = self.state.lock();
        state.locks.vacate(key);
        state.broadcast(&Notice::Key(key.clone(), Hint::Retry(Duration::ZERO)));
    }

    pub fn set_outage(&self, down: bool) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.down, down) && !down {
            state.broadcast(&Notice::Reconnected);
        }
    }

    /// False if the client is not one of this server's.
    pub fn cut_off(&self, id: ClientId, is_cut_off: bool) -> bool {
        let mut state = self.state.lock();
        let Some(client) = state.clients.get_mut(&id) else {
            return false;
        };
        if std::mem::replace(&mut client.is_cut_off, is_cut_off) {
            state.notify(id, Notice::Reconnected);
        }
        true
    }

    fn now(&self) -> Micros {
        self.started_micros + self.started.elapsed().as_micros() as u64
    }
}

impl State {
    fn run(&mut self, client: &Identity, key: &Key, op: &Op, now: Micros) -> Reply {
        let listens = |id| self.clients.get(&id).is_some_and(|it| !it.is_cut_off);
        let (reply, notices) = self.locks.apply(client, key, op, now, &listens);
        for (client, hint) in notices {
            self.notify(client, Notice::Key(key.clone(), hint));
        }
        reply
    }

    fn notify(&self, client: ClientId, notice: Notice) {
        if let Some(client) = self.clients.get(&client).filter(|to| !to.is_cut_off) {
            // It fails only while the manager is being dropped.
            let _ = client.notices.send(notice);
        }
    }

    fn broadcast(&self, notice: &Notice) {
        for client in self.clients.keys() {
            self.notify(*client, notice.clone());
        }
    }

    fn check_reach(&self, client: ClientId) -> Result<(), StoreError> {
        if self.down || self.clients.get(&client).is_some_and(|c| c.is_cut_off) {
            return Err(StoreError::transient("a simulated outage").unsent());
        }
        Ok(())
    }
}

impl Drop for MemoryStore {
    fn drop(&mut self) {
        let mut state = self.server.state.lock();
        state.clients.remove(&self.identity.client);
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn name(&self) -> &'static str {
        "the in-memory store"
    }

    fn session(self: Arc<Self>, _lane: Lane) -> Arc<dyn Session> {
        self
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let mut notices = self.notices.lock().await;
        while let Some(notice) = notices.recv().await {
            notify(notice);
        }
    }
}

#[async_trait]
impl Session for MemoryStore {
    async fn execute(&self, batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let run = |request: Request| {
            let mut state = self.server.state.lock();
            let now = self.server.now();
            let reached = state.check_reach(self.identity.client);
            let reply = reached.map(|()| state.run(&self.identity, &request.key, &request.op, now));
            (request, reply)
        };
        answer(batch.into_iter().map(run).collect());
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        let mut state = self.server.state.lock();
        state.check_reach(self.identity.client)?;
        Ok(state.locks.keys(prefix, self.server.now()))
    }
}

//! The store of one seed, and how a manager reaches it over a faulty path.
//!
//! It either runs the rules itself, as Redis does, or keeps rows for the driver, as PostgreSQL does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, timeout, timeout_at};

use super::table::Table;
use super::{Tally, count};
use crate::LockManager;
use crate::engine::{Clock, Config};
use crate::store::memory::Locks;
use crate::store::record::{Micros, Notices};
use crate::store::rows::format::WAITER;
use crate::store::rows::{
    Backend, Change, DialRequest, NoticeSupport, Opened, Page, Purpose, Row, RowStore, Rows, Swept,
    Written,
};
use crate::store::{
    Answer, ClientId, GracePeriod, Identity, Key, Lane, Notice, Op, Reply, Request, Session, Store,
    StoreError,
};

/// What the server does when a message arrives.
pub(super) type Work<T> = Arc<dyn Fn() -> T + Send + Sync>;
pub(super) type Sink = UnboundedSender<Notice>;

/// One process's way to the server.
#[async_trait]
pub(super) trait Path: Send + Sync + 'static {
    /// The server may do `work` late, twice or never, and the reply may never come.
    async fn round_trip<T: Send + 'static>(self: Arc<Self>, work: Work<T>)
    -> Result<T, StoreError>;

    async fn carry_notice(self: Arc<Self>, notice: Notice, sink: Sink);

    /// The number of the server that runs now, and when it will end.
    fn server(&self) -> (usize, Option<Instant>) {
        (0, None)
    }

    /// Imitates `store/link` for a store that has none: it redials, and gives a grace period.
    async fn redial(self: Arc<Self>, _sink: Sink) {}

    fn grace(&self) -> GracePeriod {
        GracePeriod::default()
    }
}

pub(super) struct Server {
    keeps_rows: bool,
    sends_notices: bool,
    started: Instant,
    pub data: Mutex<(Locks, Table)>,
    tally: Tally,
    listeners: Mutex<BTreeMap<ClientId, Listener>>,
}

type Listener = Box<dyn Fn(Notice) + Send>;

impl Server {
    pub fn new(seed: u64, tally: &Tally) -> Arc<Self> {
        // The pauses between dials and the managers' ids come from this thread's generator.
        fastrand::seed(seed);
        Arc::new(Self {
            keeps_rows: seed % 5 >= 2,
            sends_notices: seed % 5 < 4,
            started: Instant::now(),
            data: Mutex::default(),
            tally: tally.clone(),
            listeners: Mutex::default(),
        })
    }

    pub fn now(&self) -> Micros {
        1_800_000_000_000_000 + self.started.elapsed().as_micros() as Micros
    }

    pub fn manager<P: Path>(self: &Arc<Self>, path: Arc<P>) -> LockManager {
        let (identity, config) = (Identity::new(fastrand::u128(..)), Config::default());
        let (server, us) = (self.clone(), Arc::new(identity.clone()));
        let remote = Arc::new(Remote { server, us, path });
        let store: Arc<dyn Store> = match self.keeps_rows {
            true => RowStore::new(Arc::new(remote), identity.clone(), config.request_timeout),
            false => remote,
        };
        LockManager::new(store, identity, Clock::Tokio, config)
    }

    fn notify(&self, key: &Key, notices: &Notices) {
        for (client, hint) in notices.iter().filter(|_| self.sends_notices) {
            if let Some(listener) = self.listeners.lock().get(client) {
                listener(Notice::Key(key.clone(), *hint));
            }
        }
    }

    fn run(&self, client: &Identity, request: &Request) -> Answer {
        let locks = &mut self.data.lock().0;
        let (reply, notices) =
            locks.apply(client, &request.key, &request.op, self.now(), &|_| true);
        self.notify(&request.key, &notices);
        if matches!(reply, Reply::Released { pause: Some(_), .. }) {
            count(&self.tally, "pauses");
        }
        if matches!(request.op, Op::Acquire { line: Some(line), .. } if line.is_far) {
            count(&self.tally, "requests from far back");
        }
        (request.clone(), Ok(reply))
    }

    fn table(&self) -> MappedMutexGuard<'_, Table> {
        let mut table = MutexGuard::map(self.data.lock(), |data| &mut data.1);
        table.now = table.now.max(self.now());
        table
    }

    fn write(&self, (key, change): &(Key, Change)) -> Written {
        let written = self.table().write(key, change);
        match (written, change) {
            (Written::No, Change::Edit(_)) => count(&self.tally, "failed edits"),
            (_, Change::Edit(edit)) => self.notify(key, &edit.notices),
            (_, Change::Finish(_)) => {
                let notices = self.table().calls_to_waiters(key);
                self.notify(key, &notices);
            }
            _ => {}
        }
        let is_far = |entry: &String| entry.contains(WAITER) && entry.contains(" 7000000 ");
        if matches!(change, Change::Edit(edit) if edit.added.iter().any(is_far)) {
            count(&self.tally, "long lives in rows");
        }
        if written == Written::OnChangedRow {
            count(&self.tally, "edits of a changed row");
        }
        written
    }
}

/// The server, as one manager reaches it.
struct Remote<P> {
    server: Arc<Server>,
    us: Arc<Identity>,
    path: Arc<P>,
}

impl<P: Path> Remote<P> {
    async fn ask<T: Send + 'static>(
        &self,
        work: impl Fn(&Server) -> T + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        let (server, path) = (self.server.clone(), self.path.clone());
        path.round_trip(Arc::new(move || work(&server))).await
    }

    fn subscribe(&self, sink: Sink) {
        let path = self.path.clone();
        let carry = move |notice| {
            drop(tokio::spawn(
                path.clone().carry_notice(notice, sink.clone()),
            ))
        };
        (self.server.listeners.lock()).insert(self.us.client, Box::new(carry));
    }
}

#[async_trait]
impl<P: Path> Store for Remote<P> {
    fn name(&self) -> &'static str {
        "the simulated store"
    }

    fn session(self: Arc<Self>, _lane: Lane) -> Arc<dyn Session> {
        self
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let (sink, mut arrived) = mpsc::unbounded_channel();
        self.subscribe(sink.clone());
        tokio::spawn(self.path.clone().redial(sink));
        while let Some(notice) = arrived.recv().await {
            notify(notice);
        }
    }
}

#[async_trait]
impl<P: Path> Session for Remote<P> {
    async fn execute(&self, mut batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let fail = |batch: Vec<Request>, fault: StoreError| {
            batch
                .into_iter()
                .map(|it| (it, Err(fault.clone())))
                .collect()
        };
        if let Err(fault) = self.path.grace().check() {
            answer(fail(
                batch.extract_if(.., |it| it.op.is_acquire()).collect(),
                fault,
            ));
        }
        let (us, sent) = (self.us.clone(), batch.clone());
        let time = Config::default().request_timeout;
        let answers = self.ask(move |server| sent.iter().map(|it| server.run(&us, it)).collect());
        let answers = timeout(time, answers).await;
        let answers = answers.unwrap_or_else(|_| Err(StoreError::timed_out(&"it", time)));
        answer(answers.unwrap_or_else(|fault| fail(batch, fault)));
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        Ok(self.server.data.lock().0.keys(prefix, self.server.now()))
    }
}

#[async_trait]
impl<P: Path> Backend for Arc<Remote<P>> {
    fn name(&self) -> &'static str {
        "the simulated database"
    }

    fn address(&self) -> &str {
        "its address"
    }

    async fn dial(&self, request: DialRequest) -> Result<Opened, StoreError> {
        let (number, ends) = self.path.server();
        self.ping().await?;
        let mut traffic = std::future::pending().boxed();
        match request.purpose {
            Purpose::Listening(_, sink) => self.subscribe(sink),
            Purpose::Check => traffic = std::future::ready(()).boxed(),
            Purpose::Requests => {}
        }
        Ok(Opened {
            rows: self.clone(),
            traffic: Some(match ends {
                Some(ends) => timeout_at(ends, traffic).map(drop).boxed(),
                None => traffic,
            }),
            run: Some(number.to_string()),
            history: None,
        })
    }
}

#[async_trait]
impl<P: Path> Rows for Remote<P> {
    fn notices(&self) -> NoticeSupport {
        match self.server.sends_notices {
            true => NoticeSupport::SendsAndHears,
            false => NoticeSupport::None,
        }
    }

    async fn read(&self, keys: &[Key]) -> Result<(Vec<Option<Row>>, u64), StoreError> {
        let keys = keys.to_vec();
        (self.ask(move |server| server.table().read(&keys))).await
    }

    async fn write(
        &self,
        changes: &[(Key, Change)],
        _: Duration,
    ) -> Result<Vec<Written>, StoreError> {
        let changes = changes.to_vec();
        (self.ask(move |server| changes.iter().map(|it| server.write(it)).collect())).await
    }

    async fn scan(&self, _: &str, _: &[u8]) -> Result<Page, StoreError> {
        Ok((self.server.table().rows.keys().cloned().collect(), None))
    }

    async fn sweep(&self, _: &[u8], _: usize) -> Result<Swept, StoreError> {
        self.ask(|it| it.table().sweep()).await.map(|()| (0, None))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.ask(|_| ()).await
    }
}

//! The store of one seed, and how a manager reaches it over a faulty path.
//!
//! It either runs the rules itself, as Redis does, or keeps rows for the driver, as PostgreSQL does.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, timeout};

use super::table::Table;
use super::{Tally, count};
use crate::LockManager;
use crate::engine::{Clock, Config};
use crate::store::memory::MemoryServer;
use crate::store::rows::{Backend, Change, Opened, Page, Purpose, Row, RowStore, Rows, Written};
use crate::store::{
    Answer, ClientId, GracePeriod, Key, Lane, Notice, Reply, Request, Session, Store, StoreError,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Rules,
    Rows,
    RowsWithNoNotices,
}

pub(super) struct Server {
    pub kind: Kind,
    pub memory: Arc<MemoryServer>,
    pub table: Mutex<Table>,
    pub tally: Tally,
    listeners: Mutex<BTreeMap<ClientId, Sink>>,
}

impl Server {
    pub fn new(seed: u64, tally: &Tally) -> Arc<Self> {
        // The pauses between dials come from this thread's generator.
        fastrand::seed(seed);
        Arc::new(Self {
            kind: [
                Kind::Rules,
                Kind::Rows,
                Kind::Rules,
                Kind::Rows,
                Kind::RowsWithNoNotices,
            ][seed as usize % 5],
            memory: MemoryServer::new(),
            table: Mutex::default(),
            tally: tally.clone(),
            listeners: Mutex::default(),
        })
    }

    pub fn manager<P: Path>(self: &Arc<Self>, path: Arc<P>) -> LockManager {
        let ((rules, identity), config) = (self.memory.connect(), Config::default());
        let server = self.clone();
        let remote = Arc::new(Remote {
            server,
            rules,
            path,
        });
        let store: Arc<dyn Store> = match self.kind {
            Kind::Rules => remote,
            _ => RowStore::new(Box::new(remote), identity.clone(), config.request_timeout),
        };
        LockManager::new(store, identity, Clock::Tokio, config)
    }
}

struct Remote<P> {
    server: Arc<Server>,
    rules: Arc<dyn Store>,
    path: Arc<P>,
}

impl<P: Path> Remote<P> {
    async fn carry_notices(&self, mut sent: mpsc::UnboundedReceiver<Notice>, sink: Sink) {
        while let Some(notice) = sent.recv().await {
            tokio::spawn(self.path.clone().carry_notice(notice, sink.clone()));
        }
    }

    async fn at_table<T: Send + 'static>(
        &self,
        work: impl Fn(&Server, &mut Table) -> T + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        let server = self.server.clone();
        let work = move || {
            let mut table = server.table.lock();
            table.now = table.now.max(server.memory.now());
            work(&server, &mut table)
        };
        self.path.clone().round_trip(Arc::new(work)).await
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
        let ((send, sent), (sink, mut arrived)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let send = |notice| send.send(notice).unwrap();
        let deliver = async {
            while let Some(notice) = arrived.recv().await {
                notify(notice);
            }
        };
        let redial = self.path.clone().redial(sink.clone());
        tokio::join!(
            self.rules.listen(&send),
            self.carry_notices(sent, sink),
            deliver,
            redial
        );
    }
}

#[async_trait]
impl<P: Path> Session for Remote<P> {
    async fn execute(&self, mut batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        batch.retain(|request| {
            let refuse = |fault| answer(vec![(request.clone(), Err(fault))]);
            self.path.grace().check(&request.op).map_err(refuse).is_ok()
        });
        let (session, sent) = (self.rules.clone().session(Lane::Caller), batch.clone());
        let work = Arc::new(move || session.collect(sent.clone()).now_or_never().unwrap());
        let answers = timeout(
            Config::default().request_timeout,
            self.path.clone().round_trip(work),
        )
        .await;
        let answers = answers.unwrap_or_else(|_| Err(StoreError::transient("timed out")));
        let fail = |fault: StoreError| batch.into_iter().map(move |it| (it, Err(fault.clone())));
        let answers = answers.unwrap_or_else(|fault| fail(fault).collect());
        if (answers.iter()).any(|it| matches!(it.1, Ok(Reply::Released { pause: Some(_), .. }))) {
            count(&self.server.tally, "pauses");
        }
        answer(answers);
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        self.rules.clone().session(Lane::Caller).scan(prefix).await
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

    async fn dial(&self, purpose: Purpose, _: Instant) -> Result<Opened, StoreError> {
        let (number, ends) = self.path.server();
        self.at_table(|_, _| ()).await?;
        let (remote, is_check) = (self.clone(), matches!(purpose, Purpose::Check));
        let traffic = async move {
            match purpose {
                Purpose::Listening(client, sink) if remote.carries_notices() => {
                    let (send, sent) = mpsc::unbounded_channel();
                    remote.server.listeners.lock().insert(client, send);
                    remote.carry_notices(sent, sink).await;
                }
                _ if is_check => {}
                _ => std::future::pending().await,
            }
        };
        Ok(Opened {
            rows: self.clone(),
            traffic: match ends {
                Some(ends) => tokio::time::timeout_at(ends, traffic).map(drop).boxed(),
                None => traffic.boxed(),
            },
            run: number.to_string(),
            history: None,
        })
    }
}

#[async_trait]
impl<P: Path> Rows for Remote<P> {
    fn carries_notices(&self) -> bool {
        self.server.kind == Kind::Rows
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Row>>, StoreError> {
        let keys = keys.to_vec();
        (self.at_table(move |_, table| keys.iter().map(|key| table.read(key)).collect())).await
    }

    async fn write(&self, changes: &[(Key, Change)]) -> Result<Vec<Written>, StoreError> {
        let changes = changes.to_vec();
        let write = |server: &Server, table: &mut Table, (key, change): &(Key, Change)| {
            let (written, listeners) = (table.write(key, change), server.listeners.lock());
            match (written, change) {
                (Written::No, Change::Edit(_)) => count(&server.tally, "failed edits"),
                (_, Change::Edit(edit)) => {
                    for (client, hint) in &edit.notices {
                        let notice = Notice::Key(key.clone(), *hint);
                        listeners.get(client).map(|to| to.send(notice));
                    }
                }
                _ => {}
            }
            if written == Written::OnChangedRow {
                count(&server.tally, "edits of a changed row");
            }
            written
        };
        (self.at_table(move |server, table| {
            changes.iter().map(|it| write(server, table, it)).collect()
        }))
        .await
    }

    async fn scan(&self, _: &str, _: &[u8]) -> Result<Page, StoreError> {
        let keys = self.at_table(|_, table| table.rows.keys().cloned().collect());
        Ok((keys.await?, None))
    }

    async fn sweep(&self) -> Result<bool, StoreError> {
        self.at_table(|_, table| table.sweep())
            .await
            .map(|()| false)
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.at_table(|_, _| ()).await
    }
}

//! One open connection, which runs one script at a time.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Error};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::fault::{self, HAS_CHANGED};
use super::script::{self, Reply, literal};
use super::survey::{IS_READ_ONLY, SERVER, Survey};
use crate::store::StoreError;

type Job = (String, oneshot::Sender<Result<Vec<Reply>, Error>>);

pub(super) struct Connection {
    jobs: mpsc::UnboundedSender<Job>,
    /// A server can turn read-only, and a proxy can move to another, while a connection stays open.
    /// This statement then fails, by naming a time zone that doesn't exist. It also stops a user
    /// such as root, whom `read_only` would let write.
    proof: String,
    pub survey: Survey,
    /// Where the next sweep starts. At first that is random, so that managers share the work.
    pub sweep_cursor: Mutex<Vec<u8>>,
}

impl Connection {
    /// The future does the reading and writing. A caller that gives up doesn't break off its script,
    /// which would cost the connection.
    pub fn new(mut link: Conn, survey: Survey) -> (Self, impl Future<Output = ()>) {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let traffic = async move {
            while let Some((script, answer)) = queue.recv().await {
                if answer.is_closed() {
                    continue;
                }
                let outcome = script::run(&mut link, &script).await;
                let has_failed = outcome.is_err();
                let _ = answer.send(outcome);
                // A script that fails halfway leaves its transaction open.
                if has_failed && link.query_drop("ROLLBACK").await.is_err() {
                    return;
                }
            }
            let _ = link.disconnect().await;
        };
        let server = literal(&survey.server);
        let connection = Self {
            jobs,
            proof: format!(
                "SET time_zone = IF({IS_READ_ONLY} OR {SERVER} <> {server}, '{HAS_CHANGED}', '+00:00')"
            ),
            survey,
            sweep_cursor: fastrand::u64(..).to_be_bytes().to_vec().into(),
        };
        (connection, traffic)
    }

    /// The last `N` replies to `statements`.
    pub async fn run<const N: usize>(&self, statements: &str) -> Result<[Reply; N], StoreError> {
        let replies = self.try_run(statements).await;
        script::last(replies.map_err(|error| self.explain(error))?)
    }

    /// The first reply is that of the proof.
    pub async fn try_run(&self, statements: &str) -> Result<Vec<Reply>, Error> {
        let (answer, answered) = oneshot::channel();
        let script = format!("{}; {statements}", self.proof);
        let _ = self.jobs.send((script, answer));
        (answered.await).unwrap_or_else(|_| Err(DriverError::ConnectionClosed.into()))
    }

    pub fn explain(&self, error: Error) -> StoreError {
        fault::from_client(&self.survey.address, error)
    }
}

//! One open connection, which runs one script at a time.

use mysql_async::Conn;
use tokio::sync::{mpsc, oneshot};

use super::script::{self, Results, literal};
use super::survey::{IS_READ_ONLY, SERVER};
use crate::store::StoreError;

type Job = (String, oneshot::Sender<Result<Results, StoreError>>);

pub(super) struct Connection(mpsc::UnboundedSender<Job>);

impl Connection {
    /// The future does the reading and writing. A caller that gives up doesn't break off its script,
    /// which would cost the connection.
    pub fn new(mut link: Conn, server: &str) -> (Self, impl Future<Output = ()> + use<>) {
        // A server can turn read-only, and a proxy can move to another, while a connection stays open.
        // This then fails, as there is no such zone. It also stops root, whom `read_only` lets write.
        let has_changed = format!("{IS_READ_ONLY} OR {SERVER} <> {}", literal(server));
        let proof = format!("SET time_zone = IF({has_changed}, 'read-only or moved', '+00:00')");
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let traffic = async move {
            while let Some((statements, answer)) = queue.recv().await {
                if answer.is_closed() {
                    continue;
                }
                let outcome = script::run(&mut link, &format!("{proof}; {statements}")).await;
                let has_failed = outcome.is_err();
                let _ = answer.send(outcome);
                // A script that fails halfway leaves its transaction open.
                if has_failed && script::run(&mut link, "ROLLBACK").await.is_err() {
                    return;
                }
            }
        };
        (Self(jobs), traffic)
    }

    pub async fn run(&self, statements: String) -> Result<Results, StoreError> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((statements, answer));
        (answered.await)
            .unwrap_or_else(|_| Err(StoreError::disconnected("the connection is closed")))
    }
}

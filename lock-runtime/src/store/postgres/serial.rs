//! One statement at a time, for a connection to a pooler.
//!
//! PgBouncer 1.18 lends its server connection to another client when one statement ends, even if
//! it has forwarded half of the next. The server then reads both clients' bytes as one message.

use tokio::sync::Mutex;
use tokio_postgres::{Client, Error};

#[derive(Default)]
pub(super) struct OneAtATime {
    /// Whether the pooler may still owe the end of a reply.
    is_unsettled: Mutex<bool>,
}

impl OneAtATime {
    /// Runs `statement` once every earlier one has ended.
    pub async fn run<T>(
        &self,
        client: &Client,
        statement: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut is_unsettled = self.is_unsettled.lock().await;
        // The last caller left early, or got an error, which tokio-postgres reports before the reply
        // ends. A lone Sync is answered after that end, and is too short to be forwarded in part.
        if *is_unsettled {
            client.check_connection().await?;
        }
        *is_unsettled = true;
        let outcome = statement.await;
        *is_unsettled = outcome.is_err();
        outcome
    }
}

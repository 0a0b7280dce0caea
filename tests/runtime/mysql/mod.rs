//! What is particular to MySQL and MariaDB. The conformance suite and the fault tests cover the rest.

mod durability;
mod login;
mod rows;
mod setup;

use lock_runtime::{LockError, LockManager};
use lock_testkit::{MySql, Process, eventually};

use crate::support::*;

/// A manager whose requests don't time out on a busy machine.
async fn patient(url: &str) -> LockManager {
    try_connect(url).await.unwrap()
}

async fn try_connect(url: &str) -> Result<LockManager, LockError> {
    let builder = LockManager::builder(url).request_timeout(LONG);
    builder.connect().await
}

async fn take_and_free(locks: &LockManager, key: &str) {
    locks.lock(key).wait(LONG).run(async |_| ()).await.unwrap();
}

fn number(server: &MySql, select: &str) -> u64 {
    server.query(&format!("SELECT {select}")).parse().unwrap()
}

/// A console that has run `statements` in a transaction, which stays open until it is dropped.
fn open_transaction(server: &MySql, statements: &str) -> Process {
    let session = server.session();
    session.send_line(&format!("BEGIN; {statements}; SELECT 'done';"));
    session.expect_line("done");
    session
}

async fn is_held_up(server: &MySql, statement: &str) {
    let running =
        format!("COUNT(*) FROM information_schema.processlist WHERE info LIKE '{statement}%'");
    eventually("a write waits", async || number(server, &running) > 0).await;
}

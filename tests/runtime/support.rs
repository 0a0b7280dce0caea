//! What the runtime's tests share.

use std::fmt::Debug;
use std::process::Command;

pub use lock_conformance::support::*;
use lock_runtime::{LockError, LockManager};
use lock_testkit::{Process, Proxy, eventually};

use crate::servers::Server;

pub async fn connect(url: &str) -> LockManager {
    LockManager::connect(url).await.unwrap()
}

/// A server and two managers, returned once both have subscribed.
pub async fn server_and_managers<S: Server>() -> (S, LockManager, LockManager) {
    let server = S::start();
    let (locks, rival) = two_managers(&server).await;
    (server, locks, rival)
}

pub async fn two_managers(server: &impl Server) -> (LockManager, LockManager) {
    let managers = (connect(&server.url()).await, connect(&server.url()).await);
    subscribed(server, 2).await;
    managers
}

/// A server with one manager that reaches it through a proxy, and one that reaches it directly.
pub struct Proxied<S> {
    pub server: S,
    pub proxy: Proxy,
    pub locks: LockManager,
    pub rival: LockManager,
}

impl<S: Server> Proxied<S> {
    /// Returns when `locks` has its command and subscriber connections open.
    pub async fn start() -> Self {
        let server = S::start();
        let proxy = Proxy::to(server.port());
        let locks = connect(&S::url_through(&proxy)).await;
        let rival = connect(&server.url()).await;
        locks.lock("warm-up").run(async |_| ()).await.unwrap();
        subscribed(&server, 2).await;
        Self {
            server,
            proxy,
            locks,
            rival,
        }
    }
}

pub async fn subscribed(server: &impl Server, managers: usize) {
    let all_have = async || server.subscribers() == managers;
    eventually("the managers have subscribed", all_have).await;
}

/// Redis hands the lock to a waiter whose death it has not seen yet, which costs a lease.
pub async fn deaths_noticed(server: &impl Server, live_managers: usize) {
    if server.as_redis().is_some() {
        subscribed(server, live_managers).await;
    }
}

/// Waits until no key is left. It gives up long before a default lease could expire.
pub async fn emptied(server: &impl Server) {
    let empty = eventually("no key is left", async || server.keys().is_empty());
    within(ms(10_000), "no key is left", empty).await;
}

#[track_caller]
pub fn assert_unavailable<T: Debug>(outcome: Result<T, LockError>, words: &str) {
    let is_expected =
        |error: &LockError| error.is_unavailable() && error.to_string().contains(words);
    assert!(outcome.as_ref().is_err_and(is_expected), "{outcome:?}");
}

/// Starts tests/programs/holder.rs, which says what the arguments are.
pub fn holder_process(url: &str, arguments: &[&str]) -> Process {
    Process::spawn(
        Command::new(env!("CARGO_BIN_EXE_holder"))
            .arg(url)
            .args(arguments),
    )
}

//! The servers that keep the ledger's locks, and the ways in which they are replaced.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lock_testkit::{MySql, Proxy, Sentinel, until};

use crate::server::{Server, Store};

/// The sentinels have finished a failover by then, or given it up.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(8);

pub enum Deployment {
    /// Each teller has a link of its own to the server.
    Single { links: Vec<Proxy>, server: Server },
    /// The sentinels give out the servers' own addresses, so no proxy can stand before those.
    Sentinel(Sentinel),
}

/// What a replica or a standby knows when it is promoted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Knows {
    OldLocks,
    NoLocks,
}

impl Deployment {
    pub fn single(store: Store, tellers: usize) -> Self {
        let server = Server::start(store);
        let links = (0..tellers).map(|_| Proxy::to(server.port())).collect();
        Self::Single { links, server }
    }

    pub fn url_for(&self, teller: usize) -> String {
        match self {
            Self::Single { links, server } => server.url_through(&links[teller]),
            Self::Sentinel(sentinel) => sentinel.url(),
        }
    }
}

/// A server that has stopped following `primary`, and takes writes.
pub fn promote_a_standby(primary: &Server, knows: Knows) -> Result<Server> {
    const FORGET: &str = "DELETE FROM lock_records";
    Ok(match primary {
        Server::Redis(_) => bail!("only the sentinels promote a Redis"),
        Server::Postgres(primary) => {
            let standby = primary.start_standby();
            // A statement that waited for the promotion would hold up the replay that must come first.
            standby.query("SELECT pg_promote(wait => false)");
            until("the standby is promoted", || {
                standby.query("SELECT pg_is_in_recovery()") == "f"
            });
            if knows == Knows::NoLocks {
                standby.query(FORGET);
            }
            Server::Postgres(standby)
        }
        Server::MySql(primary) => {
            let replica = MySql::start();
            replica.copy_locks_from(primary);
            if knows == Knows::NoLocks {
                replica.query(FORGET);
            }
            Server::MySql(replica)
        }
    })
}

/// The roles of a Sentinel deployment's two nodes in one failover.
pub struct Failover<'a> {
    sentinel: &'a mut Sentinel,
    old: usize,
    new: usize,
}

impl<'a> Failover<'a> {
    /// Cuts the replica off, so that it misses the locks that are taken from now on.
    pub fn prepare(sentinel: &'a mut Sentinel, knows: Knows) -> Self {
        let old = usize::from(sentinel.primary().port() == sentinel.nodes[1].port());
        let new = 1 - old;
        sentinel.nodes[old].await_replicas(1);
        let replica = &sentinel.nodes[new];
        replica.query::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
        replica.query::<()>(&["CLIENT", "KILL", "TYPE", "master"]);
        if knows == Knows::NoLocks {
            replica.query::<()>(&["CONFIG", "SET", "replica-read-only", "no"]);
            replica.query::<()>(&["FLUSHALL"]);
            replica.query::<()>(&["CONFIG", "SET", "replica-read-only", "yes"]);
        }
        Self { sentinel, old, new }
    }

    /// The old primary stays up, so only the sentinels can tell its holders.
    pub fn by_order(&self) {
        self.sentinel.fail_over();
        self.await_promotion();
    }

    pub fn by_a_crash(&mut self) {
        self.sentinel.nodes[self.old].kill();
        self.await_promotion();
    }

    fn await_promotion(&self) {
        let new = self.sentinel.nodes[self.new].port();
        let mut since = Instant::now();
        until("the replica is promoted", || {
            // On a busy machine a failover can time out, and one that was ordered is not retried.
            if since.elapsed() > FAILOVER_PATIENCE && self.sentinel.primary().port() != new {
                let order = ["SENTINEL", "FAILOVER", Sentinel::SERVICE];
                let answer = self.sentinel.sentinels[0].try_query::<()>(&order);
                println!("the failover is overdue, and was ordered again: {answer:?}");
                since = Instant::now();
            }
            self.sentinel.primary().port() == new
        });
    }

    /// Makes the old primary the replica, which the sentinels would take many seconds to do.
    pub fn finish(self) {
        let port = self.sentinel.nodes[self.new].port().to_string();
        let old = &mut self.sentinel.nodes[self.old];
        old.restart();
        old.query::<()>(&["CONFIG", "SET", "masterauth", ""]);
        old.query::<()>(&["REPLICAOF", "127.0.0.1", &port]);
    }
}

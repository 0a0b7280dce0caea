//! One suite of behaviour, run on every store and topology.
//!
//! Each case is a test of its own on each store, named `conformance::STORE::TOPIC::CASE`.
//!
//! - A new case goes into the `cases!` list of its topic's file.
//! - A new topic gets a `mod` line here, and a place in the list of `suite!`.
//! - A new store is one `store!` below. If its name contains `postgres`, scripts/test-versions
//!   leaves it out, since no version of Redis bears on it.

mod harness;

mod blocking;
mod cancelling;
mod exclusion;
mod leading;
mod lifetime;
mod lingering;
mod modes;
mod non_reentrant;
mod once;
mod operating;
mod reentry;
mod several_keys;
mod vouchers;
mod watching;

use lock_runtime::LockManager;
use lock_testkit::{Cluster, Gateway, Quirk, Redis, Sentinel};

use harness::{Managers, Store, cases, store, topics};

macro_rules! suite {
    () => {
        topics![
            blocking,
            cancelling,
            exclusion,
            leading,
            lifetime,
            lingering,
            modes,
            non_reentrant,
            once,
            operating,
            reentry,
            several_keys,
            vouchers,
            watching,
        ];
    };
}

store!(memory, Store::Memory);

store!(single_server, {
    let redis = Redis::start();
    Store::on(LockManager::builder(redis.url()), redis, Redis::keys)
});

store!(replica_acks, {
    let redis = Redis::start();
    let replica = redis.start_replica();
    let builder = LockManager::builder(redis.url()).replica_acks(1);
    Store::on(builder, (redis, replica), |(redis, _)| redis.keys())
});

store!(sentinel, {
    let sentinel = Sentinel::start();
    let builder = LockManager::builder(sentinel.url());
    Store::on(builder, sentinel, |sentinel| sentinel.primary().keys())
});

store!(cluster, {
    let cluster = Cluster::start(0);
    Store::on(LockManager::builder(cluster.url()), cluster, Cluster::keys)
});

fn gateway(quirk: Quirk) -> Store {
    let gateway = Gateway::start(quirk);
    Store::on(LockManager::builder(gateway.url()), gateway, Gateway::keys)
}

store!(stand_in_first_key_proxy, gateway(Quirk::RoutesByFirstKey));

store!(
    stand_in_no_keyless_scripts,
    gateway(Quirk::RefusesKeylessScripts)
);

store!(stand_in_hidden_shards, {
    let redis = Redis::start_hiding_shards();
    Store::on(LockManager::builder(redis.url()), redis, Redis::keys)
});

#[cfg(feature = "postgres")]
store!(postgres, {
    let postgres = lock_testkit::Postgres::start_with(&["max_connections = 400"]);
    let builder = LockManager::builder(postgres.url());
    Store::on(builder, postgres, lock_testkit::Postgres::keys)
});

#[cfg(feature = "postgres")]
store!(postgres_pgbouncer, {
    let postgres = lock_testkit::Postgres::start();
    let pooler = lock_testkit::PgBouncer::before(&postgres);
    let builder = LockManager::builder(pooler.url());
    Store::on(builder, (pooler, postgres), |(_, postgres)| postgres.keys())
});

//! The stores and topologies on which `lock-conformance` runs.
//!
//! Each case is a test of its own on each store, named `conformance::STORE::TOPIC::CASE`. If a
//! store's name contains `postgres` or `mysql`, scripts/test-versions leaves it out, since no version of Redis
//! bears on it.

use lock_conformance::{Store, suite_without_rows};
use lock_runtime::LockManager;
use lock_testkit::{Cluster, Gateway, Quirk, Redis, Sentinel};

suite_without_rows!(memory, Store::in_memory());

suite_without_rows!(single_server, {
    let redis = Redis::start();
    Store::on(LockManager::builder(redis.url()), redis, Redis::keys)
});

suite_without_rows!(replica_acks, {
    let redis = Redis::start();
    let replica = redis.start_replica();
    let builder = LockManager::builder(redis.url()).replica_acks(1);
    Store::on(builder, (redis, replica), |(redis, _)| redis.keys())
});

suite_without_rows!(sentinel, {
    let sentinel = Sentinel::start();
    let builder = LockManager::builder(sentinel.url());
    Store::on(builder, sentinel, |sentinel| sentinel.primary().keys())
});

suite_without_rows!(cluster, {
    let cluster = Cluster::start(0);
    Store::on(LockManager::builder(cluster.url()), cluster, Cluster::keys)
});

fn gateway(quirk: Quirk) -> Store {
    let gateway = Gateway::start(quirk);
    Store::on(LockManager::builder(gateway.url()), gateway, Gateway::keys)
}

suite_without_rows!(stand_in_first_key_proxy, gateway(Quirk::RoutesByFirstKey));

suite_without_rows!(
    stand_in_no_keyless_scripts,
    gateway(Quirk::RefusesKeylessScripts)
);

suite_without_rows!(stand_in_hidden_shards, {
    let redis = Redis::start_hiding_shards();
    Store::on(LockManager::builder(redis.url()), redis, Redis::keys)
});

#[cfg(feature = "postgres")]
lock_conformance::suite!(postgres, {
    let postgres = lock_testkit::Postgres::start_with(&["max_connections = 400"]);
    let builder = LockManager::builder(postgres.url());
    Store::on(builder, postgres, lock_testkit::Postgres::keys)
});

#[cfg(feature = "postgres")]
lock_conformance::suite!(postgres_pgbouncer, {
    let postgres = lock_testkit::Postgres::start();
    let pooler = lock_testkit::PgBouncer::before(&postgres);
    let builder = LockManager::builder(pooler.url());
    Store::on(builder, (pooler, postgres), |(_, postgres)| postgres.keys())
});

#[cfg(feature = "mysql")]
fn on_mysql(flavour: lock_testkit::Flavour) -> Store {
    let server = lock_testkit::MySql::start_as(flavour, &[]);
    let builder = LockManager::builder(server.url());
    Store::on(builder, server, lock_testkit::MySql::keys)
}

#[cfg(feature = "mysql")]
lock_conformance::suite!(mysql, on_mysql(lock_testkit::Flavour::MySql));

#[cfg(feature = "mysql")]
lock_conformance::suite!(mysql_mariadb, on_mysql(lock_testkit::Flavour::MariaDb));

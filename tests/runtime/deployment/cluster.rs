//! Slots move and primaries fail under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::future::join_all;
use lock_runtime::{LockError, LockManager};
use lock_testkit::{Cluster, Proxy, Redis, eventually};
use tokio::task::{JoinSet, block_in_place, yield_now};

use super::access::documented_user;
use super::whole_cycle;
use crate::support::*;

/// Two managers that take turns at four keys of one slot, and check that they are alone.
#[derive(Default)]
struct Load {
    occupancy: [Occupancy; 4],
    turns: AtomicU64,
    stop: AtomicBool,
}

impl Load {
    fn start(managers: &[LockManager]) -> (Arc<Self>, JoinSet<Vec<LockError>>) {
        let (load, mut tasks) = (Arc::new(Self::default()), JoinSet::new());
        for (locks, index) in managers
            .iter()
            .flat_map(|m| [0, 1, 2, 3].map(|index| (m, index)))
        {
            let lock = locks
                .lock(format!("{{slot}}{index}"))
                .lease(ms(5000))
                .wait(ms(40_000));
            let load = load.clone();
            tasks.spawn(async move {
                let mut errors = Vec::new();
                while !load.stop.load(Ordering::Relaxed) {
                    let body = |_| load.occupancy[index].during(yield_now());
                    errors.extend(lock.clone().run(body).await.err());
                    load.turns.fetch_add(1, Ordering::Relaxed);
                    tokio::time::sleep(ms(2)).await;
                }
                errors
            });
        }
        (load, tasks)
    }

    async fn goes_on(&self) {
        let turns = || self.turns.load(Ordering::Relaxed);
        let before = turns();
        eventually("locks are taken", async || turns() > before + 50).await;
    }

    async fn finish(&self, tasks: JoinSet<Vec<LockError>>) -> Vec<LockError> {
        self.stop.store(true, Ordering::Relaxed);
        let errors = tasks.join_all().await.concat();
        assert!(self.occupancy.iter().all(|key| key.most() == 1));
        errors
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn resharding_under_load_fails_no_call_and_loses_no_lock() {
    let cluster = Cluster::start(0);
    let managers = [connect(&cluster.url()).await, connect(&cluster.url()).await];
    let held = managers[0].lock("{slot}held").lease(ms(2000));
    let held = held.acquire().await.unwrap();
    let (load, tasks) = Load::start(&managers);
    for _ in 0..4 {
        let finish = block_in_place(|| cluster.begin_migration("{slot}absent"));
        load.goes_on().await;
        stays_busy(managers[1].lock("{slot}held"), ms(700)).await;
        block_in_place(finish);
        load.goes_on().await;
    }
    let errors = load.finish(tasks).await;
    assert!(errors.is_empty(), "{errors:?}");
    held.release().await.unwrap();
    eventually("no key is left", async || cluster.keys().is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failovers_under_load_lose_no_acknowledged_lock() {
    let mut cluster = Cluster::start(1);
    let first = cluster.owner_of("{slot}");
    let second = first + 3;
    let builder = LockManager::builder(cluster.url()).replica_acks(1);
    let managers = [
        builder.clone().connect().await.unwrap(),
        builder.connect().await.unwrap(),
    ];
    let held = managers[0].lock("{slot}held").lease(ms(120_000));
    let held = held.acquire().await.unwrap();
    let (load, tasks) = Load::start(&managers);
    load.goes_on().await;

    cluster.nodes[second].query::<()>(&["CLUSTER", "FAILOVER"]);
    eventually("the roles are swapped", async || {
        cluster.nodes[first].info("role") == "slave"
    })
    .await;
    block_in_place(|| cluster.nodes[second].await_replicas(1));
    load.goes_on().await;

    cluster.nodes[second].kill();
    eventually("it is promoted", async || {
        cluster.nodes[first].info("role") == "master"
    })
    .await;
    block_in_place(|| cluster.nodes[second].restart());
    block_in_place(|| cluster.nodes[first].await_replicas(1));
    load.goes_on().await;

    let errors = load.finish(tasks).await;
    assert!(!errors.iter().any(LockError::is_busy), "{errors:?}");
    assert_busy(managers[1].lock("{slot}held")).await;
    held.release().await.unwrap();
}

#[tokio::test]
async fn a_silent_primary_delays_only_its_own_keys_and_is_replaced() {
    let cluster = Cluster::start(1);
    let locks = connect(&cluster.url()).await;
    let silent = cluster.owner_of("a");
    assert_ne!(cluster.owner_of("b"), silent);
    locks.lock_all(["a", "b"]).run(async |_| ()).await.unwrap();
    cluster.nodes[silent].await_replicas(1);
    cluster.nodes[silent].pause();
    let waiter = tokio::spawn(locks.lock("a").wait(ms(60_000)).run(async |_| ()));
    locks.lock("b").run(async |_| ()).await.unwrap();
    assert!(!waiter.is_finished());
    waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_plain_url_to_a_node_works_or_says_what_to_write() {
    let cluster = Cluster::start(0);
    let elsewhere = &cluster.nodes[(cluster.owner_of("a}b{") + 1) % 3];
    let locks = connect(&elsewhere.url()).await;
    whole_cycle(&locks, &connect(&cluster.url()).await, "a}b{").await;

    elsewhere.query::<()>(&["ACL", "SETUSER", "default", "-info"]);
    let blind = connect(&elsewhere.url()).await;
    assert_unavailable(blind.lock("a}b{").acquire().await, "write redis+cluster://");
}

#[tokio::test]
async fn the_documented_user_can_lock_any_key() {
    let cluster = Cluster::start(0);
    let mut urls = cluster.nodes.iter().map(|node| {
        let url = documented_user(node, &["allkeys", "+cluster|slots", "+asking"]);
        // Redis 6 has no shard channels.
        let sharded = [
            "ACL",
            "SETUSER",
            "locks",
            "+spublish",
            "+ssubscribe",
            "+sunsubscribe",
        ];
        let _ = node.try_query::<()>(&sharded);
        url
    });
    let url = urls.next_back().unwrap();
    urls.for_each(drop);
    let (locks, rival) = (connect(&url).await, connect(&url).await);
    let _never_finished = cluster.begin_migration("7");
    join_all(["7", "{a}", "{}", "a}b{"].map(|key| whole_cycle(&locks, &rival, key))).await;
    for node in &cluster.nodes {
        assert_eq!(
            node.query::<redis::Value>(&["ACL", "LOG"]),
            redis::Value::Array(vec![])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn holds_that_move_with_their_slot_are_renewed_and_freed_with_no_new_connection() {
    let cluster = Cluster::start(0);
    let set_password = |password| {
        let rules = ["on", "resetpass", password, "~*", "&*", "+@all"];
        for node in &cluster.nodes {
            node.query::<()>(&[&["ACL", "SETUSER", "app"], &rules[..]].concat());
        }
    };
    set_password(">old");
    let locks = connect(&cluster.url().replace("://", "://app:old@")).await;
    let renewed = locks.lock("{k}renewed").lease(ms(3000)).acquire().await;
    let released = hold(&locks, "{k}released").await;
    let target = &cluster.nodes[(cluster.owner_of("k") + 1) % 3];
    eventually("the watchdog has connected to the next node", async || {
        // Its connection, and the subscriber.
        let clients: String = target.query(&["CLIENT", "LIST"]);
        clients.matches(" user=app").count() == 2 && clients.contains(" cmd=ping")
    })
    .await;

    set_password(">new");
    block_in_place(|| cluster.begin_migration("k")());
    stays_busy(connect(&cluster.url()).await.lock("{k}renewed"), ms(3100)).await;
    renewed.unwrap().release().await.unwrap();
    released.release().await.unwrap();
    emptied(target).await;
}

/// Redis 6.2 has only plain channels, and refuses `PUBSUB SHARDNUMSUB`.
#[tokio::test]
async fn a_redisson_waiter_on_a_plain_channel_is_seen_and_given_its_turn() {
    let redis = Redis::start_with(&["--cluster-enabled", "yes"]);
    redis.take_all_slots();
    for rule in ["-pubsub|shardnumsub", "-spublish"] {
        let _unknown_to_redis_6 = redis.try_query::<()>(&["ACL", "SETUSER", "default", rule]);
    }
    let (locks, rival) = (connect(&redis.url()).await, connect(&redis.url()).await);
    let mut connection = redis.connect().unwrap();
    let mut redisson = connection.as_pubsub();
    redisson.subscribe("redisson_lock__channel:{k}").unwrap();
    redisson.set_read_timeout(Some(LONG)).unwrap();

    let guard = hold(&locks, "k").await;
    // Long enough for a pause to be due.
    stays_busy(locks.lock("k"), ms(200)).await;
    let waiter = spawn_waiter(rival.lock("k"));
    in_line(&locks, "k", 1).await;
    guard.release().await.unwrap();
    // Had the lock passed straight to our waiter, nothing would be announced.
    let _guard = waiter.await.unwrap();
    assert_eq!(redisson.get_message().unwrap().get_payload_bytes(), b"0");
}

#[tokio::test]
async fn a_seed_that_now_leads_to_another_cluster_is_not_followed() {
    let (cluster, other) = (Cluster::start(0), Cluster::start(0));
    let seed = Proxy::to(cluster.nodes[0].port());
    let locks = connect(&format!("redis+cluster://127.0.0.1:{}", seed.port())).await;
    let _guard = hold(&connect(&cluster.url()).await, "k").await;
    seed.repoint(other.nodes[0].port());
    // Each move makes the manager refresh its routes.
    for _ in 0..6 {
        cluster.begin_migration("k")();
        stays_busy(locks.lock("k"), ms(200)).await;
    }
}

#[tokio::test]
async fn refreshing_the_routes_opens_no_connections() {
    let cluster = Cluster::start(0);
    let locks = connect(&cluster.url()).await;
    // Three keys on three nodes open all the connections.
    let all = locks.lock_all(["a", "b", "c"]);
    all.run(async |_| ()).await.unwrap();
    let mut stats: Vec<_> = (cluster.nodes.iter().map(|node| node.connect().unwrap())).collect();
    let mut count = |field: &str| -> u64 {
        let read = |node: &mut redis::Connection| {
            let info: redis::InfoDict = redis::cmd("INFO").arg("all").query(node).unwrap();
            let value: String = info.get(field).unwrap_or_else(|| "0".into());
            let number = value.trim_start_matches("calls=").split(',').next();
            number.unwrap().parse::<u64>().unwrap()
        };
        stats.iter_mut().map(read).sum()
    };
    // A slot that no one serves fails each call in a way that makes the manager doubt its routes.
    let owner = &cluster.nodes[cluster.owner_of("a")];
    let slot: u16 = owner.query(&["CLUSTER", "KEYSLOT", "a"]);
    owner.query::<()>(&["CLUSTER", "DELSLOTS", &slot.to_string()]);
    let before = count("total_connections_received");
    let mut refreshes = || count("cmdstat_cluster|slots") + count("cmdstat_cluster");
    let enough = refreshes() + 12;
    eventually("it has refreshed twelve times", async || {
        assert_unavailable(locks.lock("a").acquire().await, "CLUSTERDOWN");
        refreshes() >= enough
    })
    .await;
    // Each node may get its subscriber, and the routine check of its address.
    assert!(count("total_connections_received") - before <= 6);
}

#[tokio::test]
async fn a_database_on_a_cluster_is_left_to_the_server() {
    let cluster = Cluster::start(0);
    let outcome = LockManager::connect(format!("{}/1", cluster.url())).await;
    // Valkey 9 has databases only up to `cluster-databases`, which is 1 by default.
    assert_unavailable(outcome, "answered: ERR");
}

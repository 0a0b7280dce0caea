//! A server, with a manager of ours and a Redisson client on it.

use std::time::Duration;

use lock_runtime::{Lock, LockManager, Mode};
use lock_testkit::{Cluster, Redis, eventually};

use crate::peer::Peer;

pub const RLOCK: &str = "redisson";
pub const RFENCED_LOCK: &str = "redisson-fenced";

pub struct Stage {
    pub java: Peer,
    pub locks: LockManager,
    pub url: String,
    servers: Servers,
}

enum Servers {
    Single(Redis),
    Cluster(Cluster),
}

impl Stage {
    pub async fn single() -> Self {
        let redis = Redis::start();
        Self::on(redis.url(), Servers::Single(redis)).await
    }

    pub async fn cluster() -> Self {
        let cluster = Cluster::start(0);
        Self::on(cluster.url(), Servers::Cluster(cluster)).await
    }

    async fn on(url: String, servers: Servers) -> Self {
        let mut java = Peer::redisson();
        java.open(RLOCK, &url);
        java.open(RFENCED_LOCK, &url);
        let locks = LockManager::connect(&url).await.unwrap();
        Self {
            java,
            locks,
            url,
            servers,
        }
    }

    pub fn nodes(&self) -> &[Redis] {
        match &self.servers {
            Servers::Single(redis) => std::slice::from_ref(redis),
            Servers::Cluster(cluster) => &cluster.nodes,
        }
    }

    /// The node that serves `key`.
    pub fn node_of(&self, key: &str) -> &Redis {
        let serves = |node: &&Redis| node.try_query::<bool>(&["EXISTS", key]).is_ok();
        self.nodes().iter().find(serves).unwrap()
    }

    /// Each way in which we can hold `key`, by name.
    pub fn modes(&self, key: &str) -> [(&'static str, Lock); 5] {
        let lock = self.locks.lock(key);
        [
            ("write", lock.clone()),
            ("read", lock.clone().mode(Mode::Read)),
            ("permits", lock.clone().permits(3)),
            ("several keys", self.locks.lock_all(["a", key, "z"])),
            ("min_hold", lock.min_hold(Duration::from_millis(300))),
        ]
    }

    /// Returns once the only waiter for `key`, of either side, has gone to sleep.
    pub async fn until_waiter_sleeps(&self, key: &str) {
        self.until_listeners(key, true).await;
        // Each side tries once more after subscribing, and that try must not be the one that wins.
        tokio::time::sleep(Duration::from_millis(60)).await;
    }

    pub async fn until_listeners(&self, key: &str, wanted: bool) {
        let channel = match key.contains('{') {
            true => format!("redisson_lock__channel:{key}"),
            false => format!("redisson_lock__channel:{{{key}}}"),
        };
        let has_listener = |node: &Redis| {
            ["NUMSUB", "SHARDNUMSUB"].into_iter().any(|kind| {
                let count = node.try_query::<(String, u32)>(&["PUBSUB", kind, &channel]);
                count.is_ok_and(|(_, count)| count > 0)
            })
        };
        eventually(
            &format!("{channel} having listeners: {wanted}"),
            async || self.nodes().iter().any(has_listener) == wanted,
        )
        .await;
    }
}

//! A Redis Cluster.

use crate::{Redis, until};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;
const OPTIONS: [&str; 4] = ["--cluster-enabled", "yes", "--cluster-node-timeout", "2000"];

/// Three primaries, and then their replicas in the same order.
pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start(replicas_each: usize) -> Self {
        let nodes: Vec<_> = (0..PRIMARIES * (1 + replicas_each))
            .map(|_| Redis::start_with(&OPTIONS))
            .collect();
        for (index, node) in nodes.iter().enumerate() {
            node.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < PRIMARIES {
                let slots = SLOTS * index / PRIMARIES..SLOTS * (index + 1) / PRIMARIES;
                let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
                let slots: Vec<_> = slots.iter().map(String::as_str).collect();
                node.query::<()>(&[&["CLUSTER", "ADDSLOTS"], &slots[..]].concat());
            }
            for other in &nodes[..index] {
                node.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
            }
        }
        for (index, replica) in nodes.iter().enumerate().skip(PRIMARIES) {
            let primary = id(&nodes[index % PRIMARIES]);
            until("the replica knows its primary", || {
                let attached = replica.try_query::<()>(&["CLUSTER", "REPLICATE", &primary]);
                attached.is_ok()
            });
        }
        for node in &nodes {
            until("the cluster has formed", || {
                let peers: String = node.query(&["CLUSTER", "NODES"]);
                let info: String = node.query(&["CLUSTER", "INFO"]);
                info.contains("cluster_state:ok")
                    && peers.matches("slave").count() == PRIMARIES * replicas_each
            });
        }
        for primary in &nodes[..PRIMARIES] {
            primary.await_replicas(replicas_each);
        }
        Self { nodes }
    }

    /// Adds a primary with no slots, and returns its index.
    pub fn add_primary(&mut self) -> usize {
        let new = Redis::start_with(&OPTIONS);
        for node in &self.nodes {
            new.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port().to_string()]);
        }
        let name = id(&new);
        until("the node has joined", || {
            let knows = |node: &Redis| node.query::<String>(&["CLUSTER", "NODES"]).contains(&name);
            let info: String = new.query(&["CLUSTER", "INFO"]);
            info.contains("cluster_state:ok") && self.nodes.iter().all(knows)
        });
        self.nodes.push(new);
        self.nodes.len() - 1
    }

    pub fn url(&self) -> String {
        let seeds: Vec<_> = self.nodes[..PRIMARIES].iter().map(Redis::address).collect();
        format!("redis+cluster://{}", seeds.join(","))
    }

    /// The keys on the primaries.
    pub fn keys(&self) -> Vec<String> {
        self.primaries().flat_map(Redis::keys).collect()
    }

    fn primaries(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| {
            let info = node.try_query::<String>(&["INFO", "replication"]);
            info.is_ok_and(|info| info.contains("role:master"))
        })
    }

    /// The index of the node that serves `key`.
    pub fn owner_of(&self, key: &str) -> usize {
        let serves = |node: &Redis| node.try_query::<()>(&["EXISTS", key]).is_ok();
        self.nodes.iter().position(serves).expect("an owner")
    }

    /// Starts to move the slot of `key` to the next primary. The closure returned finishes it.
    pub fn begin_migration(&self, key: &str) -> impl FnOnce() + use<'_> {
        self.begin_migration_to(key, (self.owner_of(key) + 1) % PRIMARIES)
    }

    pub fn begin_migration_to(&self, key: &str, index: usize) -> impl FnOnce() + use<'_> {
        let (source, target) = (&self.nodes[self.owner_of(key)], &self.nodes[index]);
        let slot = source
            .query::<u16>(&["CLUSTER", "KEYSLOT", key])
            .to_string();
        target.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        source.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target)]);
        move || {
            let port = target.port().to_string();
            for key in source.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "10000"]) {
                source.query::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "5000"]);
            }
            for node in [target, source].into_iter().chain(self.primaries()) {
                node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(target)]);
            }
        }
    }
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

//! A primary and a replica under three sentinels.

use std::collections::HashMap;

use crate::{Redis, until};

pub struct Sentinel {
    /// The first primary, and its replica.
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinel {
    pub const SERVICE: &str = "locks";

    pub fn start() -> Self {
        let primary = Redis::start();
        let replica = primary.start_replica();
        let (service, port) = (Self::SERVICE, primary.port());
        let config = format!(
            "sentinel monitor {service} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {service} 2000\n\
             sentinel failover-timeout {service} 3000\n"
        );
        let start = |_| Redis::start_from(&config, &["--sentinel"]);
        let sentinels: Vec<_> = (0..3).map(start).collect();
        for sentinel in &sentinels {
            until("the sentinels know each other and the replica", || {
                let state: HashMap<String, String> =
                    sentinel.query(&["SENTINEL", "MASTER", service]);
                state["num-other-sentinels"] == "2" && state["num-slaves"] == "1"
            });
        }
        let nodes = vec![primary, replica];
        Self { nodes, sentinels }
    }

    pub fn url(&self) -> String {
        let sentinels: Vec<_> = self.sentinels.iter().map(Redis::address).collect();
        format!("redis+sentinel://{}/{}", sentinels.join(","), Self::SERVICE)
    }

    /// The node that the first sentinel takes for the primary.
    pub fn primary(&self) -> &Redis {
        let (_, port): (String, u16) =
            self.sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE]);
        let node = self.nodes.iter().find(|node| node.port() == port);
        node.expect("it is one of the two")
    }

    /// Starts a manual failover.
    pub fn fail_over(&self) {
        until("a failover starts", || {
            let command = ["SENTINEL", "FAILOVER", Self::SERVICE];
            self.sentinels[0].try_query::<()>(&command).is_ok()
        });
    }
}

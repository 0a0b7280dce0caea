//! What `lockctl doctor` checks on MySQL.

use std::collections::HashMap;

use super::connection::Connection;
use super::script::next;
use crate::store::StoreError;
use crate::store::diagnosis::Findings;
use crate::store::diagnosis::Verdict::{Fine, Warning};

/// Any user may read these.
const FACTS: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('innodb_flush_log_at_trx_commit', \
    'log_bin', 'sync_binlog', 'auto_increment_increment', 'group_replication_group_name'); \
    SHOW GLOBAL STATUS WHERE Variable_name LIKE 'Rpl_semi_sync_%_status' AND Value = 'ON' \
    AND Variable_name NOT REGEXP 'slave|replica'";

pub(super) async fn examine(connection: &Connection) -> Result<Findings, StoreError> {
    let mut results = connection.run(FACTS.into()).await?;
    let facts: HashMap<String, String> = HashMap::from_iter(next(&mut results)?);
    let fact = |name: &str| facts.get(name).map_or("", String::as_str);
    let has_log = fact("log_bin") == "ON";
    let durability = if matches!(fact("innodb_flush_log_at_trx_commit"), "0" | "2") {
        Warning("A crash can forget locks. Set it to 1.")
            .on("innodb_flush_log_at_trx_commit is not 1")
    } else if has_log && fact("sync_binlog") != "1" {
        Warning("A power cut can keep locks from replicas. Set it to 1.").on("sync_binlog is not 1")
    } else {
        Fine.on("every grant is on disk before it is reported")
    };
    let is_semi_synchronous = !next::<(String, String)>(&mut results)?.is_empty();
    let replicas = if is_semi_synchronous || !fact("group_replication_group_name").is_empty() {
        Fine.on("commits wait for a replica")
    } else if fact("auto_increment_increment") != "1" {
        Warning("If there are several primaries, use only one.")
            .on("auto_increment_increment is not 1")
    } else if has_log {
        Warning("A failover can forget recent locks. Use semi-synchronous replicas, or the fence.")
            .on("no commit waits for a replica")
    } else {
        Fine.on("none, as there is no binary log")
    };
    // No connection is made without the grants.
    let grants = ("grants", Fine.on("it may read and write lock_records"));
    Ok(vec![
        ("durability", durability),
        ("replicas", replicas),
        grants,
    ])
}

//! What `lockctl doctor` checks on MySQL.

use std::collections::HashMap;

use super::connection::Connection;
use crate::store::StoreError;
use crate::store::diagnosis::{Findings, Verdict};

/// Any user may read these.
const FACTS: &str = "\
SHOW GLOBAL VARIABLES WHERE Variable_name IN ('innodb_flush_log_at_trx_commit', 'log_bin', \
  'sync_binlog', 'auto_increment_increment', 'group_replication_group_name'); \
SHOW STATUS WHERE Variable_name IN ('Rpl_semi_sync_master_status', 'Rpl_semi_sync_source_status')";

pub(super) async fn examine(connection: &Connection) -> Result<Findings, StoreError> {
    let [mut variables, mut status] = connection.run(FACTS).await?;
    let facts: HashMap<String, String> =
        HashMap::from_iter([variables.parsed()?, status.parsed()?].concat());
    let fact = |name: &str| facts.get(name).map_or("", String::as_str);
    let has_log = fact("log_bin") == "ON";
    let durability = if matches!(fact("innodb_flush_log_at_trx_commit"), "0" | "2") {
        Verdict::Warning("A crash can forget locks. Set innodb_flush_log_at_trx_commit = 1.")
            .on("a commit doesn't wait for the disk")
    } else if has_log && fact("sync_binlog") != "1" {
        Verdict::Warning("A power cut can keep locks from the replicas. Set sync_binlog = 1.")
            .on("the binary log is not synced at each commit")
    } else {
        Verdict::Fine.on("every grant is on disk before it is reported")
    };
    let is_semi_synchronous = [
        fact("Rpl_semi_sync_master_status"),
        fact("Rpl_semi_sync_source_status"),
    ]
    .contains(&"ON");
    let replicas = if !fact("group_replication_group_name").is_empty() {
        Verdict::Fine.on("Group Replication, with one primary")
    } else if fact("auto_increment_increment") != "1" {
        Verdict::Warning(
            "That is a sign of several primaries. Every process must use the same one.",
        )
        .on("auto_increment_increment is not 1")
    } else if is_semi_synchronous {
        Verdict::Fine.on("semi-synchronous")
    } else if has_log {
        Verdict::Warning("If there is one, a failover can forget recent locks. Use semi-synchronous replication, or the fence.")
            .on("no commit waits for a replica")
    } else {
        Verdict::Fine.on("none, as there is no binary log")
    };
    // No connection is made without the grants.
    let (user, table) = (&connection.survey.user, &connection.survey.table);
    let grants = Verdict::Fine.on(format!("{user} may read and write {table}"));
    Ok(vec![
        ("durability", durability),
        ("replicas", replicas),
        ("grants", grants),
    ])
}

//! The kit, on a file of its own: `cargo test -p sqlite-store -- --test-threads 24`

use std::time::UNIX_EPOCH;

use lock_conformance::Store;
use lock_runtime::LockManager;
use rusqlite::Connection;
use sqlite_store::Sqlite;
use tempfile::TempDir;

const FILE: &str = "locks.db";

lock_conformance::suite!(conformance, {
    // All cases queue for SQLite's one writer, so on a busy disk its syncs would time them out.
    let in_memory = TempDir::new_in("/dev/shm");
    let directory = in_memory.or_else(|_| TempDir::new()).unwrap();
    let backend = Sqlite::new(directory.path().join(FILE));
    Store::on(LockManager::builder_for(backend), directory, stored_keys)
});

fn stored_keys(directory: &TempDir) -> Vec<String> {
    let db = Connection::open(directory.path().join(FILE)).unwrap();
    let now = UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
    let mut query = db
        .prepare("SELECT CAST(key AS TEXT) FROM locks WHERE expires > ?")
        .unwrap();
    let keys = query.query_map([now], |row| row.get(0)).unwrap();
    keys.map(Result::unwrap).collect()
}

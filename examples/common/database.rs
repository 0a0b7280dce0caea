//! An SQLite file that async code and several processes can share.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(path: &Path) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        // The data is a demonstration's: it need not survive a power cut.
        connection.pragma_update(None, "synchronous", "off")?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Runs `work` off the async threads. As with a database server, other tasks and processes
    /// get their turn between two calls.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> rusqlite::Result<T> {
        let mut connection = self.0.clone().lock_owned().await;
        let task = tokio::task::spawn_blocking(move || work(&mut connection));
        task.await.expect("database calls don't panic")
    }
}

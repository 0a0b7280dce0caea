//! Direct access to each primary, for `lockctl doctor`.

use redis::{Cmd, Value};

use super::link::Link;
use crate::store::StoreError;

pub(crate) struct Node(pub(super) Link);

impl Node {
    pub fn address(&self) -> String {
        self.0.address.to_string()
    }

    /// An error from the server is an `Err` too.
    pub async fn query(&self, command: Cmd) -> Result<Value, StoreError> {
        self.0.query(&command).await
    }
}

//! Locks in Redis.
#![allow(dead_code)]

mod wire;

use std::sync::Arc;
use std::time::Duration;

use crate::LockError;
use crate::store::{Identity, Store};

#[derive(Default, Clone)]
pub(crate) struct TlsSettings;

pub(crate) struct Settings {
    pub url: String,
    pub request_timeout: Duration,
    pub replica_acks: u32,
    pub tls: TlsSettings,
}

pub(crate) struct RedisStore;

impl RedisStore {
    pub async fn connect(_: Settings, _: Identity) -> Result<Arc<dyn Store>, LockError> {
        Err(LockError::config("the Redis transport is not built yet"))
    }
}

//! Opens a backend's connection for the kit's own use.

use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use lock_runtime::LockManager;
use lock_runtime::backend::{Backend, DialRequest, Opened, Rows, StoreError};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::support::{LONG, within};

pub async fn open(backend: &dyn Backend) -> Arc<dyn Rows> {
    let mut request = within(LONG, "a manager dials", dial_request()).await;
    request.deadline = Instant::now() + LONG;
    let opened = within(LONG, "the dial ends", backend.dial(request)).await;
    let opened = opened.expect("the dial failed");
    if let Some(traffic) = opened.traffic {
        tokio::spawn(traffic);
    }
    opened.rows
}

/// Only a manager can make one.
async fn dial_request() -> DialRequest {
    let (sender, mut requests) = unbounded_channel();
    let builder = LockManager::builder_for(RequestCatcher(sender)).request_timeout(LONG);
    let locks = builder.connect_lazy().unwrap();
    tokio::select! {
        biased;
        Some(request) = requests.recv() => request,
        outcome = locks.inspect("k") => panic!("the manager never dialled: {outcome:?}"),
    }
}

struct RequestCatcher(UnboundedSender<DialRequest>);

#[async_trait]
impl Backend for RequestCatcher {
    fn name(&self) -> &'static str {
        "The kit"
    }

    fn address(&self) -> &str {
        "nowhere"
    }

    async fn dial(&self, request: DialRequest) -> Result<Opened, StoreError> {
        // Only the first is awaited.
        let _ = self.0.send(request);
        pending().await
    }
}

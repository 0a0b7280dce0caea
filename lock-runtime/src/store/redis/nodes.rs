//! The connections that one lane has to the primaries.

use std::sync::Arc;

use parking_lot::Mutex;

use super::config::url::Address;
use super::connection::acks::Pool;
use super::connection::endpoint::Target;
use super::primary::Primary;
use super::state::StoreState;
use crate::store::Lane;
use crate::store::link::{LaneTask, Route};

pub(super) struct Nodes {
    pub store: Arc<StoreState>,
    lane: Lane,
    pub task: Arc<LaneTask>,
    known: Mutex<Vec<Arc<Node>>>,
}

/// One lane's way to one primary.
pub(super) struct Node {
    pub primary: Arc<Primary>,
    pub route: Route<Target>,
    /// For acquires that wait for replicas.
    pub pool: Pool,
}

impl Nodes {
    pub fn new(store: Arc<StoreState>, lane: Lane) -> Self {
        Self {
            store,
            lane,
            task: LaneTask::new(),
            known: Mutex::default(),
        }
    }

    pub fn for_key(&self, key: &str) -> Arc<Node> {
        let address = self.store.routes.borrow().primary_for(key).clone();
        self.at(&address)
    }

    pub fn at(&self, address: &Address) -> Arc<Node> {
        let mut known = self.known.lock();
        known.retain(|node| !node.primary.endpoint.is_abandoned());
        if let Some(node) = known.iter().find(|node| node.address() == address) {
            return node.clone();
        }
        let primary = self.store.primary(address);
        let (endpoint, task) = (&primary.endpoint, &self.task);
        let node = Arc::new(Node {
            route: Route::new(self.lane, primary.links.clone(), task.clone()),
            pool: Pool::new(endpoint.clone(), task.clone()),
            primary,
        });
        known.push(node.clone());
        node
    }
}

impl Node {
    pub fn address(&self) -> &Address {
        self.primary.endpoint.address()
    }
}

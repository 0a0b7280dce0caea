//! The wait before a manager takes locks from a server that may have forgotten some.
//!
//! After a restart or a failover, the holder of a forgotten lock needs time to learn of its loss,
//! and a write that it has sent needs time to land. A rival must not enter before then.

use tokio::time::Instant;

use crate::model::timing::GRACE_PERIOD;
use crate::store::StoreError;

/// One server's grace period. The default is none, as for a manager's first server.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct GracePeriod {
    ends: Option<Instant>,
}

impl GracePeriod {
    pub fn starting_now() -> Self {
        let ends = Some(Instant::now() + GRACE_PERIOD);
        Self { ends }
    }

    pub fn is_running(self) -> bool {
        self.ends.is_some_and(|ends| Instant::now() < ends)
    }

    /// While it runs, gives the fault that acquires must fail with.
    pub fn check(self) -> Result<(), StoreError> {
        if self.is_running() {
            let fault = StoreError::transient(format_args!(
                "the server is new and may have forgotten locks, so it has a grace period of \
                 {GRACE_PERIOD:?} in which their holders can learn of that"
            ));
            return Err(fault.unsent());
        }
        Ok(())
    }
}

//! The table's warnings. docs/observability.md lists them.

use tracing::warn;

use super::table::Trouble;
use crate::model::LOG_TARGET;

pub(super) fn trouble(key: &str, trouble: &Trouble) {
    match trouble {
        Trouble::Lost(reason) => warn!(target: LOG_TARGET, ?key, %reason, "lock lost"),
        Trouble::AcquireFailed(fault) => {
            warn!(target: LOG_TARGET, ?key, error = %fault.in_full(), "lock request failed; retrying while the wait lasts");
        }
        Trouble::RenewalFailed(fault) => {
            warn!(target: LOG_TARGET, ?key, error = %fault.in_full(), "lock renewal failed; retrying while the lease lasts");
        }
        Trouble::ReleaseFailed(fault) => {
            warn!(target: LOG_TARGET, ?key, error = %fault.in_full(), "lock release failed; retrying in the background");
        }
        Trouble::ResultDelayed(fault) => {
            warn!(target: LOG_TARGET, ?key, error = %fault.in_full(), "storing a result failed; retrying while the lease lasts");
        }
        Trouble::ResultNotStored(fault) => {
            warn!(target: LOG_TARGET, ?key, error = %fault.in_full(), "a result may not be stored; its work may be done again");
        }
        Trouble::MayDeadlock { site, held, holder } => {
            warn!(target: LOG_TARGET, ?key, ?held, function = %site, %holder, "possible deadlock: a call has waited 10 s for a lock while it holds others");
        }
    }
}

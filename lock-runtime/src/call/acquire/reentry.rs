//! Entering a hold of the call chain, in place of asking for its key.

use std::sync::Arc;
use std::time::Duration;

use super::{Acquisition, Caller, Reentry};
use crate::call::blocking::block_until;
use crate::call::key_use::KeyUse;
use crate::call::{chain, sleep};
use crate::engine::Failure;
use crate::error::LockError;
use crate::model::{Moment, Standing};
use crate::store::Key;

impl Acquisition<'_> {
    /// Looks at all the keys still to take, so that the call waits for none of them in vain.
    pub(super) fn check_reentry_is_not_barred(&self) -> Result<(), LockError> {
        // A voucher waits for no one, and only the store can tell whether it is good.
        if self.terms.resume.is_some() {
            return Ok(());
        }
        let to_take = &self.spec.keys[self.uses.len()..];
        let prefix_len = self.manager.prefix().len();
        let is_barred = |outer: &KeyUse| {
            let name = &outer.ticket.key[prefix_len..];
            (self.reentry == Reentry::Barred
                || self.terms.remembers
                || !self.is_reentrant
                || !outer.admits_nested)
                && to_take
                    .binary_search_by(|key| key.as_str().cmp(name))
                    .is_ok()
                && outer.ticket.is_held(self.now())
        };
        let standing = match self.reentry {
            Reentry::Allowed => Standing::Enclosing,
            Reentry::Never | Reentry::Barred => Standing::Barring,
        };
        chain::find(self.manager, is_barred).map_or(Ok(()), |outer| {
            let key = &outer.ticket.key[prefix_len..];
            if self.terms.remembers {
                let reason = "this call would store its result on a key that its call chain holds; \
                              give it a key of its own";
                return Err(LockError::refused(Some(key), reason));
            }
            Err(LockError::Busy {
                key: key.to_owned(),
                holder: self.manager.engine().holder_of(&outer.ticket, standing),
                retry_after: None,
            })
        })
    }

    pub(super) fn outer_use(&self, key: &Key) -> Option<Arc<KeyUse>> {
        if self.reentry != Reentry::Allowed || !self.is_reentrant || self.terms.resume.is_some() {
            return None;
        }
        let outer = chain::find(self.manager, |outer| outer.ticket.key == *key);
        outer.filter(|outer| outer.ticket.is_held(self.now()))
    }

    /// Adds no use if the outer hold ends first: the key is then taken like any other.
    pub(super) async fn re_enter(&mut self, outer: Arc<KeyUse>) -> Result<(), Failure> {
        let ticket = outer.ticket.clone();
        let gives_up = match self.caller {
            Caller::Async => self.wait_until.max(self.now() + ticket.terms.lease),
            // No longer than `wait`: the call ahead may be one that this very thread has to poll.
            Caller::Blocking => self.wait_until,
        };
        let busy = || {
            Failure::Busy(
                self.manager.engine().holder_of(&ticket, Standing::Active),
                None,
            )
        };
        let entry = async {
            tokio::select! {
                biased;
                () = ticket.ended() => None,
                nested = outer.nest() => Some(nested),
            }
        };
        let entry = self.within(gives_up - self.now(), entry).await?;
        let Some(nested) = entry.ok_or_else(busy)? else {
            return Ok(());
        };

        // An earlier nested call that was cut short keeps its turn while it lingers.
        // Both spans count from one reading of the clock, as they may end only microseconds apart.
        let now = self.now();
        let (linger, patience) = (ticket.aftermath().linger_left(now), gives_up - now);
        if !linger.is_zero() && nested.nested_calls_exclude_each_other() {
            let ended = self.within(linger.min(patience), ticket.ended()).await?;
            match ended {
                Some(()) => return Ok(()),
                None if patience < linger => return Err(busy()),
                None => {}
            }
        }
        self.uses.push(nested);
        Ok(())
    }

    /// Gives `None` if `work` takes longer than `limit`.
    async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Failure> {
        match self.caller {
            Caller::Async => tokio::select! {
                biased;
                output = work => Ok(Some(output)),
                slept = sleep(limit) => slept.map(|()| None).map_err(Failure::Unavailable),
            },
            Caller::Blocking => Ok(block_until(Some(Moment::now() + limit), work)),
        }
    }
}

//! Ending a hold with a voucher for its key.

use std::time::Duration;

use scopeguard::ScopeGuard;

use super::Hold;
use crate::error::LockError;
use crate::model::{Bequest, Legacy, Voucher, check_detachment};
use crate::store::Lane;

impl Hold {
    /// The key is freed unless this returns the voucher.
    pub async fn detach(&mut self, time: Duration) -> Result<Voucher, LockError> {
        self.awaits_release = true;
        let voucher = match self.draw_voucher(time) {
            Ok(voucher) => voucher,
            Err(refusal) => return self.release(Lane::Caller).await.and(Err(refusal)),
        };
        let (manager, ticket) = (self.uses[0].manager.clone(), self.uses[0].ticket.clone());
        let id = voucher.id();
        let content = Bequest::Voucher(id);
        ticket.bequeath(Legacy { content, time });

        let revoke = scopeguard::guard((), |()| manager.engine().revoke(&ticket.key, id, time));
        let release = self.release(Lane::Caller).await;
        ScopeGuard::into_inner(revoke);
        release?;
        match ticket.detach_fault() {
            Some(fault) => Err(manager.unavailable(Some(self.view.name(&ticket)), fault)),
            None => Ok(voucher),
        }
    }

    fn draw_voucher(&self, time: Duration) -> Result<Voucher, LockError> {
        let key = self.view.tickets.first().map(|it| self.view.name(it));
        let [only] = &self.uses[..] else {
            let reason = "a voucher is for one key, and this guard has several";
            return Err(LockError::refused(key, reason));
        };
        let max_lease = only.manager.config().max_lease;
        (only.manager.check_process())
            .and_then(|()| check_detachment(&only.ticket.terms, time, max_lease))
            .map_err(|reason| LockError::refused(key, reason))?;
        Voucher::draw().map_err(|error| LockError::unavailable(key, error))
    }
}

//! Who is asking.

use super::{Claim, Owner};
use crate::model::{Holder, Process, Standing, VoucherId, Who};

/// The random number that tells a manager from all others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClientId(pub u128);

impl VoucherId {
    /// The ids of the entry that keeps a detached key.
    pub(super) fn keeper(self) -> (ClientId, Owner) {
        let client = u128::from_be_bytes(std::array::from_fn(|index| self.0[index]));
        let owner = u64::from_be_bytes(std::array::from_fn(|index| self.0[16 + index]));
        (ClientId(client), Owner(owner))
    }
}

/// One manager, as other processes see it.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub client: ClientId,
    /// `client` as 32 hex digits: the first half of every owner id, and the notice channel's name.
    pub id: String,
    /// Free of white space, which separates the stored fields.
    pub host: String,
    pub pid: u32,
}

impl Identity {
    pub fn new(id: u128) -> Self {
        let host = gethostname::gethostname();
        Self {
            client: ClientId(id),
            id: format!("{id:032x}"),
            host: host.to_string_lossy().replace(char::is_whitespace, "_"),
            pid: std::process::id(),
        }
    }

    pub fn who(&self, claim: &Claim) -> Who {
        Who {
            host: self.host.clone(),
            pid: self.pid,
            function: claim.site.to_string(),
            note: claim.note.clone(),
        }
    }

    pub fn holder(&self, claim: &Claim, since: u64, standing: Standing) -> Holder {
        let (who, access) = (self.who(claim), claim.access);
        Holder::ours(Process {
            who,
            access,
            since,
            standing,
        })
    }
}

//! How the databases index a key. It is part of their stored formats.

use sha2::{Digest, Sha256};

use crate::store::Key;

/// The SHA-256 of a key, which fits an index as a long key would not.
pub(crate) type KeyHash = [u8; 32];

pub(crate) fn hash(key: &Key) -> KeyHash {
    Sha256::digest(&**key).into()
}

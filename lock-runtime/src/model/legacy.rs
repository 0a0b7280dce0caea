//! What a hold leaves on its key in place of a release.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::VoucherId;

const MAX_RESULT_BYTES: usize = 64 * 1024;

/// It keeps the key taken for `time`, with no process behind it.
#[derive(Debug, Clone)]
pub(crate) struct Legacy {
    pub content: Bequest,
    pub time: Duration,
}

#[derive(Debug, Clone)]
pub(crate) enum Bequest {
    /// The key is finished.
    Result(ResultText),
    /// The key is detached.
    Voucher(VoucherId),
}

/// The value of a body that succeeded, as JSON. It is empty if only the success was recorded.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct ResultText(Arc<str>);

impl ResultText {
    /// Records only success if the value is too large.
    pub fn new(json: &str) -> Self {
        match json.len() <= MAX_RESULT_BYTES {
            true => Self(json.into()),
            false => Self::default(),
        }
    }

    #[cfg_attr(not(any(feature = "redis", feature = "backend")), allow(dead_code))]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A result may be private, so no log or error shows it.
impl fmt::Debug for ResultText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ResultText({} bytes)", self.0.len())
    }
}

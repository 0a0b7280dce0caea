//! What customers, cashiers and the bank say to each other.

use serde::{Deserialize, Serialize};

/// One try of a customer. The cashier passes it on to the bank if its body runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    /// The idempotency key.
    pub charge: usize,
    pub cashier: usize,
    pub id: u64,
}

/// The bank gives a new one each time that it takes money, and `None` when it declines.
pub type Receipt = String;

/// A cashier's answer.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Paid(Receipt),
    Refused(Refusal),
    /// An error that no fault explains.
    Failed(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Refusal {
    Declined,
    Busy,
    Unavailable,
    ShutDown,
    Lost,
}

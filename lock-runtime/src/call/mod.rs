//! One locked call: taking its keys, running its body, and giving the keys up.

mod acquire;
pub(crate) mod ambient;
mod blocking;
mod body;
mod chain;
mod detach;
mod hold;
mod key_use;
mod observe;
mod timer;
mod to_end;

pub(crate) use self::acquire::{Reentry, Refusal, acquire, acquire_blocking};
pub use self::body::Call;
pub(crate) use self::hold::{Hold, HoldView};
pub(crate) use self::observe::Label;
pub(crate) use self::timer::sleep;
pub use self::to_end::Surroundings;
use crate::engine::Handle;
use crate::model::Options;

/// What a call asks for, not yet checked.
#[derive(Clone)]
pub(crate) struct Spec {
    /// `None` if an attribute found no manager.
    pub manager: Option<Handle>,
    pub label: Label,
    pub keys: Vec<String>,
    pub options: Options,
}

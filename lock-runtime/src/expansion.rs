//! What the attribute's expansion calls. Not part of the public interface.

pub use crate::call::{Entered, enter, site_lock};

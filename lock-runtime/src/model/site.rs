//! The place in a program that asks for a lock.

use std::fmt;
use std::panic::Location;

/// The code that asked for a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Site {
    /// The path of a function that carries the attribute, or the builder's `name`.
    Named(&'static str),
    /// A call of the builder.
    Call(&'static Location<'static>),
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Call(at) => write!(f, "{}:{}", at.file(), at.line()),
        }
    }
}

//! The fence: its statement, and its promise on real databases.

mod databases;
mod promise;
mod setup;
mod statement;

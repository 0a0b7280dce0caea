//! The fence: its statement, and its promise on real databases.

mod databases;
mod drivers;
mod holders;
mod mysql;
mod promise;
mod setup;
mod statement;

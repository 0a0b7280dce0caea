//! The promises when the network, the server, the process or the caller misbehaves.
//!
//! A case that is generic over [`Server`] runs on every store, as `faults::TOPIC::STORE::CASE`. A
//! test with no store in its name is about Redis alone, or needs no server.

mod cancellation;
mod clock;
mod crowds;
mod fork;
mod grace;
mod hand_over;
mod late_answers;
mod network;
mod processes;
mod runtimes;
mod server;
mod waiting;

use crate::servers::Server;

/// For a test that looks for its key in a request, where "k" would match by chance.
const KEY: &str = "the-key";

/// A server that managers can tell from one that [`Server::start`] gives.
fn another_server<S: Server>() -> S {
    let mut server = S::start();
    server.restart_empty();
    server
}

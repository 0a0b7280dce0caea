//! The promises when the network, the server, the process or the caller misbehaves.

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

//! The promises when the network, the server, the process or the caller misbehaves.
//!
//! A case that is generic over [`Server`] runs on every store, as `faults::TOPIC::STORE::CASE`. A
//! test with no store in its name is about Redis alone, or needs no server.

mod cancellation;
mod clock;
mod crowds;
#[cfg(feature = "metrics")]
mod deadlock;
mod fork;
mod grace;
mod hand_over;
mod late_answers;
mod network;
mod once;
mod overload;
mod processes;
mod runtimes;
mod server;
mod vouchers;
mod waiting;

use std::pin::pin;
use std::task::Poll;

use crate::servers::Server;

/// For a test that looks for its key in a request, where "k" would match by chance.
const KEY: &str = "the-key";

/// MySQL begins its answer before it commits, so the key may show only after that.
async fn has_won(server: &impl Server) {
    lock_testkit::eventually("it has won", async || server.keys() == [KEY]).await;
}

/// A server that managers can tell from one that [`Server::start`] gives.
fn another_server<S: Server>() -> S {
    let mut server = S::start();
    server.restart_empty();
    server
}

/// Polls `call` until it has waited `awaits` times, then drops it, either at once or when it is next
/// woken. Gives its output if it ended before that.
async fn drop_at<F: Future>(call: F, awaits: usize, once_woken: bool) -> Option<F::Output> {
    let (mut call, mut waited) = (pin!(call), 0);
    std::future::poll_fn(|cx| {
        if waited < awaits
            && let Poll::Ready(output) = call.as_mut().poll(cx)
        {
            return Poll::Ready(Some(output));
        }
        waited += 1;
        match waited >= awaits + usize::from(once_woken) {
            true => Poll::Ready(None),
            false => Poll::Pending,
        }
    })
    .await
}

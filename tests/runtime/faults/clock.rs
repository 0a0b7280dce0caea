//! The server's time steps back, so that every stored time lies in the future.
//!
//! Each case runs twice: with a clock that steps back an hour, and with a failover to a replica
//! whose clock is a minute behind.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use lock_runtime::{LockManager, Mode};
use lock_testkit::{Clock, Proxy, until};

use crate::servers::{Server, on_every_store};
use crate::support::*;

/// Far less than either step, and ample for the short leases here.
const SOON: Duration = ms(15_000);

struct Stage<S> {
    /// The managers' one address for whichever server is the primary.
    endpoint: Proxy,
    primary: S,
    replica: Option<S>,
    clock: Clock,
}

impl<S: Server> Stage<S> {
    fn with_a_stepping_clock() -> Self {
        let clock = Clock::new();
        Self::new(S::start_on(&clock), None, clock)
    }

    fn with_a_late_replica() -> Self {
        let (clock, primary) = (Clock::new(), S::start());
        clock.step_back(ms(60_000));
        let replica = primary.start_replica_on(&clock);
        Self::new(primary, Some(replica), clock)
    }

    fn new(primary: S, replica: Option<S>, clock: Clock) -> Self {
        Self {
            endpoint: Proxy::to(primary.port()),
            primary,
            replica,
            clock,
        }
    }

    fn url(&self) -> String {
        S::url_through(&self.endpoint)
    }

    async fn managers<const N: usize>(&self) -> [LockManager; N] {
        let url = self.url();
        let managers = futures_util::future::join_all([&*url; N].map(connect)).await;
        managers.try_into().unwrap()
    }

    fn step_back(&mut self) {
        let before = self.primary.seconds();
        match self.replica.take() {
            None => self.clock.step_back(ms(3_600_000)),
            Some(replica) => {
                replica.take_over_from(&self.primary);
                self.endpoint.repoint(replica.port());
                self.primary = replica;
            }
        }
        // Valkey reads the wall clock only now and then.
        until("the step shows", || self.primary.seconds() + 30 < before);
    }
}

macro_rules! after_each_step {
    ($($case:ident),* $(,)?) => {
        after_each_step!(stepped_back_an_hour, with_a_stepping_clock: $($case),*);
        after_each_step!(replica_a_minute_behind, with_a_late_replica: $($case),*);
    };
    ($step:ident, $stage:ident: $($case:ident),*) => {
        mod $step {
            use super::{Server, Stage, on_every_store};

            on_every_store![#[tokio::test]: $($case),*];

            $(async fn $case<S: Server>() {
                super::$case(Stage::<S>::$stage()).await;
            })*
        }
    };
}

after_each_step![
    a_release_lets_the_waiter_in,
    a_release_of_shared_holds_lets_the_waiter_in,
    a_live_holder_keeps_its_lock,
    a_dead_holder_costs_about_its_lease,
    a_dead_waiter_does_not_block_the_line,
    a_min_hold_is_neither_cut_short_nor_stretched_by_the_step,
    a_min_hold_that_was_running_ends,
    the_line_keeps_its_order,
];

async fn a_release_lets_the_waiter_in(mut stage: Stage<impl Server>) {
    let [a, b] = stage.managers().await;
    let (guard, lone) = (hold(&a, "k").await, hold(&a, "lone").await);
    let waiter = spawn_waiter(b.lock("k"));
    in_line(&a, "k", 1).await;
    stage.step_back();
    guard.release().await.unwrap();
    lone.release().await.unwrap();
    let next = within(SOON, "the waiter enters", waiter).await.unwrap();
    next.release().await.unwrap();
    emptied(&stage.primary).await;
}

async fn a_release_of_shared_holds_lets_the_waiter_in(mut stage: Stage<impl Server>) {
    let [a, b, c] = stage.managers().await;
    let read = |locks: &LockManager| locks.lock("read").mode(Mode::Read).acquire();
    let permit = |locks: &LockManager| locks.lock("pool").permits(2).acquire();
    let guards = tokio::try_join!(read(&a), read(&b), permit(&a), permit(&b)).unwrap();
    let writer = spawn_waiter(c.lock_all(["pool", "read"]));
    in_line(&a, "pool", 1).await;
    stage.step_back();
    drop(guards);
    drop(within(SOON, "the writer enters", writer).await.unwrap());
    emptied(&stage.primary).await;
}

async fn a_live_holder_keeps_its_lock(mut stage: Stage<impl Server>) {
    let [a, b] = stage.managers().await;
    let guard = a.lock("k").lease(ms(3000)).acquire().await.unwrap();
    stage.step_back();
    stays_busy(b.lock("k"), ms(4500)).await;
    guard.release().await.unwrap();
    emptied(&stage.primary).await;
}

async fn a_dead_holder_costs_about_its_lease(mut stage: Stage<impl Server>) {
    let [a] = stage.managers().await;
    let mut holder = holder_process(&stage.url(), &["k", "--lease", "3s"]);
    holder.expect_line("held");
    holder.kill();
    stage.step_back();
    let next = within(SOON, "the next enters", spawn_waiter(a.lock("k")));
    drop(next.await.unwrap());
    emptied(&stage.primary).await;
}

async fn a_dead_waiter_does_not_block_the_line(mut stage: Stage<impl Server>) {
    let [a, b] = stage.managers().await;
    let guard = hold(&a, "k").await;
    let mut doomed = holder_process(&stage.url(), &["k"]);
    in_line(&a, "k", 1).await;
    let waiter = spawn_waiter(b.lock("k"));
    in_line(&a, "k", 2).await;
    doomed.kill();
    deaths_noticed(&stage.primary, 2).await;
    stage.step_back();
    guard.release().await.unwrap();
    drop(
        within(SOON, "the live waiter enters", waiter)
            .await
            .unwrap(),
    );
    emptied(&stage.primary).await;
}

async fn a_min_hold_is_neither_cut_short_nor_stretched_by_the_step(mut stage: Stage<impl Server>) {
    let [a, b] = stage.managers().await;
    let start = Instant::now();
    let guard = a.lock("k").min_hold(ms(3000)).acquire().await.unwrap();
    stage.step_back();
    guard.release().await.unwrap();
    let next = within(SOON, "the min_hold ends", spawn_waiter(b.lock("k")));
    drop(next.await.unwrap());
    assert!(start.elapsed() >= ms(2990), "{:?}", start.elapsed());
}

/// A job that fires with no `wait` never stands in line, and must still run again.
async fn a_min_hold_that_was_running_ends(mut stage: Stage<impl Server>) {
    let [a, b] = stage.managers().await;
    let start = Instant::now();
    let job = a.lock("k").min_hold(ms(3000)).run(async |_| ());
    job.await.unwrap();
    stage.step_back();
    within(SOON, "the job runs again", async {
        while b.lock("k").run(async |_| ()).await.is_err() {
            tokio::time::sleep(ms(100)).await;
        }
    })
    .await;
    assert!(start.elapsed() >= ms(2990), "{:?}", start.elapsed());
}

async fn the_line_keeps_its_order(mut stage: Stage<impl Server>) {
    let [holder, early, later, late] = stage.managers().await;
    let guard = hold(&holder, "k").await;
    let mut waiters = Vec::new();
    for locks in [&early, &later, &late] {
        if waiters.len() == 2 {
            stage.step_back();
            // Its connection to the old primary has just been cut.
            while holder.inspect("k").await.is_err() {}
        }
        waiters.push(spawn_waiter(locks.lock("k")));
        in_line(&holder, "k", waiters.len()).await;
    }
    guard.release().await.unwrap();
    for waiter in waiters {
        let next = within(SOON, "the first in line enters", waiter)
            .await
            .unwrap();
        next.release().await.unwrap();
    }
}

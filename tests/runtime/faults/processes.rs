//! Another process is killed or paused.

use lock_runtime::Mode;
use lock_testkit::{Proxy, eventually};

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_killed_holders_waiter_enters_within_the_lease_and_a_second,
    a_holder_paused_past_its_lease_learns_of_it_and_harms_no_one,
    dead_waiters_at_the_head_of_the_line_cost_two_seconds_at_most,
    a_process_that_was_frozen_while_a_nat_forgot_it_locks_with_no_wait,
    a_killed_reader_frees_only_its_own_share,
    a_killed_holders_permit_comes_back_after_its_own_lease,
    min_hold_outlasts_a_killed_holders_lease,
    #[cfg(target_os = "linux")]
    a_clients_wall_clock_plays_no_part,
];

async fn a_killed_holders_waiter_enters_within_the_lease_and_a_second<S: Server>() {
    let server = S::start();
    let locks = connect(&server.url()).await;
    let mut holder = holder_process(&server.url(), &["k", "--lease", "2s"]);
    let token: u64 = holder.expect_line("held").parse().unwrap();
    let error = locks.lock("k").acquire().await.unwrap_err();
    assert!(
        error.to_string().contains(&format!("pid {}", holder.pid())),
        "{error}"
    );

    let waiter = spawn_waiter(locks.lock("k"));
    in_line(&locks, "k", 1).await;
    holder.kill();
    let guard = within(ms(3000), "the waiter enters", waiter).await.unwrap();
    assert!(guard.fencing_token() > token);
}

async fn a_holder_paused_past_its_lease_learns_of_it_and_harms_no_one<S: Server>() {
    let server = S::start();
    let locks = connect(&server.url()).await;
    let mut holder = holder_process(&server.url(), &["k", "--lease", "1s"]);
    holder.expect_line("held");
    holder.pause();
    let guard = spawn_waiter(locks.lock("k")).await.unwrap();
    let entry = || server.entries("k");
    let before = entry();

    // Its body is ready to end well as soon as it wakes.
    holder.send_line("finish");
    holder.resume();
    assert!(holder.expect_line("ended").contains("lost while in use"));
    holder.wait();
    assert_eq!(entry(), before);
    assert!(server.time_left("k") > ms(15_000));
    guard.release().await.unwrap();
}

async fn dead_waiters_at_the_head_of_the_line_cost_two_seconds_at_most<S: Server>() {
    let server = S::start();
    let (locks, other) = (connect(&server.url()).await, connect(&server.url()).await);
    let guard = hold(&locks, "k").await;
    let doomed = [(); 3].map(|()| holder_process(&server.url(), &["k"]));
    in_line(&locks, "k", 3).await;
    let waiter = spawn_waiter(other.lock("k"));
    in_line(&locks, "k", 4).await;
    drop(doomed);
    deaths_noticed(&server, 2).await;
    guard.release().await.unwrap();
    let time_left = server.time_left("k");
    // On a slow machine the live waiter may be in already.
    let holders = locks.inspect("k").await.unwrap().unwrap().holders;
    let is_in = (holders.iter()).any(|it| it.pid() == Some(std::process::id()));
    assert!(time_left <= ms(2000) || is_in, "{time_left:?} {holders:?}");
    let entered = within(ms(2000), "the live waiter enters", waiter);
    drop(entered.await.unwrap());
    emptied(&server).await;
}

async fn a_process_that_was_frozen_while_a_nat_forgot_it_locks_with_no_wait<S: Server>() {
    let server = S::start();
    let nat = Proxy::to(server.port());
    // That is too short for a request to time out on the old connections and find a new one.
    let options = ["k", "--on-cue", "--request-timeout", "1400ms"];
    let frozen = holder_process(&S::url_through(&nat), &options);
    frozen.expect_line("ready");
    subscribed(&server, 1).await;
    frozen.pause();
    nat.silence();
    nat.heal();
    frozen.send_line("go\nfinish");
    tokio::time::sleep(ms(3200)).await;
    frozen.resume();
    assert_eq!(frozen.expect_line("ended"), "well");
}

async fn a_killed_reader_frees_only_its_own_share<S: Server>() {
    let server = S::start();
    let (locks, other) = (connect(&server.url()).await, connect(&server.url()).await);
    let reader = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let mut doomed = holder_process(&server.url(), &["k", "--read", "--lease", "1s"]);
    doomed.expect_line("held");
    doomed.kill();
    stays_busy(other.lock("k"), ms(1500)).await;
    assert_eq!(other.inspect("k").await.unwrap().unwrap().holders.len(), 1);
    reader.release().await.unwrap();
    drop(hold(&other, "k").await);
}

async fn a_killed_holders_permit_comes_back_after_its_own_lease<S: Server>() {
    let server = S::start();
    let locks = connect(&server.url()).await;
    let permit = || locks.lock("k").permits(2);
    let first = permit().acquire().await.unwrap();
    let mut doomed = holder_process(&server.url(), &["k", "--permits", "2", "--lease", "2s"]);
    doomed.expect_line("held");
    doomed.kill();
    assert_busy(permit()).await;
    let second = within(ms(3000), "the permit is back", spawn_waiter(permit()));
    let _second = second.await.unwrap();
    assert_busy(permit()).await;
    first.release().await.unwrap();
}

async fn min_hold_outlasts_a_killed_holders_lease<S: Server>() {
    let server = S::start();
    let locks = connect(&server.url()).await;
    let mut job = holder_process(
        &server.url(),
        &["k", "--lease", "600ms", "--min-hold", "1m"],
    );
    job.expect_line("held");
    let renewals = server.renewals();
    eventually("it has renewed", async || server.renewals() > renewals).await;
    job.kill();
    stays_busy(locks.lock("k"), ms(1200)).await;
    assert!(server.time_left("k") > ms(40_000));
}

#[cfg(target_os = "linux")]
async fn a_clients_wall_clock_plays_no_part<S: Server>() {
    use std::process::Command;

    let directory = tempfile::tempdir().unwrap();
    let library = directory.path().join("clock.so");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/runtime/faults/jumping_clock.c"
    );
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", source, "-o"])
        .arg(&library)
        .status();
    assert!(built.expect("a C compiler").success());

    let (server, locks, _) = server_and_managers::<S>().await;
    let guard = hold(&locks, "k").await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_holder"));
    command
        .env("LD_PRELOAD", library)
        .args([&server.url(), "k", "--lease", "1s"]);
    let skewed = lock_testkit::Process::spawn(&mut command);
    let clock: u64 = skewed.expect_line("clock").parse().unwrap();
    assert!(clock.abs_diff(guard.fencing_token() / 1_000_000) > 3000);

    in_line(&locks, "k", 1).await;
    tokio::time::sleep(ms(1500)).await;
    let first = guard.fencing_token();
    guard.release().await.unwrap();
    let token: u64 = skewed.expect_line("held").parse().unwrap();
    assert!((first + 1_500_000..first + 60_000_000).contains(&token));
    stays_busy(locks.lock("k"), ms(2000)).await;
    skewed.send_line("finish");
    assert_eq!(skewed.expect_line("ended"), "well");
}

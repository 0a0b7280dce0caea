//! A process connects, and then forks.

use std::process::Command;

use lock_testkit::Process;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_manager_refuses_in_a_forked_child_and_says_why,
    a_child_can_neither_free_nor_enter_its_parents_hold,
];

/// Starts tests/programs/forker.rs, which says what it prints.
fn forker(server: &impl Server, scene: &str) -> Process {
    Process::spawn(Command::new(env!("CARGO_BIN_EXE_forker")).args([&server.url(), scene]))
}

async fn a_manager_refuses_in_a_forked_child_and_says_why<S: Server>() {
    let server = S::start();
    let mut parent = forker(&server, "use-the-manager");
    for call in ["lock", "inspect", "lock", "inspect"] {
        let outcome = parent.expect_line("child");
        assert!(
            outcome.starts_with(call) && outcome.contains("fork"),
            "{outcome}"
        );
    }
    assert_eq!(parent.expect_line("parent"), "locked");
    assert!(parent.wait().success());
    assert_eq!(server.keys(), [""; 0]);
}

async fn a_child_can_neither_free_nor_enter_its_parents_hold<S: Server>() {
    let server = S::start();
    let mut parent = forker(&server, "inherit-a-guard");
    assert_eq!(parent.expect_line("child"), "own manager: busy");
    assert_eq!(parent.expect_line("child"), "own manager: locked");
    parent.expect_line("parent holds");
    assert_busy(connect(&server.url()).await.lock("k")).await;
    parent.send_line("release");
    assert_eq!(parent.expect_line("parent"), "released");
    assert!(parent.wait().success());
}

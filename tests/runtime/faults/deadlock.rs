//! Two processes take two keys in opposite orders, by nested calls.

use std::process::Command;
use std::time::Instant;

use lock_testkit::Process;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    the_log_names_both_keys_and_the_holder_and_a_gauge_counts_the_queue,
];

async fn the_log_names_both_keys_and_the_holder_and_a_gauge_counts_the_queue<S: Server>() {
    let server = S::start();
    let start = |arguments| {
        let mut nester = Command::new(env!("CARGO_BIN_EXE_nester"));
        let process = Process::spawn(nester.arg(server.url()).args(arguments));
        process.expect_line("held");
        process
    };
    let (a, b) = (start(["1", "2", "50"]), start(["2", "1", "0"]));
    let began = Instant::now();
    a.send_line("ask");
    b.send_line("ask");

    for (process, holder, held, wanted) in [(&a, &b, 1, 2), (&b, &a, 2, 1)] {
        let warning = process.expect_line(" WARN lock_runtime: possible deadlock");
        let facts = [
            format!(r#"key="account:{wanted}" held=["account:{held}"] function=nester::credit"#),
            "holder=nester::with_account".into(),
            format!("pid {})", holder.pid()),
        ];
        assert!(facts.iter().all(|it| warning.contains(it)), "{warning}");
    }
    let waited = began.elapsed();
    assert!((ms(10_000)..ms(15_000)).contains(&waited), "{waited:?}");

    a.send_line("gauges");
    let lines = std::iter::repeat_with(|| a.expect_line("gauge"));
    let mut gauges = Vec::from_iter(lines.take_while(|line| line != "end"));
    gauges.sort();
    assert_eq!(
        gauges,
        [
            "distributed_lock_held account:<id> 1",
            "distributed_lock_waiting account:<id> 50",
            "distributed_lock_waiting account:<other> 1",
        ]
    );
}

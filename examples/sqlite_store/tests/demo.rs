//! The demo, as several processes on a file that none has made yet.

use std::fs::{self, File};
use std::process::Command;

#[test]
fn processes_take_turns() {
    let directory = tempfile::tempdir().unwrap();
    let (database, log) = (
        directory.path().join("locks.db"),
        directory.path().join("log"),
    );
    let start = || {
        let output = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        let mut demo = Command::new(env!("CARGO_BIN_EXE_sqlite-store"));
        demo.arg(&database).stdout(output).spawn().unwrap()
    };
    let statuses = [start(), start(), start()].map(|mut demo| demo.wait().unwrap());
    assert!(statuses.iter().all(|it| it.success()), "{statuses:?}");

    let log = fs::read_to_string(&log).unwrap();
    let steps = Vec::from_iter(log.lines().filter_map(|line| line.split(' ').next_back()));
    assert_eq!(steps, ["enters", "leaves"].repeat(3));
}

//! Replicas of `scheduled_job`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use lock_runtime::{LockError, LockManager};
use lock_testkit::{Process, Redis, until};

use crate::{example, succeeds};

fn job(redis: &Redis, flags: &[&str]) -> Command {
    let mut command = example("scheduled_job", Some(&redis.url()));
    command.args(flags);
    command
}

/// The next period that it reports as done, and the pid of the sender.
fn next_report(replica: &Process) -> (u64, u32) {
    let line = replica.expect_line("report");
    let (period, pid) = line.split_once(" was sent by pid ").unwrap();
    (period.parse().unwrap(), pid.parse().unwrap())
}

#[test]
fn three_replicas_run_the_job_once_for_each_period() {
    let redis = Redis::start();
    let replicas = [(); 3].map(|()| Process::spawn(&mut job(&redis, &["--every=1", "--work=0"])));
    // A replica that ran the job names itself, so a second run would show as a second sender.
    let mut senders = BTreeMap::<u64, Vec<u32>>::new();
    until("all three have reported two periods", || {
        for (period, pid) in replicas.iter().map(next_report) {
            senders.entry(period).or_default().push(pid);
        }
        senders.values().filter(|pids| pids.len() == 3).count() >= 2
    });
    for pids in senders.values() {
        assert!(pids.iter().all(|pid| *pid == pids[0]), "{senders:?}");
    }
}

#[tokio::test]
async fn a_replica_takes_over_from_one_that_crashes_and_is_named_as_the_last_to_run() {
    // Long enough that the test stays within one period.
    const EVERY: &str = "--every=1000000";
    let redis = Redis::start();
    let last = || succeeds(&mut job(&redis, &[EVERY, "--last"]));
    let mut crashing = Process::spawn(&mut job(&redis, &[EVERY, "--work=600"]));
    let period: u64 = crashing.expect_line("sending report").parse().unwrap();
    assert!(
        last().starts_with("no report"),
        "a run in progress doesn't count"
    );

    let locks = LockManager::connect(redis.url()).await.unwrap();
    let earlier = locks.lock(format!("job:report:{}", period - 1));
    let sent = earlier.run_once(Duration::from_secs(600), |_| async {
        Ok::<_, LockError>(0)
    });
    sent.await.unwrap();
    assert!(last().starts_with(&format!("report {}:", period - 1)));

    let others = [(); 2].map(|()| Process::spawn(&mut job(&redis, &[EVERY, "--work=0"])));
    until("the others are in line", || {
        redis.query::<u32>(&["HLEN", &format!("job:report:{period}")]) == 3
    });
    crashing.kill();
    let reports = others.each_ref().map(next_report);
    let (_, sender) = reports[0];
    assert_eq!(reports, [(period, sender); 2]);
    assert!(others.iter().any(|replica| replica.pid() == sender));
    let last = last();
    assert!(last.starts_with(&format!("report {period}:")), "{last}");
    assert!(
        last.contains(&format!("pid {sender}) finished at")),
        "{last}"
    );
}

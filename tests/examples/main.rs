//! The examples as processes, against real servers.

mod build;
mod coupon_claim;
mod coupon_service;
mod coupon_service_faults;
mod hang_up;
mod idempotency;
#[cfg(unix)]
mod leader;
mod metrics;
mod partitions;
mod retry_after;
mod scheduled_job;
mod service;
mod short;

#[path = "../../examples/common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the example uses the rest")]
#[path = "../../examples/coupon_claim/shop.rs"]
mod shop;

use std::process::{Command, Output, Stdio};

/// An example, with `REDIS_URL` set to `redis_url` or else unset.
fn example(name: &str, redis_url: Option<&str>) -> Command {
    let mut command = Command::new(build::executable(name));
    command.env_remove("REDIS_URL").env_remove("DATABASE_URL");
    command.env_remove("LOCK_URL");
    command.envs(redis_url.map(|url| ("REDIS_URL", url)));
    command
}

#[track_caller]
fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    stdout_of(command.output().unwrap())
}

/// Returns all that it printed.
#[track_caller]
fn fails(command: &mut Command, code: i32, reason: &str) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(reason), "no {reason:?} in {output:?}");
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned() + &stderr
}

/// Runs the commands side by side.
fn all_succeed(commands: impl IntoIterator<Item = Command>) -> Vec<String> {
    let start = |mut command: Command| command.stdout(Stdio::piped()).spawn().unwrap();
    let children: Vec<_> = commands.into_iter().map(start).collect();
    let outputs: Vec<_> = children
        .into_iter()
        .map(|child| child.wait_with_output())
        .collect();
    outputs
        .into_iter()
        .map(|output| stdout_of(output.unwrap()))
        .collect()
}

//! The HTTP service tells a client when to try again.

use std::time::{Duration, Instant};

use lock_runtime::LockManager;
use lock_testkit::{Redis, until};

use crate::example;
use crate::service::Instance;

const BUSY: &str = r#"409 {"error":"busy"}"#;
const UNAVAILABLE: &str = r#"503 {"error":"unavailable"}"#;

fn start(redis: &Redis) -> Instance {
    let service = Instance::start(
        example("coupon_service", Some(&redis.url())),
        &["--wait=0s"],
    );
    service.await_ready();
    service.create(5);
    service
}

fn claim(service: &Instance) -> (String, Option<u64>) {
    let (reply, header) = service.claim(1).reply_and_header("retry-after");
    (reply, header.map(|seconds| seconds.parse().unwrap()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_due_to_be_free_gives_that_time_rounded_up() {
    // The fraction is small, so that rounding to the nearest second would fall short too.
    const KEPT: Duration = Duration::from_millis(600_400);
    let redis = Redis::start();
    let service = start(&redis);
    let locks = LockManager::connect(redis.url()).await.unwrap();
    let started = Instant::now();
    let lock = locks.lock("lock:coupon:1").min_hold(KEPT);
    lock.run(async |_| ()).await.unwrap();

    let (reply, seconds) = claim(&service);
    assert_eq!(reply, BUSY);
    let time = Duration::from_secs(seconds.unwrap());
    let due = KEPT - started.elapsed()..=KEPT + started.elapsed() + Duration::from_secs(1);
    assert!(due.contains(&time), "{time:?} is outside {due:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_still_runs_gives_one_second_and_other_answers_give_none() {
    let redis = Redis::start();
    let service = start(&redis);
    let locks = LockManager::connect(redis.url()).await.unwrap();
    let guard = locks.lock("lock:coupon:1").acquire().await.unwrap();
    assert_eq!(claim(&service), (BUSY.into(), Some(1)));
    guard.release().await.unwrap();
    assert_eq!(claim(&service), (r#"201 {"left":4}"#.into(), None));
    let repeat = r#"403 {"error":"already_claimed"}"#;
    assert_eq!(claim(&service), (repeat.into(), None));
}

#[test]
fn an_outage_gives_one_second_and_a_wrong_password_gives_none() {
    let mut redis = Redis::start();
    let url = format!("redis://nobody:wrong@{}", redis.address());
    let refused = Instance::start(example("coupon_service", Some(&url)), &["--wait=0s"]);
    // A claim that times out before Redis has answered is worth a retry.
    until("the refusal is final", || {
        claim(&refused) == (UNAVAILABLE.into(), None)
    });
    let service = start(&redis);
    redis.kill();
    assert_eq!(claim(&service), (UNAVAILABLE.into(), Some(1)));
}

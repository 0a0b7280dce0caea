//! The HTTP service's `Idempotency-Key` header.

use lock_testkit::{Postgres, Redis, until};

use crate::example;
use crate::service::{Instance, Pending, books, stalled};

fn claim(instance: &Instance, coupon: u32, user: u32, key: &str) -> Pending {
    let request = format!("POST /coupons/{coupon}/claims/{user}");
    instance.send_with(&request, &format!("Idempotency-Key: {key}\r\n"), "")
}

#[test]
fn a_client_that_hangs_up_and_retries_gets_its_first_answer_from_any_instance() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let [one, other] = [(); 2].map(|()| Instance::on(&redis, &postgres, &["--wait", "60s"]));
    one.create(5);
    let (first, stall) = stalled(&postgres, || claim(&one, 1, 7, "a"));
    first.hang_up();
    let retries = [&one, &other].map(|instance| claim(instance, 1, 7, "a"));
    until("the other instance is in line", || {
        redis.query::<u32>(&["HLEN", "claim:7:1:a"]) >= 2
    });
    drop(stall);
    assert_eq!(retries.map(Pending::reply), [r#"201 {"left":4}"#; 2]);

    assert_eq!(other.claim(8).reply(), r#"201 {"left":3}"#);
    drop(one);
    assert_eq!(claim(&other, 1, 7, "a").reply(), r#"201 {"left":4}"#);
    assert_eq!(books(&postgres), "2|2|3");
}

#[test]
fn an_answer_belongs_to_one_user_coupon_and_key_and_a_refusal_is_not_kept() {
    let service = Instance::start(example("coupon_service", None), &[]);
    let reply = |coupon, user, key| claim(&service, coupon, user, key).reply();
    assert_eq!(reply(1, 7, "a"), r#"404 {"error":"not_found"}"#);
    service.create(5);
    assert_eq!(reply(1, 7, "a"), r#"201 {"left":4}"#);
    assert_eq!(reply(1, 8, "a"), r#"201 {"left":3}"#);
    assert_eq!(reply(2, 7, "a"), r#"404 {"error":"not_found"}"#);
    assert_eq!(reply(1, 7, "A"), r#"403 {"error":"already_claimed"}"#);
    assert_eq!(reply(1, 7, "a"), r#"201 {"left":4}"#);
}

#[test]
fn a_bad_header_is_400_and_claims_nothing() {
    let service = Instance::start(example("coupon_service", None), &[]);
    service.create(5);
    let twice = "a\r\nIdempotency-Key: b";
    for key in ["", "a b", "a\tb", "clé", twice, &"k".repeat(256)] {
        let reply = claim(&service, 1, 7, key).reply();
        assert!(
            reply.starts_with("400") && reply.contains("1 to 255"),
            "{key:?}: {reply}"
        );
    }
    let longest = format!("{:k<255}", r#""{a}:<b>*\"#);
    for _ in 0..2 {
        assert_eq!(claim(&service, 1, 7, &longest).reply(), r#"201 {"left":4}"#);
    }
}

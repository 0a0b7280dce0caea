//! Cases of the index and the shortcuts that random operations seldom reach.

use std::time::Duration;

use lock_testkit::Redis;

use super::{Stage, acquire, release, release_keeping};
use crate::model::Access;
use crate::store::record::Notices;
use crate::store::{ClientId, Hint, Identity, Op, Place, Reply};

const CLIENTS: u128 = 12;

fn ask(stage: &mut Stage, client: u128) {
    stage.now += 10;
    let op = acquire(Access::Write, Place::BACK, Some(1));
    stage.run(&Identity::new(client), &op);
}

/// Client 0 holds, and so many others wait that the line has an index.
fn long_line(redis: &Redis) -> Stage {
    let mut stage = Stage::new(redis);
    (0..CLIENTS).for_each(|client| ask(&mut stage, client));
    assert!(stage.hash().contains_key("lr1:index"));
    stage
}

#[track_caller]
fn assert_handed_to(client: u128, notices: Notices) {
    let is_handed = matches!(notices[..], [(to, Hint::Granted { .. })] if to == ClientId(client));
    assert!(is_handed, "{notices:?}");
}

#[test]
fn a_waiter_that_lapsed_and_joined_again_has_lost_its_old_place() {
    let redis = Redis::start();
    let mut stage = long_line(&redis);
    stage.now += 700_000;
    (2..CLIENTS).for_each(|client| ask(&mut stage, client));
    stage.now += 700_000;
    ask(&mut stage, 1);
    assert_handed_to(2, stage.run(&Identity::new(0), &release(true)).1);
}

#[test]
fn a_hand_over_lasts_the_waiters_whole_lease() {
    let redis = Redis::start();
    for brief in [true, false] {
        let mut stage = long_line(&redis);
        assert_handed_to(1, stage.run(&Identity::new(0), &release(brief)).1);
        assert_eq!(stage.key_ends, stage.now + 30_000_000);
    }
}

#[test]
fn a_waiter_whose_process_does_not_listen_is_only_called_in() {
    let redis = Redis::start();
    for brief in [true, false] {
        let mut stage = long_line(&redis);
        stage.deaf = Some(1);
        let (_, notices) = stage.run(&Identity::new(0), &release(brief));
        assert!(matches!(notices[..], [(ClientId(1), Hint::CalledIn(_))]));
        assert!(stage.key_ends < stage.now + 1_300_000);
    }
}

#[test]
fn dead_waiters_do_not_pile_up_behind_a_long_hold() {
    let redis = Redis::start();
    let mut stage = long_line(&redis);
    for client in CLIENTS..1000 {
        stage.now += 20_000;
        ask(&mut stage, 1);
        ask(&mut stage, client);
    }
    // About 60 are alive at a time.
    let fields = stage.hash().len();
    assert!(fields < 250, "{fields} fields");
}

#[test]
fn a_waiter_can_leave_a_long_line_on_a_full_server() {
    let redis = Redis::start();
    let mut stage = long_line(&redis);
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let (reply, _) = stage.run(&Identity::new(1), &release(false));
    assert!(matches!(reply, Reply::Released { found: true, .. }));
}

/// Has `count` clients take a permit each, of as many, and then release it with a `min_hold`.
fn keep_all_permits(stage: &mut Stage, count: u32, min_hold: Duration) {
    let take = acquire(Access::Permit(count), Place::BACK, None);
    for op in [take, release_keeping(min_hold)] {
        for client in 0..count {
            stage.now += 10;
            stage.run(&Identity::new(client.into()), &op);
        }
    }
}

#[test]
fn a_key_with_many_keepers_ends_with_the_last_of_them() {
    let redis = Redis::start();
    let mut stage = Stage::new(&redis);
    keep_all_permits(&mut stage, 12, Duration::from_millis(300));
    let left = stage.key_ends - stage.now;
    assert!((299_000..302_000).contains(&left), "{left} µs");
}

#[test]
fn holders_that_still_count_after_their_expiry_keep_no_one_out_of_an_empty_lock() {
    let redis = Redis::start();
    let mut stage = Stage::new(&redis);
    keep_all_permits(&mut stage, 200, Duration::from_millis(5));
    stage.now += 4000;
    let mut visit = acquire(Access::Write, Place::BACK, None);
    if let Op::Acquire { line, .. } = &mut visit {
        *line = None;
    }
    let (reply, _) = stage.run(&Identity::new(999), &visit);
    assert!(matches!(reply, Reply::Granted { .. }), "{reply:?}");
}

fn ask_as(stage: &mut Stage, client: u128, is_far: bool) -> Reply {
    stage.now += 10;
    let mut op = acquire(Access::Write, Place::BACK, None);
    if let Op::Acquire { line: Some(it), .. } = &mut op {
        it.is_far = is_far;
    }
    stage.run(&Identity::new(client), &op).0
}

#[test]
fn about_sixteen_waiters_ahead_make_one_far_back_wherever_the_pages_end() {
    let redis = Redis::start();
    let mut stage = Stage::new(&redis);
    (0..70).for_each(|client| ask(&mut stage, client));
    for holder in 0..40 {
        let is_near = |client: &u128| matches!(ask_as(&mut stage, *client, false), Reply::Blocked(it) if !it.is_far);
        let near = Vec::from_iter((holder + 1..70).filter(is_near));
        assert!((16..=17).contains(&near.len()), "{near:?}");
        assert_eq!(near.last(), Some(&(holder + near.len() as u128)));
        stage.run(&Identity::new(holder), &release(holder % 2 == 0));
        ask(&mut stage, holder + 1);
    }
}

#[test]
fn a_waiter_far_back_outlives_the_others_until_it_is_called_in() {
    let redis = Redis::start();
    let mut stage = long_line(&redis);
    ask_as(&mut stage, 100, true);
    stage.now += 3_000_000;
    ask(&mut stage, 101);
    let (_, notices) = stage.run(&Identity::new(0), &release(false));
    assert!(matches!(notices[..], [(ClientId(100), Hint::CalledIn(_))]));
    for (pause, enters) in [(1_000_000, false), (300_000, true)] {
        stage.now += pause;
        let reply = ask_as(&mut stage, 101, false);
        assert_eq!(matches!(reply, Reply::Granted { .. }), enters);
    }
}

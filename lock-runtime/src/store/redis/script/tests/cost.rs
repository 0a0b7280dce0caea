//! What an operation reads and writes doesn't grow with the crowd.

use std::time::Duration;

use lock_testkit::Redis;

use super::{Stage, acquire, release, release_keeping};
use crate::model::Access;
use crate::store::{Identity, Op, Place, Reply};

/// Has each of `clients` do `op`, and returns the mean work.
fn each(stage: &mut Stage, clients: &[Identity], op: impl Fn(usize) -> Op) -> u64 {
    let before = stage.work;
    for (index, client) in clients.iter().enumerate() {
        stage.now += 10;
        let (reply, _) = stage.run(client, &op(index));
        assert!(!matches!(reply, Reply::Released { found: false, .. }));
    }
    (stage.work - before) / clients.len() as u64
}

/// The work of each step of `scene` with 1,000 clients must be about that with 100.
fn assert_flat<const STEPS: usize>(scene: impl Fn(&mut Stage, &[Identity]) -> [u64; STEPS]) {
    let redis = Redis::start();
    let [few, many] = [100, 1000].map(|count| {
        let mut stage = Stage::new(&redis);
        let work = scene(&mut stage, &Vec::from_iter((0..count).map(Identity::new)));
        assert!(stage.hash().is_empty());
        work
    });
    let is_flat = few.iter().zip(many).all(|(few, many)| many < few * 3 / 2);
    assert!(is_flat, "{few:?} with 100, {many:?} with 1,000");
}

#[test]
fn joining_a_heartbeat_and_a_hand_over() {
    assert_flat(|stage, clients| {
        let ask = |_| acquire(Access::Write, Place::BACK, Some(1));
        let (joining, heartbeat) = (each(stage, clients, ask), each(stage, clients, ask));
        [joining, heartbeat, each(stage, clients, |_| release(false))]
    });
}

#[test]
fn rejoining_in_any_order_and_leaving_from_the_back() {
    assert_flat(|stage, clients| {
        let start = stage.now - 1_000_000;
        let place = |index| Place(start + index as u64 * 7919 % 10_007);
        let rejoining = each(stage, clients, |it| acquire(Access::Write, place(it), None));
        let last_first = Vec::from_iter(clients.iter().rev().cloned());
        // Finding the page is a binary search.
        let halvings = u64::from((clients.len() / 16).ilog2());
        [
            rejoining / halvings,
            each(stage, &last_first, |_| release(false)),
        ]
    });
}

/// After a pause, the process that released is soon at the back, and the others come before it.
#[test]
fn rejoining_behind_newcomers_reads_the_whole_line_only_when_it_has_doubled() {
    let redis = Redis::start();
    let mut stage = Stage::new(&redis);
    let start = stage.now - 1_000_000;
    let place = |index| match index % 10 {
        1 => Place::BACK,
        _ => Place(start + index as u64),
    };
    let clients = Vec::from_iter((0..1000).map(Identity::new));
    each(&mut stage, &clients, |it| {
        acquire(Access::Write, place(it), None)
    });
    // The first seven find no index.
    assert!(
        redis.calls("hgetall") <= 7 + 5,
        "{}",
        redis.calls("hgetall")
    );

    let mut waiting = Vec::from_iter(0..1000);
    waiting.sort_by_key(|index| (index % 10 == 1, *index));
    for pair in waiting.windows(2).take(200) {
        let (_, notices) = stage.run(&clients[pair[0]], &release(false));
        assert_eq!(notices[0].0, clients[pair[1]].client);
        stage.run(
            &clients[pair[1]],
            &acquire(Access::Write, Place::BACK, None),
        );
    }
}

#[test]
fn taking_and_freeing_permits() {
    assert_flat(|stage, clients| {
        let ask = |_| acquire(Access::Permit(5000), Place::BACK, Some(1));
        [
            each(stage, clients, ask),
            each(stage, clients, |_| release(false)),
        ]
    });
}

#[test]
fn readers_that_must_ask_for_themselves() {
    assert_flat(|stage, clients| {
        let (writer, readers) = clients.split_at(1);
        each(stage, writer, |_| acquire(Access::Write, Place::BACK, None));
        let ask = |_| acquire(Access::Read, Place::BACK, None);
        each(stage, readers, ask);
        let calling = each(stage, writer, |_| release(false));
        [
            calling,
            each(stage, readers, ask),
            each(stage, readers, |_| release(false)),
        ]
    });
}

#[test]
fn permits_that_are_kept_and_expire_one_by_one() {
    const MIN_HOLD: Duration = Duration::from_secs(2);
    assert_flat(|stage, clients| {
        let count = clients.len() as u64;
        let [_filling, steady] = [0, count].map(|first| {
            let before = stage.work;
            for client in (first..first + count).map(|it| Identity::new(it.into())) {
                stage.now += MIN_HOLD.as_micros() as u64 / count;
                stage.run(&client, &acquire(Access::Permit(5000), Place::BACK, None));
                stage.run(&client, &release_keeping(MIN_HOLD));
            }
            (stage.work - before) / count
        });
        stage.delete_key();
        [steady]
    });
}

//! The checker can fail.

use super::*;
use crate::history::Version;

fn hold(key: &str, access: Access, token: u64, entered: u64, until: u64) -> [Event; 2] {
    let hold = Hold {
        body: entered,
        version: Version::Today,
        call: 0,
        key: key.into(),
        access,
        token,
        called: entered,
        entered,
    };
    [
        Event::Entered(hold),
        Event::Valid {
            body: entered,
            at: until,
        },
    ]
}

#[test]
fn each_kind_of_violation_is_found_and_a_wipe_excuses_only_overlap() {
    use Access::{Permit, Read, Write};
    let wipe = || [Event::Wiped { from: 12, to: 13 }, Event::Lost];
    let stale = [1, 2].map(|number| Event::Wrote {
        body: 1,
        key: "a".into(),
        number,
        value: 1,
    });
    let histories = [
        (
            vec![hold("a", Write, 1, 10, 19), hold("a", Write, 2, 20, 30)],
            "",
        ),
        (
            vec![hold("a", Write, 1, 10, 21), hold("a", Read, 2, 20, 30)],
            "overlap",
        ),
        (
            vec![
                hold("a", Write, 1, 10, 21),
                wipe(),
                hold("a", Write, 2, 20, 30),
            ],
            "",
        ),
        (
            vec![
                hold("a", Write, 2, 10, 19),
                wipe(),
                hold("a", Write, 1, 20, 30),
            ],
            "token",
        ),
        (
            Vec::from([1, 2].map(|n| hold("a", Permit(2), n, n, 30))),
            "",
        ),
        (
            Vec::from([1, 2, 3].map(|n| hold("a", Permit(2), n, n, 30))),
            "overlap",
        ),
        (
            vec![hold(JOB, Write, 1, 10, 19), hold(JOB, Write, 2, 20, 30)],
            "twice",
        ),
        (vec![stale], "stale"),
    ];
    for (history, expected) in histories {
        assert_finds(&history, expected);
    }
}

#[track_caller]
fn assert_finds(history: &[[Event; 2]], expected: &str) {
    let found = violations(history.as_flattened()).concat();
    let is_expected = found.contains(expected) && found.is_empty() == expected.is_empty();
    assert!(is_expected, "{found}");
}

#[test]
fn a_step_back_excuses_only_the_tokens_of_the_time_that_it_repeats() {
    let write = |token, entered| hold("a", Access::Write, token, entered, entered + 5);
    let step = |at, reached| [Event::SteppedBack { at, reached }, Event::Lost];
    assert_finds(&[write(50, 10), step(18, 60), write(40, 20)], "");
    assert_finds(&[write(50, 10), write(40, 20), step(28, 60)], "token");
    assert_finds(&[step(8, 60), write(80, 10), write(70, 20)], "token");
    assert_finds(&[write(50, 10), step(11, 60), write(40, 12)], "overlap");
}

#[test]
fn a_drop_is_held_to_its_on_cancel() {
    let write = |token, entered| hold("a", Access::Write, token, entered, entered + 5);
    let dropped = |cancel| [Event::Dropped { body: 10, cancel }, Event::Lost];
    assert_finds(&[write(1, 10), dropped(Cancel::Release), write(2, 20)], "");
    for cancel in [Cancel::Linger, Cancel::Expire] {
        assert_finds(&[write(1, 10), dropped(cancel), write(600_001, 20)], "");
        assert_finds(
            &[write(1, 10), dropped(cancel), write(500_000, 20)],
            "expiry",
        );
    }
    assert_finds(&[write(1, 10), dropped(Cancel::Finish)], "unfinished");
}

#[test]
fn tokens_measure_no_time_across_a_step_back() {
    let job = |token, entered| hold(JOB, Access::Write, token, entered, entered + 5);
    let step = |at, reached| [Event::SteppedBack { at, reached }, Event::Lost];
    assert_finds(&[job(50, 10), step(18, 60), job(70, 20)], "");
    assert_finds(&[step(8, 40), job(50, 10), job(70, 20)], "twice");
}

#[test]
fn a_version_that_never_gets_in_is_a_stall() {
    let mut history = vec![Event::Started(Version::Today)];
    for (call, (keys, access)) in CALLS.into_iter().enumerate() {
        history.extend(keys.iter().map(|key| {
            Event::Entered(Hold {
                body: 0,
                version: Version::Today,
                call,
                key: key.to_string(),
                access,
                token: 0,
                called: 0,
                entered: 1 + call as u64,
            })
        }));
    }
    assert_eq!(stalls(&history), [""; 0]);
    history.push(Event::Started(Version::Released));
    let found = stalls(&history).concat();
    assert!(found.contains("Released never got"), "{found}");
    assert!(found.contains("Today never waited out Released"), "{found}");
}

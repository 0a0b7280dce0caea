//! Several managers over a faulty store, under paused time.
//!
//! `SIMULATION_SEEDS=0..10000` runs those seeds; a failure names its own.

#[cfg(feature = "serde")]
mod charges;
mod ledger;
mod network;
mod referee;
#[cfg(feature = "serde")]
mod round_trips;
mod server;
pub(crate) mod table;
mod vouchers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_testkit::each_seed;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use self::network::Network;
use self::referee::{EXPIRING, EXPIRING_LEASE, JOB, JOB_MIN_HOLD, Referee};
use self::server::Server;
use crate::model::Access;
use crate::model::timing::{FIRST_LINGER, HANDED_LEASE};
use crate::store::record::Neighbours;
use crate::{Held, LockError, LockManager, LossReason, Mode, OnCancel};

const STORM: Duration = ms(8000);
const LEASES: [Duration; 4] = [ms(300), ms(1500), HANDED_LEASE[0], HANDED_LEASE[0]];

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn in_paused_time<F: Future>(work: F) -> F::Output {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(work)
}

/// How often each thing happened, in all the seeds.
type Tally = Arc<Mutex<BTreeMap<&'static str, usize>>>;

fn count(tally: &Tally, what: &'static str) {
    *tally.lock().entry(what).or_default() += 1;
}

/// Shows that the faults met what they are meant for. A run of chosen seeds needn't meet everything.
fn assert_met(tally: &Tally, wanted: &[&str]) {
    let tally = tally.lock();
    println!("{tally:?}");
    let on_rows = ["failed edits", "edits of a changed row"];
    let has_met = wanted
        .iter()
        .chain(&on_rows)
        .all(|it| tally.contains_key(it));
    assert!(has_met || std::env::var_os("SIMULATION_SEEDS").is_some());
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

#[test]
fn promises_hold_under_random_faults() {
    let tally = Tally::default();
    each_seed("SIMULATION_SEEDS", 0..150, |seed| {
        in_paused_time(simulate(seed, &tally))
    });
    let wanted = [
        "bodies",
        "lost bodies",
        "hand-overs",
        "stalled hand-overs",
        "pauses",
    ];
    assert_met(&tally, &wanted);
}

async fn simulate(seed: u64, tally: &Tally) {
    let mut random = Rng::with_seed(seed);
    // With no faults, more must hold: nothing is unavailable, and nothing waits for an expiry.
    let calm = seed.is_multiple_of(4);
    let server = Server::new(seed, tally);
    let neighbours = [Neighbours::None, Neighbours::Possible, Neighbours::Waiting];
    server.data.lock().0.neighbours = neighbours[random.usize(..3)];
    let referee = Arc::new(Referee::new(server.now()));
    let storm_ends = Instant::now() + STORM;

    let mut processes = Vec::new();
    for _ in 0..random.usize(2..5) {
        let storm = if calm { ms(0) } else { STORM };
        let locks = server.manager(Network::new(random.fork(), storm, tally));
        let callers = (0..random.usize(1..5)).map(|_| Caller {
            locks: locks.clone(),
            referee: referee.clone(),
            random: random.fork(),
            tally: tally.clone(),
            calm,
        });
        let tasks: Vec<_> = callers.map(|c| tokio::spawn(c.run(storm_ends))).collect();
        processes.push((locks, tasks));
    }

    let tasks = processes.iter_mut().flat_map(|(_, tasks)| tasks);
    let finished = timeout(ms(120_000), join_all(tasks)).await;
    (finished.expect("a call hangs").into_iter()).for_each(Result::unwrap);

    // A request that ran after we gave up on it may keep a key for one lease.
    sleep(if calm {
        FIRST_LINGER + ms(1)
    } else {
        ms(12_000)
    })
    .await;
    for (locks, _) in &processes {
        assert_eq!(locks.engine().keys_in_use(), Vec::<Arc<str>>::new());
    }
    let left = processes[0].0.list("").await.unwrap();
    assert!(left.is_empty(), "{left:?}");

    referee.check_promises();

    // Once the faults are over, everyone gets in.
    let last_calls = processes.iter().map(|(locks, _)| {
        let all = locks
            .lock_all(["a", "b", "pool", JOB, EXPIRING])
            .wait(ms(1000));
        all.run(async |_| ())
    });
    join_all(last_calls)
        .await
        .into_iter()
        .for_each(Result::unwrap);
    *tally.lock().entry("bodies").or_default() += referee.bodies();
}

struct Caller {
    locks: LockManager,
    referee: Arc<Referee>,
    random: Rng,
    tally: Tally,
    calm: bool,
}

impl Caller {
    async fn run(mut self, storm_ends: Instant) {
        while Instant::now() < storm_ends {
            let patience = self.pick(&[0, 2, 40, 700, 60_000, 60_000, 60_000, 60_000]);
            match timeout(ms(patience), self.call()).await {
                Ok(Ok(()) | Err(LockError::Busy { .. })) | Err(_) => {}
                Ok(Err(LockError::Lost { reason, .. })) => {
                    let by_choice = matches!(reason, LossReason::LeaseEnded | LossReason::MaxHold);
                    assert!(by_choice || !self.calm, "{reason}");
                    if !by_choice {
                        count(&self.tally, "lost bodies");
                    }
                }
                Ok(Err(error)) => assert!(error.is_unavailable() && !self.calm, "{error}"),
            }
            sleep(ms(self.pick(&[0, 0, 1, 30]))).await;
        }
    }

    async fn call(&mut self) -> Result<(), LockError> {
        let (keys, access): (&[_], _) = match self.random.u8(..13) {
            0..=2 => (&["a"], Access::Write),
            3 => (&["b", "a"], Access::Write),
            4 => (&["b"], Access::Write),
            5 | 6 => (&["b"], Access::Read),
            7 | 8 => (&["pool"], Access::Permit(2)),
            9 => (&[JOB], Access::Write),
            10 => (&["a", "b", "c", "d", "e", "f"], Access::Write),
            11 => (&[EXPIRING], Access::Write),
            _ => (&[EXPIRING], Access::Read),
        };
        let lease = if self.calm {
            ms(30_000)
        } else {
            self.pick(&LEASES)
        };
        let lock = self.locks.lock_all(keys);
        let lock = match keys {
            [EXPIRING] => lock.lease(EXPIRING_LEASE).on_cancel(OnCancel::Expire),
            // A key that lingers sees few races.
            _ if self.random.u8(..4) > 0 => lock.lease(lease).on_cancel(OnCancel::Release),
            _ => lock.lease(lease),
        };
        let lock = lock.wait(ms(self.pick(&[0, 50, 1000, 3000])));
        let lock = lock.await_release(self.random.u8(..4) > 0);
        let lock = match access {
            Access::Write if keys == [JOB] => lock.min_hold(JOB_MIN_HOLD),
            Access::Write => lock,
            Access::Read => lock.mode(Mode::Read),
            Access::Permit(permits) => lock.permits(permits),
        };
        let runs_to_end = keys != [EXPIRING] && self.random.u8(..6) == 0;
        let lock = match self.random.u8(..16) {
            0 => lock.renew(false),
            // That would keep the key for its lease, which a calm run takes for a leak.
            1 if runs_to_end && self.calm => lock,
            1 => lock.max_hold(JOB_MIN_HOLD),
            _ => lock,
        };
        let (steps, step) = (self.random.u8(..4), ms(self.pick(&[0, 1, 1, 1, 20, 250])));
        let nested = (self.random.u8(..8) == 0).then(|| lock.clone());
        let referee = self.referee.clone();
        let body = move |held: Held| async move {
            let mut body = referee.enter(keys, access, &held, runs_to_end);
            for _ in 0..steps {
                sleep(step).await;
                body.step();
            }
            if let Some(nested) = nested {
                let token = nested.run(async |inner| inner.fencing_token()).await?;
                assert_eq!(token, held.fencing_token());
            }
            body.end();
            Ok(())
        };
        match runs_to_end {
            true => lock.run_to_end(body).await?,
            false => lock.try_run(body).await,
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.random, choices)
    }
}

//! Counts round trips by the paused clock, on a link where each takes the same time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::server::{Path, Server, Sink, Work};
use super::{Tally, in_paused_time, ms};
use crate::store::{Notice, StoreError};
use crate::{LockError, LockManager};

const TRIP: Duration = ms(20);
const HOUR: Duration = ms(3_600_000);

#[derive(Default)]
struct Link {
    trips: AtomicUsize,
}

#[async_trait]
impl Path for Link {
    async fn round_trip<T: Send + 'static>(
        self: Arc<Self>,
        work: Work<T>,
    ) -> Result<T, StoreError> {
        self.trips.fetch_add(1, SeqCst);
        sleep(TRIP / 2).await;
        let reply = work();
        sleep(TRIP / 2).await;
        Ok(reply)
    }

    async fn carry_notice(self: Arc<Self>, notice: Notice, sink: Sink) {
        sleep(TRIP / 2).await;
        let _ = sink.send(notice);
    }
}

/// Runs `case` with the rules in the store, and then over rows. The link is the first manager's.
fn on_both_stores(case: impl AsyncFn([LockManager; 3], Arc<Link>)) {
    for seed in [0, 2] {
        in_paused_time(async {
            let (server, link) = (Server::new(seed, &Tally::default()), Arc::<Link>::default());
            let links = [link.clone(), Arc::default(), Arc::default()];
            let managers = links.map(|link| server.manager(link));
            for locks in &managers {
                locks.lock("warm-up").run(async |_| ()).await.unwrap();
            }
            case(managers, link).await;
        });
    }
}

#[test]
fn all_who_wait_have_a_result_two_trips_after_its_body_and_later_calls_in_one() {
    on_both_stores(async |managers, _| {
        let ends = Instant::now() + ms(1234);
        let load = async |index: usize| {
            let lock = managers[index % 3].lock("k").wait(HOUR);
            let loaded = lock.run_once(HOUR, async move |_| {
                sleep_until(ends).await;
                Ok::<_, LockError>(index)
            });
            (loaded.await.unwrap(), Instant::now())
        };
        let answers = join_all((0..600).map(load)).await;
        for (value, at) in &answers {
            assert_eq!(*value, answers[0].0);
            assert!(*at <= ends + TRIP * 2, "{:?}", *at - ends);
        }
        sleep(ms(1000)).await;
        let asked = Instant::now();
        assert_eq!(load(601).await, (answers[0].0, asked + TRIP));
    });
}

#[test]
fn if_every_load_fails_each_caller_is_answered_within_its_wait_and_its_own_try() {
    on_both_stores(async |managers, _| {
        let (wait, load_time, began) = (ms(1000), ms(300), Instant::now());
        let load = async |index: usize| {
            let lock = managers[index % 3].lock("k").wait(wait);
            let loaded = lock.run_once(HOUR, async move |_| {
                sleep(load_time).await;
                Err::<(), _>(Box::<dyn std::error::Error + Send + Sync>::from("down"))
            });
            let has_tried = !loaded.await.unwrap_err().is::<LockError>();
            // A try has its requests too: up to three to enter, and as many to leave.
            let own_try = if has_tried {
                load_time + TRIP * 6
            } else {
                TRIP * 3
            };
            assert!(began.elapsed() <= wait + own_try, "{:?}", began.elapsed());
            has_tried
        };
        let tries = join_all((0..600).map(load)).await;
        assert!(tries.iter().filter(|it| **it).count() >= 3);
    });
}

#[test]
fn watchers_share_their_requests_and_see_a_change_within_half_a_second() {
    on_both_stores(async |[locks, holder, _], link| {
        let mut watchers = Vec::from_iter((0..100).map(|_| locks.watch("k")));
        let (trips, began) = (link.trips.load(SeqCst), Instant::now());
        let mut all_see = async |is_held| {
            let items = timeout(ms(500), join_all(watchers.iter_mut().map(|it| it.next())));
            for item in items.await.expect("it is late") {
                assert_eq!(item.unwrap().unwrap().is_some(), is_held);
            }
        };
        all_see(false).await;
        for pause in (0..300).step_by(37) {
            sleep(ms(pause)).await;
            let guard = holder.lock("k").acquire().await.unwrap();
            all_see(true).await;
            guard.release().await.unwrap();
            all_see(false).await;
        }
        let trips = link.trips.load(SeqCst) - trips;
        assert!(
            trips as f64 <= began.elapsed().as_secs_f64() * 5.0,
            "{trips}"
        );

        drop(watchers);
        sleep(ms(400)).await;
        assert!(locks.engine().keys_in_use().is_empty());
    });
}

//! When one seed's faults strike. They come one after another: two stalls with no time between
//! them would be one that is longer than the promise covers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use crate::simulation::server::Server;
use crate::simulation::{ms, pick};

const FAULTS: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// Nothing leaves or reaches this host.
    CutOff(usize),
    /// Nor does its code run.
    Frozen(usize),
    /// A round trip from this host takes 500 ms.
    SlowLink(usize),
    StoreStalls,
    /// The store is down, and comes back empty.
    Restart,
    /// The store is down, and comes back as it was this long before.
    Failover(Duration),
}

pub(super) struct Faults {
    schedule: Vec<(Range<Instant>, Fault)>,
    pub end: Instant,
}

impl Faults {
    pub fn draw(random: &mut Rng, hosts: usize, lease: Duration, may_forget: bool) -> Self {
        let (mut schedule, mut end) = (Vec::new(), Instant::now());
        for _ in 0..FAULTS {
            let host = random.usize(..hosts);
            let faults = [
                Fault::CutOff(host),
                Fault::Frozen(host),
                Fault::SlowLink(host),
                Fault::StoreStalls,
                Fault::Restart,
                Fault::Failover(ms(random.u64(1..1000))),
            ];
            let fault = pick(random, &faults[..if may_forget { 6 } else { 4 }]);
            let start = end + ms(random.u64(2500..6000));
            let longest = if fault.replaces_server() {
                ms(pick(random, &[10, 500]))
            } else {
                lease / 2
            };
            end = start + ms(random.u64(1..longest.as_millis() as u64));
            schedule.push((start..end, fault));
        }
        let end = end + ms(4000);
        Self { schedule, end }
    }

    /// When the fault ends that is under way, if it is one of those wanted.
    pub fn lasts_until(&self, is_wanted: impl Fn(Fault) -> bool) -> Option<Instant> {
        let now = Instant::now();
        let (time, fault) = self.schedule.iter().find(|(time, _)| time.contains(&now))?;
        is_wanted(*fault).then_some(time.end)
    }

    /// The times from one server's end to the next one's start.
    pub fn outages(&self) -> impl Iterator<Item = Range<Instant>> {
        let outages = self.schedule.iter().filter(|it| it.1.replaces_server());
        outages.map(|(time, _)| time.clone())
    }

    pub async fn replace_servers(self: Arc<Self>, server: Arc<Server>) {
        for (time, fault) in &self.schedule {
            let survivors = match fault {
                Fault::Restart => Default::default(),
                Fault::Failover(lag) => {
                    sleep_until(time.start - *lag).await;
                    server.data.lock().clone()
                }
                _ => continue,
            };
            sleep_until(time.start + ms(1)).await;
            *server.data.lock() = survivors;
        }
    }
}

impl Fault {
    pub fn replaces_server(self) -> bool {
        matches!(self, Self::Restart | Self::Failover(_))
    }
}

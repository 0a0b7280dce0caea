//! Starts the servers and the workers, and does harm to them.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use lock_testkit::{Clock, Process, Proxy, Redis, until};

use crate::checker;
use crate::history::{self, Event, Recorder, now};
use crate::mixed_lines::MixedLines;
use crate::notices::NoticeRelay;
use crate::server::{Server, Store};

const AN_HOUR: Duration = Duration::from_secs(3600);
const LONGEST_OVERTIME: Duration = Duration::from_secs(30);
/// A grant from before a leap of the clock may still be passed on within its process this much later.
const AFTERMATH_OF_A_LEAP: u64 = 100_000;
/// With no faults, only a waiter's entry or the job's `min_hold` may outlast the workers.
const LONGEST_LEFTOVER_MS: i64 = 2000;

#[derive(clap::Args)]
pub struct Plan {
    history: PathBuf,
    #[arg(long, default_value = "1m")]
    time: humantime::Duration,
    /// Picks the faults. Timing still differs from run to run.
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    seed: u64,
    #[arg(long, value_enum, default_value = "all")]
    faults: Faults,
    #[arg(long, value_enum, default_value = "redis")]
    store: Store,
    /// With the default, lines on Redis grow long enough to get an index.
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u8).range(2..=32))]
    workers: u8,
    /// Every second worker runs this program, which tests/released builds.
    #[arg(long)]
    released: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Faults {
    /// None. Then no lock may be lost, and no patient call may fail.
    None,
    /// Workers are killed and paused, their links fail, and notices are lost, late and repeated.
    Clients,
    /// The server is also paused and restarted, and its clock steps.
    All,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    WorkerKilled,
    WorkerPaused,
    LinkCut,
    LinkSilent,
    RepliesLost,
    RequestsLate,
    RepliesLate,
    ServerPaused,
    ServerRestarted,
    ClockAhead,
    ClockBack,
    ClockBackAnHourForAWhile,
}

impl Faults {
    /// A fault that is named more often happens more often.
    fn choices(self) -> Vec<Fault> {
        use Fault::*;
        let processes = [WorkerKilled, WorkerPaused, WorkerPaused];
        let links = [LinkCut, LinkSilent, RepliesLost, RequestsLate, RepliesLate];
        let server = [ServerPaused, ServerRestarted];
        let clock = [ClockAhead, ClockBack, ClockBackAnHourForAWhile];
        match self {
            Self::None => Vec::new(),
            Self::Clients => [&processes[..], &links, &[WorkerKilled; 8]].concat(),
            Self::All => [&processes[..], &links, &server, &clock].concat(),
        }
    }
}

struct Storm<'a> {
    plan: &'a Plan,
    history: Recorder,
    /// One for each proxy. They come first, so that they stop before their servers.
    workers: Vec<Process>,
    proxies: Vec<Proxy>,
    /// Between the proxies and the server, in a run with faults.
    relay: Option<NoticeRelay>,
    /// In a run on Redis with an earlier release.
    mixed_lines: Option<MixedLines>,
    server: Server,
    clock: Clock,
    resource: Redis,
}

pub fn run(plan: &Plan) -> Result<()> {
    let mut storm = Storm::start(plan)?;
    let (mut random, start) = (Rng::with_seed(plan.seed), Instant::now());
    // Dealt like cards, so that a short run meets each fault.
    let mut deck = Vec::new();
    while storm.goes_on(start.elapsed())? {
        storm.rest(Duration::from_millis(random.u64(100..800)))?;
        if deck.is_empty() {
            deck = plan.faults.choices();
            random.shuffle(&mut deck);
        }
        if let Some(fault) = deck.pop() {
            let length = Duration::from_millis(random.u64(50..1500));
            storm.inflict(fault, random.usize(..storm.workers.len()), length)?;
        }
    }
    storm.stop()
}

impl<'a> Storm<'a> {
    fn start(plan: &'a Plan) -> Result<Self> {
        let directory = &plan.history;
        println!("seed {}, history in {}", plan.seed, directory.display());
        std::fs::create_dir_all(directory)?;
        ensure!(
            directory.read_dir()?.next().is_none(),
            "the history's directory is not empty"
        );
        let clock = Clock::new();
        let server = Server::start_on(plan.store, &clock);
        let history = Recorder::create(directory)?;
        let relay = (plan.faults != Faults::None && plan.store != Store::MySql)
            .then(|| NoticeRelay::to(plan.store, server.port(), history.clone()))
            .transpose()?;
        let port = relay.as_ref().map_or(server.port(), NoticeRelay::port);
        let has_indexes = plan.released.is_some() && plan.store == Store::Redis;
        let mixed_lines = has_indexes.then(|| MixedLines::at(server.port()));
        let mut storm = Self {
            plan,
            history,
            workers: Vec::new(),
            proxies: (0..plan.workers).map(|_| Proxy::to(port)).collect(),
            relay,
            mixed_lines,
            server,
            clock,
            resource: Redis::start(),
        };
        let workers = (0..storm.proxies.len()).map(|index| storm.start_worker(index));
        storm.workers = workers.collect::<Result<_>>()?;
        Ok(storm)
    }

    fn start_worker(&self, index: usize) -> Result<Process> {
        let mut command = match &self.plan.released {
            Some(program) if index % 2 == 1 => Command::new(program),
            _ => Command::new(std::env::current_exe()?),
        };
        command.arg("work").arg(&self.plan.history);
        command.arg(self.server.url_through(&self.proxies[index]));
        command.arg(self.resource.url());
        command.args((self.plan.faults == Faults::None).then_some("--calm"));
        Ok(Process::spawn(&mut command))
    }

    /// On a slow machine the planned time may be too short for each kind of call to get through.
    fn goes_on(&self, elapsed: Duration) -> Result<bool> {
        let planned = *self.plan.time;
        if elapsed < planned {
            return Ok(true);
        }
        let events = history::read(&self.plan.history)?;
        let is_enough = checker::stalls(&events).is_empty()
            && self
                .relay
                .as_ref()
                .is_none_or(NoticeRelay::has_met_each_fate)
            && self.mixed_lines.as_ref().is_none_or(MixedLines::were_seen);
        Ok(elapsed < planned + LONGEST_OVERTIME && !is_enough)
    }

    fn rest(&mut self, time: Duration) -> Result<()> {
        let Some(mixed_lines) = &mut self.mixed_lines else {
            sleep(time);
            return Ok(());
        };
        let released = self.workers.iter().skip(1).step_by(2);
        mixed_lines.watch(time, &Vec::from_iter(released.map(Process::pid)))
    }

    fn inflict(&mut self, fault: Fault, victim: usize, length: Duration) -> Result<()> {
        let (worker, proxy) = (&self.workers[victim], &self.proxies[victim]);
        let for_a_while = |harm: &dyn Fn(), heal: &dyn Fn()| {
            harm();
            sleep(length);
            heal();
        };
        let on_the_link = |harm: &dyn Fn()| for_a_while(harm, &|| proxy.heal());
        match fault {
            Fault::WorkerKilled => {
                ensure!(self.workers[victim].is_running(), "a worker failed");
                self.workers[victim] = self.start_worker(victim)?;
            }
            Fault::WorkerPaused => for_a_while(&|| worker.pause(), &|| worker.resume()),
            Fault::LinkCut => on_the_link(&|| proxy.cut()),
            Fault::LinkSilent => on_the_link(&|| proxy.silence()),
            Fault::RepliesLost => on_the_link(&|| proxy.swallow_replies()),
            Fault::RequestsLate => on_the_link(&|| proxy.delay_requests(length)),
            Fault::RepliesLate => on_the_link(&|| proxy.delay_replies(length)),
            Fault::ServerPaused => for_a_while(&|| self.server.pause(), &|| self.server.resume()),
            Fault::ServerRestarted => {
                let from = now();
                self.server.restart();
                if self.server.forgets_in_a_restart() {
                    self.history.record(&Event::Wiped { from, to: now() })?;
                }
            }
            Fault::ClockAhead => self.step_ahead(length)?,
            Fault::ClockBack => self.step_back(length)?,
            Fault::ClockBackAnHourForAWhile => {
                self.step_back(AN_HOUR)?;
                sleep(length);
                self.step_ahead(AN_HOUR)?;
            }
        }
        self.history.record(&Event::Fault(format!("{fault:?}")))
    }

    fn step_ahead(&self, step: Duration) -> Result<()> {
        let from = now();
        self.clock.step_ahead(step);
        let to = now() + AFTERMATH_OF_A_LEAP;
        self.history.record(&Event::Wiped { from, to })
    }

    fn step_back(&self, step: Duration) -> Result<()> {
        let at = now();
        self.clock.step_back(step);
        let reached = self.clock.micros() + step.as_micros() as u64;
        self.history.record(&Event::SteppedBack { at, reached })
    }

    fn stop(mut self) -> Result<()> {
        for worker in &mut self.workers {
            ensure!(worker.is_running(), "a worker failed");
            worker.send_line("stop");
        }
        for worker in &mut self.workers {
            ensure!(worker.wait().success(), "a worker failed");
        }
        if self.plan.faults == Faults::None {
            for (key, ttl) in self.server.taken_keys() {
                ensure!(ttl <= LONGEST_LEFTOVER_MS, "{key} is left for {ttl} ms");
            }
        }
        until("no key is left", || self.server.taken_keys().is_empty());
        if let Some(relay) = &self.relay {
            ensure!(relay.has_met_each_fate(), "too few notices came by");
        }
        self.mixed_lines.as_ref().map_or(Ok(()), MixedLines::check)
    }
}

//! The Rust contenders behind the line protocol of benches/drivers.md.

mod client;
mod crowd;
mod delay;
mod mysql;
mod pool;
mod postgres;
mod run;
mod scale;
mod slow;
mod timer;

use std::collections::HashMap;
use std::io::stdin;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use lock_runtime::LockGuard;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use client::Client;
use crowd::Crowd;
use run::Work;
use slow::SlowServer;

#[derive(Default)]
struct Driver {
    clients: HashMap<String, Vec<Client>>,
    /// Ends the body that `lock` started, whose task returns when it ended.
    held: Option<(oneshot::Sender<()>, JoinHandle<Result<u128>>)>,
    holders: Option<scale::Holders>,
    guards: Vec<LockGuard>,
    crowd: Option<Crowd>,
    slow_server: Option<SlowServer>,
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let mut driver = Driver::default();
    for line in stdin().lines() {
        let line = line?;
        let words: Vec<_> = line.split(' ').collect();
        match runtime.block_on(driver.obey(&words)) {
            Ok(reply) => println!("= {reply}"),
            Err(error) => println!("= error {error:#}"),
        }
    }
    Ok(())
}

impl Driver {
    async fn obey(&mut self, words: &[&str]) -> Result<String> {
        Ok(match *words {
            ["open", setting, url, count] => {
                let mut group = Vec::new();
                for _ in 0..count.parse()? {
                    group.push(Client::connect(setting, url).await?);
                }
                self.clients.insert(setting.to_owned(), group);
                "opened".to_owned()
            }
            ["close"] => {
                self.clients.clear();
                "closed".to_owned()
            }
            ["lock", setting, key, _wait] => format!("locked {}", self.lock(setting, key).await?),
            ["unlock"] => {
                let (end, call) = self.held.take().context("nothing is held")?;
                drop(end);
                format!("unlocked {}", call.await??)
            }
            ["run", setting, key, tasks, body, time, _wait] => {
                let work = Work::spinning(key, micros(body)?);
                run::run(self.group(setting)?, work, tasks.parse()?, millis(time)?).await?
            }
            ["shop", setting, key, tasks, body, time, _wait, keys] => {
                let work = Work::shop(key, micros(body)?, keys.parse()?);
                run::run(self.group(setting)?, work, tasks.parse()?, millis(time)?).await?
            }
            ["gather", setting, url, count] => {
                self.crowd = Some(Crowd::gather(setting, url, count.parse()?).await?);
                "gathered".to_owned()
            }
            ["rush", key, time, ref body @ ..] => {
                let body = millis(body.first().unwrap_or(&"0"))?;
                let (time, gap) = (millis(time)?, Duration::ZERO);
                self.crowd()?.rush(key, time, body, gap).await?;
                "rushing".to_owned()
            }
            ["line-up", key, gap] => {
                let (none, gap) = (Duration::ZERO, millis(gap)?);
                self.crowd()?.rush(key, none, none, gap).await?;
                "lined-up".to_owned()
            }
            ["order"] => self.crowd()?.order().await?,
            ["entries", patience] => self.crowd()?.entries(millis(patience)?).await?,
            ["take", setting, key, count] => {
                let locks = self.group(setting)?[0].manager()?;
                self.guards = scale::take_permits(&locks, key, count.parse()?).await?;
                "taken".to_owned()
            }
            ["free"] => {
                scale::free(std::mem::take(&mut self.guards)).await?;
                "freed".to_owned()
            }
            ["hold", setting, count, lease] => {
                let locks = match setting {
                    "nothing" => None,
                    _ => Some(self.group(setting)?[0].manager()?),
                };
                let holders = scale::Holders::hold(locks, count.parse()?, millis(lease)?);
                self.holders = Some(holders.await?);
                "holding".to_owned()
            }
            ["let-go"] => {
                let holders = self.holders.take().context("nothing is held")?;
                format!("lost {}", holders.let_go().await?)
            }
            ["queue", setting, count] => {
                let locks = self.group(setting)?[0].manager()?;
                let time = tokio::spawn(scale::queue(locks, count.parse()?)).await??;
                format!("queued {}", time.as_micros())
            }
            ["delay", port, delay] => {
                format!("delaying {}", delay::start(port.parse()?, micros(delay)?)?)
            }
            ["slow", port] => {
                let server = SlowServer::start(port.parse()?)?;
                format!("slowing {}", self.slow_server.insert(server).port)
            }
            ["cost", micros] => {
                let clock = &self.slow_server()?.clock;
                clock.micros_each.store(micros.parse()?, SeqCst);
                format!("busy {}", clock.busy_micros.swap(0, SeqCst))
            }
            ["stall", time] => {
                self.slow_server()?.stall(millis(time)?);
                "stalling".to_owned()
            }
            _ => bail!("unknown command {words:?}"),
        })
    }

    /// Starts a body that lasts until `unlock`, and returns when it began.
    async fn lock(&mut self, setting: &str, key: &str) -> Result<u128> {
        let (mut client, key) = (self.group(setting)?[0].clone(), key.to_owned());
        let (begin, began) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let body = async move {
            let _ = begin.send(epoch_micros());
            let _ = ended.await;
            epoch_micros()
        };
        let call = tokio::spawn(async move { client.locked(&key, body).await });
        let Ok(began) = began.await else {
            return call.await?;
        };
        self.held = Some((end, call));
        Ok(began)
    }

    fn crowd(&self) -> Result<&Crowd> {
        self.crowd.as_ref().context("no crowd has gathered")
    }

    fn slow_server(&self) -> Result<&SlowServer> {
        self.slow_server.as_ref().context("no server is slowed")
    }

    fn group(&self, setting: &str) -> Result<&[Client]> {
        let group = self.clients.get(setting);
        Ok(group.with_context(|| format!("{setting} is not open"))?)
    }
}

fn micros(word: &str) -> Result<Duration> {
    Ok(Duration::from_micros(word.parse()?))
}

fn millis(word: &str) -> Result<Duration> {
    Ok(Duration::from_millis(word.parse()?))
}

fn epoch_micros() -> u128 {
    let since = SystemTime::UNIX_EPOCH.elapsed();
    since.unwrap_or_default().as_micros()
}

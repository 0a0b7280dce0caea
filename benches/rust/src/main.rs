//! The Rust contenders behind the line protocol of benches/README.md.

mod client;
mod delay;
mod run;
mod scale;

use std::collections::HashMap;
use std::io::stdin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use client::Client;

#[derive(Default)]
struct Driver {
    clients: HashMap<String, Vec<Client>>,
    /// Ends the body that `lock` started, whose task returns when it ended.
    held: Option<(oneshot::Sender<()>, JoinHandle<Result<u128>>)>,
    crowd: Option<scale::Crowd>,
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
                let body = Duration::from_micros(body.parse()?);
                let time = Duration::from_millis(time.parse()?);
                run::run(self.group(setting)?, key, tasks.parse()?, body, time).await?
            }
            ["hold", setting, count, lease] => {
                let locks = match setting {
                    "nothing" => None,
                    _ => Some(self.group(setting)?[0].manager()?),
                };
                let lease = Duration::from_millis(lease.parse()?);
                self.crowd = Some(scale::Crowd::hold(locks, count.parse()?, lease).await?);
                "holding".to_owned()
            }
            ["let-go"] => {
                let crowd = self.crowd.take().context("nothing is held")?;
                format!("lost {}", crowd.let_go().await?)
            }
            ["queue", setting, count] => {
                let locks = self.group(setting)?[0].manager()?;
                let time = tokio::spawn(scale::queue(locks, count.parse()?)).await??;
                format!("queued {}", time.as_micros())
            }
            ["delay", port, micros] => {
                let delay = Duration::from_micros(micros.parse()?);
                format!("delaying {}", delay::start(port.parse()?, delay)?)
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

    fn group(&self, setting: &str) -> Result<&[Client]> {
        let group = self.clients.get(setting);
        Ok(group.with_context(|| format!("{setting} is not open"))?)
    }
}

fn epoch_micros() -> u128 {
    let since = SystemTime::UNIX_EPOCH.elapsed();
    since.unwrap_or_default().as_micros()
}

//! The server that keeps the locks.

use lock_testkit::{Clock, Postgres, Proxy, Redis};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Store {
    Redis,
    /// It needs the feature `postgres`.
    Postgres,
}

pub enum Server {
    Redis(Redis),
    Postgres(Postgres),
}

impl Server {
    pub fn start(store: Store) -> Self {
        match store {
            Store::Redis => Self::Redis(Redis::start()),
            Store::Postgres => Self::Postgres(Postgres::start()),
        }
    }

    pub fn start_on(store: Store, clock: &Clock) -> Self {
        match store {
            Store::Redis => Self::Redis(Redis::start_on(clock, &[])),
            Store::Postgres => Self::Postgres(Postgres::start_on(clock)),
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Redis(redis) => redis.port(),
            Self::Postgres(postgres) => postgres.port(),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Redis(redis) => redis.url(),
            Self::Postgres(postgres) => postgres.url(),
        }
    }

    pub fn url_through(&self, proxy: &Proxy) -> String {
        match self {
            Self::Redis(_) => proxy.url(),
            Self::Postgres(_) => Postgres::url_at(proxy.port()),
        }
    }

    pub fn pause(&self) {
        match self {
            Self::Redis(redis) => redis.pause(),
            Self::Postgres(postgres) => postgres.pause(),
        }
    }

    pub fn resume(&self) {
        match self {
            Self::Redis(redis) => redis.resume(),
            Self::Postgres(postgres) => postgres.resume(),
        }
    }

    /// Crashes and comes back.
    pub fn restart(&mut self) {
        match self {
            Self::Redis(redis) => redis.restart(),
            Self::Postgres(postgres) => postgres.restart(),
        }
    }

    pub fn forgets_in_a_restart(&self) -> bool {
        matches!(self, Self::Redis(_))
    }

    /// Every key that it stores, even in a row that has expired.
    pub fn stored_keys(&self) -> Vec<String> {
        match self {
            Self::Redis(redis) => redis.keys(),
            Self::Postgres(postgres) => {
                let keys = postgres.query("SELECT convert_from(key, 'UTF8') FROM lock_records");
                keys.lines().map(str::to_owned).collect()
            }
        }
    }

    /// The keys that are taken, each with the milliseconds until it expires.
    pub fn taken_keys(&self) -> Vec<(String, i64)> {
        match self {
            Self::Redis(redis) => {
                let with_ttl = |key: String| (key.clone(), redis.query(&["PTTL", &key]));
                redis.keys().into_iter().map(with_ttl).collect()
            }
            Self::Postgres(postgres) => {
                let rows = postgres.query(
                    "SELECT convert_from(key, 'UTF8'), \
                       (extract(epoch FROM expires_at - now()) * 1000)::bigint \
                     FROM lock_records WHERE expires_at > now()",
                );
                let parse = |row: &str| {
                    let (key, ttl) = row.split_once('|').expect("two columns");
                    (key.to_owned(), ttl.parse().expect("a number"))
                };
                rows.lines().map(parse).collect()
            }
        }
    }
}

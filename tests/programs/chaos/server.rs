//! The server that keeps the locks.

use lock_testkit::{Clock, MySql, Postgres, Proxy, Redis};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Store {
    Redis,
    /// It needs the feature `postgres`.
    Postgres,
    /// It needs the feature `mysql`. The server is MariaDB, unless `MYSQL_FLAVOUR=mysql` is set.
    #[value(name = "mysql")]
    MySql,
}

pub enum Server {
    Redis(Redis),
    Postgres(Postgres),
    MySql(MySql),
}

impl Server {
    pub fn start(store: Store) -> Self {
        match store {
            Store::Redis => Self::Redis(Redis::start()),
            Store::Postgres => Self::Postgres(Postgres::start()),
            Store::MySql => Self::MySql(MySql::start()),
        }
    }

    pub fn start_on(store: Store, clock: &Clock) -> Self {
        match store {
            Store::Redis => Self::Redis(Redis::start_on(clock, &[])),
            Store::Postgres => Self::Postgres(Postgres::start_on(clock)),
            Store::MySql => Self::MySql(MySql::start_on_clock(&[], Some(clock))),
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Redis(redis) => redis.port(),
            Self::Postgres(postgres) => postgres.port(),
            Self::MySql(mysql) => mysql.port(),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Redis(redis) => redis.url(),
            Self::Postgres(postgres) => postgres.url(),
            Self::MySql(mysql) => mysql.url(),
        }
    }

    pub fn url_through(&self, proxy: &Proxy) -> String {
        match self {
            Self::Redis(_) => proxy.url(),
            Self::Postgres(_) => Postgres::url_at(proxy.port()),
            Self::MySql(_) => MySql::url_at(proxy.port()),
        }
    }

    /// The bytes that stand for a part of an entry in a request.
    pub fn spelling(&self, text: &str) -> Vec<u8> {
        match self {
            Self::Redis(_) | Self::Postgres(_) => text.into(),
            Self::MySql(_) => MySql::in_hex(text),
        }
    }

    pub fn pause(&self) {
        match self {
            Self::Redis(redis) => redis.pause(),
            Self::Postgres(postgres) => postgres.pause(),
            Self::MySql(mysql) => mysql.pause(),
        }
    }

    pub fn resume(&self) {
        match self {
            Self::Redis(redis) => redis.resume(),
            Self::Postgres(postgres) => postgres.resume(),
            Self::MySql(mysql) => mysql.resume(),
        }
    }

    /// Crashes and comes back.
    pub fn restart(&mut self) {
        match self {
            Self::Redis(redis) => redis.restart(),
            Self::Postgres(postgres) => postgres.restart(),
            Self::MySql(mysql) => mysql.restart(),
        }
    }

    pub fn forgets_in_a_restart(&self) -> bool {
        matches!(self, Self::Redis(_))
    }

    /// Every key that it stores, even in a row that has expired.
    pub fn stored_keys(&self) -> Vec<String> {
        let keys = match self {
            Self::Redis(redis) => return redis.keys(),
            Self::Postgres(it) => it.query("SELECT convert_from(key, 'UTF8') FROM lock_records"),
            Self::MySql(it) => it.query("SELECT lock_key FROM lock_records"),
        };
        keys.lines().map(str::to_owned).collect()
    }

    /// The keys that are taken, each with the milliseconds until it expires.
    pub fn taken_keys(&self) -> Vec<(String, i64)> {
        let rows = match self {
            Self::Redis(redis) => {
                let with_ttl = |key: String| (key.clone(), redis.query(&["PTTL", &key]));
                return redis.keys().into_iter().map(with_ttl).collect();
            }
            Self::Postgres(postgres) => postgres.query(
                "SELECT convert_from(key, 'UTF8'), \
                   (extract(epoch FROM expires_at - now()) * 1000)::bigint \
                 FROM lock_records WHERE expires_at > now()",
            ),
            Self::MySql(mysql) => mysql.query(&format!(
                "SELECT lock_key, (expires_at - {0}) DIV 1000 FROM lock_records WHERE expires_at > {0}",
                MySql::NOW
            )),
        };
        let parse = |row: &str| {
            let (key, ttl) = row.split_once(['|', '\t']).expect("two columns");
            (key.to_owned(), ttl.parse().expect("a number"))
        };
        rows.lines().map(parse).collect()
    }
}

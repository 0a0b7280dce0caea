//! What the fault tests need from a store's server, so that each case is written once.
//!
//! A new store is an `impl Server` in a file here, and one line in [`on_every_store`].

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod redis;

use std::time::Duration;

use lock_testkit::{Clock, Proxy, Redis};

#[cfg(feature = "postgres")]
pub use postgres::Postgres;

/// A server of the test's own. Its methods look at it and harm it without the library.
pub trait Server: Sized + Send + Sync + 'static {
    /// Words in the error of a call to a server that is down.
    const DOWN: &str;
    /// Words in the error of a call whose login is refused.
    const LOGIN_REFUSED: &str;
    /// Words in the error of a call to a server that takes no writes.
    const READ_ONLY: &str;
    /// The `wait` that a call needs to get past connections that have all fallen silent.
    const WAIT_FOR_A_NEW_CONNECTION: Duration;

    fn start() -> Self;
    fn port(&self) -> u16;
    fn url_at(port: u16) -> String;

    fn url(&self) -> String {
        Self::url_at(self.port())
    }

    fn url_through(proxy: &Proxy) -> String {
        Self::url_at(proxy.port())
    }

    /// For a further check that only Redis allows.
    fn as_redis(&self) -> Option<&Redis> {
        None
    }

    // What it stores.

    fn keys(&self) -> Vec<String>;
    /// The key's holders and waiters, as they are stored.
    fn entries(&self, key: &str) -> Vec<String>;
    /// How long until the last of those expires. Zero if there is none.
    fn time_left(&self, key: &str) -> Duration;
    /// Bytes that every request for `key` contains.
    fn on_the_wire(&self, key: &str) -> Vec<u8> {
        key.into()
    }
    /// The bytes that stand for a part of an entry in a request.
    fn spelling(text: &str) -> Vec<u8> {
        text.into()
    }

    // What it has been asked since it started.

    /// The round trips that read or wrote locks.
    fn requests(&self) -> u64;
    /// Rises by one whenever a manager asks for a key that is taken.
    fn tries(&self) -> u64;
    /// Rises whenever a lock is renewed, and perhaps for other writes.
    fn renewals(&self) -> u64;
    /// How often a connection has subscribed to notices.
    fn subscriptions(&self) -> u64;
    /// How many managers have subscribed.
    fn subscribers(&self) -> usize;

    // Faults.

    fn delete(&self, key: &str);
    /// Call it before any manager connects.
    fn lose_notices(&self);
    /// Allows or refuses the user `app`, with the password `pw`. Returns the URL that logs in so.
    fn set_login(&self, is_allowed: bool) -> String;
    /// Makes it refuse writes, as a replica of the server at this port does.
    fn demote(&self, primary: u16);
    /// Closes the connections that carry requests.
    fn close_connections(&self);
    fn kill(&mut self);
    /// Comes back on the same port as a new server, with no locks.
    fn restart_empty(&mut self);
    /// Comes back on the same port as a new server, with the locks that it had.
    fn restart_with_its_locks(&mut self);

    // Clocks.

    fn start_on(clock: &Clock) -> Self;
    fn start_replica_on(&self, clock: &Clock) -> Self;
    /// Waits until this replica has all that `primary` has, and makes it a primary.
    fn take_over_from(&self, primary: &Self);
    /// Its time, in seconds since 1970.
    fn seconds(&self) -> u64;
}

/// Makes the tests `STORE::CASE` from functions `CASE<S: Server>()`, with the given test attribute.
/// A case that is left out is reported as dead code.
macro_rules! on_every_store {
    ($($list:tt)*) => {
        crate::servers::on_stores_with_notices!($($list)*);
        #[cfg(feature = "mysql")]
        crate::servers::on_store!(mysql, lock_testkit::MySql, $($list)*);
    };
}

/// For the cases that count a waiter's requests, or need a subscription.
macro_rules! on_stores_with_notices {
    ($($list:tt)*) => {
        crate::servers::on_store!(redis, lock_testkit::Redis, $($list)*);
        #[cfg(feature = "postgres")]
        crate::servers::on_store!(postgres, crate::servers::Postgres, $($list)*);
    };
}

macro_rules! on_store {
    ($store:ident, $server:ty, #[test]: $($(#[$only:meta])* $case:ident),* $(,)?) => {
        mod $store {
            $($(#[$only])*
            #[test]
            fn $case() {
                super::$case::<$server>();
            })*
        }
    };
    ($store:ident, $server:ty, #[$test:meta]: $($(#[$only:meta])* $case:ident),* $(,)?) => {
        mod $store {
            $($(#[$only])*
            #[$test]
            async fn $case() {
                super::$case::<$server>().await;
            })*
        }
    };
}

pub(crate) use {on_every_store, on_store, on_stores_with_notices};

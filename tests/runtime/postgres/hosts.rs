//! Which server a URL leads to.

use lock_testkit::{Proxy, eventually};

use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_host_hides_no_later_one_and_is_first_again_once_it_answers() {
    let (first, second) = (Postgres::start(), Postgres::start());
    let proxy = Proxy::to(first.port());
    proxy.silence();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", proxy.port(), second.port());
    let builder = LockManager::builder(format!("postgres://postgres@{hosts}/postgres"));
    let locks = builder.request_timeout(ms(6000)).connect().await.unwrap();
    // It needs three new connections, none of which may wait for the silent host.
    let _guard = within(ms(2900), "the lock is taken", hold(&locks, "k")).await;
    assert_eq!(second.keys(), ["k"]);

    proxy.heal();
    eventually("the second is left", async || backends(&second) == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn host_and_port_parameters_replace_those_before_the_path() {
    let postgres = Postgres::start();
    let (port, socket) = (postgres.port(), postgres.socket_directory().display());
    let encoded = socket.to_string().replace('/', "%2F");
    let closed = lock_testkit::Port::reserve();
    let closed = closed.number();
    for (number, (host, query, is_socket)) in [
        (format!("127.0.0.1:{port}"), format!("host={socket}"), "t"),
        (format!("127.0.0.1:{closed}"), format!("port={port}"), "f"),
        (String::new(), format!("host={socket}&port={port}"), "t"),
        (format!("{encoded}:{port}"), String::new(), "t"),
    ]
    .into_iter()
    .enumerate()
    {
        let url = format!("postgres://postgres@{host}/postgres?application_name={number}&{query}");
        let locks = patient(&url).await;
        take_and_free(&locks, "k").await;
        let seen = postgres.query(&format!(
            "SELECT DISTINCT client_addr IS NULL FROM pg_stat_activity \
             WHERE application_name = '{number}'"
        ));
        assert_eq!(seen, is_socket, "{url}");
    }
}

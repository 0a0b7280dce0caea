//! TLS, passwords and sockets.

use std::sync::{Arc, Mutex};

use lock_runtime::{Credentials, LockManagerBuilder};
use lock_testkit::{Flavour, Proxy};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::servers::Server;

struct Authority(CertifiedIssuer<'static, KeyPair>, tempfile::TempDir);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.distinguished_name).push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap());
        Self(issuer.unwrap(), tempfile::tempdir().unwrap())
    }

    fn file(&self, name: &str, pem: &str) -> String {
        let path = self.1.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    }

    /// The options for the three files, as both the server and the URL name them.
    fn files_for(&self, name: &str) -> [String; 3] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = certificate.signed_by(&key, &self.0).unwrap().pem();
        [
            format!("ssl-ca={}", self.file("ca", &self.0.pem())),
            format!("ssl-cert={}", self.file(name, &certificate)),
            format!(
                "ssl-key={}",
                self.file(&format!("{name}.key"), &key.serialize_pem())
            ),
        ]
    }
}

async fn outcome(builder: LockManagerBuilder) -> Result<(), LockError> {
    let locks = builder.request_timeout(LONG).connect().await?;
    locks.lock("k").wait(LONG).run(async |_| ()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_ssl_mode_checks_what_it_says() {
    let (authority, other) = (Authority::new(), Authority::new());
    let settings = authority.files_for("localhost").map(|it| format!("--{it}"));
    let server = MySql::start_as(Flavour::chosen(), &settings.each_ref().map(|it| &**it));
    server.query(
        "CREATE USER tls IDENTIFIED BY 'pw' REQUIRE SSL; CREATE USER known REQUIRE X509; \
         GRANT ALL ON test.* TO tls, known",
    );
    let as_user = |login: &str, host: &str, query: &str| {
        LockManager::builder(format!(
            "mysql://{login}@{host}:{}/test?{query}",
            server.port()
        ))
    };
    let at = |host, query: &str| as_user("tls:pw", host, query);
    let (client, [wrong, ..]) = (authority.files_for("client"), other.files_for("client"));
    let right = &client[0];

    for builder in [
        at("127.0.0.1", ""),
        at("127.0.0.1", "ssl-mode=REQUIRED"),
        at("localhost", &format!("ssl-mode=VERIFY_CA&{right}")),
        at("localhost", &format!("ssl-mode=VERIFY_IDENTITY&{right}")),
        at("localhost", "").tls_ca(authority.0.pem()),
        as_user("known", "localhost", &client.join("&")),
    ] {
        outcome(builder).await.unwrap();
    }
    for (builder, words) in [
        (at("localhost", "ssl-mode=DISABLED"), "Access denied"),
        (as_user("known", "localhost", right), "Access denied"),
        (at("localhost", "ssl-mode=VERIFY_IDENTITY"), "certificate"),
        (
            at("localhost", &format!("ssl-mode=REQUIRED&{wrong}")),
            "certificate",
        ),
        (at("127.0.0.1", right), "not valid for name"),
        (at("localhost", "").tls_ca(other.0.pem()), "certificate"),
    ] {
        assert_unavailable(outcome(builder).await, words);
    }
    let missing = outcome(at("localhost", "ssl-ca=/nowhere"))
        .await
        .unwrap_err();
    assert!(
        missing.to_string().contains("ssl-ca: can't read"),
        "{missing}"
    );
}

#[tokio::test]
async fn a_server_without_tls_is_seldom_asked_for_it_and_refused_if_it_is_required() {
    let server = MySql::start();
    let required = try_connect(&format!("{}?ssl-mode=REQUIRED", server.url())).await;
    assert_unavailable(required, "offers no TLS");

    let proxy = Proxy::to(server.port());
    take_and_free(&patient(&MySql::url_at(proxy.port())).await, "k").await;
    let settled = async || proxy.open_connections() == 0;
    eventually("its connections are closed", settled).await;
    // One that is broken off, the first check, the caller's and the watchdog's.
    assert!(proxy.accepted() <= 5, "{}", proxy.accepted());
}

#[tokio::test]
async fn it_reaches_a_unix_socket() {
    let server = MySql::start();
    let socket = server.path("socket");
    let url = format!("mariadb://root@localhost/test?socket={}", socket.display());
    take_and_free(&patient(&url).await, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_survives_a_change_of_password_and_no_error_shows_one() {
    let server = MySql::start();
    server.query("CREATE USER app IDENTIFIED BY 's3cr-1'; GRANT ALL ON test.* TO app");
    let url = server.url().replace("root@", "app:s3cr-0@");
    let error = try_connect(&url).await.unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(!error.is_transient(), "{shown}");
    assert!(
        shown.contains("Access denied") && !shown.contains("s3cr"),
        "{shown}"
    );

    let password = Arc::new(Mutex::new("s3cr-1"));
    let current = password.clone();
    let provider = move || {
        let credentials = Credentials::new("app", *current.lock().unwrap());
        std::future::ready(Ok::<_, String>(credentials))
    };
    let locks = LockManager::builder(url)
        .credentials(provider)
        .connect()
        .await
        .unwrap();
    let guard = locks.lock("k").lease(ms(4000)).acquire().await.unwrap();
    server.query("ALTER USER app IDENTIFIED BY 's3cr-2'");
    server.close_connections();
    // The provider lags behind the server for a moment, which ends no wait.
    let (waiter, rival) = (
        spawn_waiter(locks.lock("other")),
        patient(&server.url()).await,
    );
    stays_busy(rival.lock("k"), ms(300)).await;
    *password.lock().unwrap() = "s3cr-2";
    waiter.await.unwrap().release().await.unwrap();
    stays_busy(rival.lock("k"), ms(4000)).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_user_that_has_too_many_connections_is_let_in_when_one_closes() {
    let server = MySql::start();
    server.query("CREATE USER app WITH MAX_USER_CONNECTIONS 1; GRANT ALL ON test.* TO app");
    let builder = LockManager::builder(server.url().replace("root@", "app@"));
    let _hog = builder.clone().connect_lazy().unwrap();
    let sessions = "COUNT(*) FROM information_schema.processlist WHERE user = 'app'";
    eventually("it has the connection", async || {
        number(&server, sessions) > 0
    })
    .await;
    let locks = builder.connect_lazy().unwrap();
    let waiter = spawn_waiter(locks.lock("k"));
    assert_unavailable(
        locks.lock("j").wait(ms(500)).acquire().await,
        "max_user_connections",
    );
    server.query("ALTER USER app WITH MAX_USER_CONNECTIONS 9");
    waiter.await.unwrap().release().await.unwrap();
}

//! TLS with a private CA and client certificates.

use lock_runtime::{LockError, LockManager};
use lock_testkit::{Port, Redis};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::whole_cycle;
use crate::support::*;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for 127.0.0.1, and its key.
    fn issue(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }
}

#[tokio::test]
async fn only_the_right_authority_name_and_identity_get_through() {
    let (authority, directory, port) = (
        Authority::new(),
        tempfile::tempdir().unwrap(),
        Port::reserve(),
    );
    let file = |name: &str, pem: &str| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        directory.path().join(name).display().to_string()
    };
    let (certificate, key) = authority.issue();
    let port = port.number().to_string();
    let _redis = Redis::start_with(&[
        "--tls-port",
        &port,
        "--tls-ca-cert-file",
        &file("ca", &authority.0.pem()),
        "--tls-cert-file",
        &file("certificate", &certificate),
        "--tls-key-file",
        &file("key", &key),
    ]);

    let (certificate, key) = authority.issue();
    let at = |host| LockManager::builder(format!("rediss://{host}:{port}"));
    let known = |host| at(host).tls_identity(&*certificate, &*key);
    let trusting = known("127.0.0.1").tls_ca(authority.0.pem());
    let locks = trusting.clone().connect().await.unwrap();
    whole_cycle(&locks, &trusting.connect().await.unwrap(), "k").await;

    let stranger = Authority::new().0.pem();
    assert_unavailable(known("127.0.0.1").connect().await, "certificate");
    assert_unavailable(
        known("127.0.0.1").tls_ca(stranger).connect().await,
        "certificate",
    );
    assert_unavailable(
        known("localhost").tls_ca(authority.0.pem()).connect().await,
        "name",
    );
    assert_unavailable(
        at("127.0.0.1").tls_ca(authority.0.pem()).connect().await,
        "",
    );
    assert_unavailable(LockManager::connect(format!("127.0.0.1:{port}")).await, "");
}

#[tokio::test]
async fn unusable_certificates_are_refused_before_connecting() {
    let redis = Redis::start();
    let secure = || LockManager::builder(format!("rediss://{}", redis.address()));
    let (certificate, _) = Authority::new().issue();
    let mistakes = [
        (secure().tls_ca("ca.pem"), "not its path"),
        (
            secure().tls_identity(&*certificate, "key.pem"),
            "no private key",
        ),
        (
            LockManager::builder(redis.url()).tls_ca(certificate),
            "write rediss://",
        ),
    ];
    for (builder, words) in mistakes {
        let error = builder.connect().await.unwrap_err();
        let is_expected =
            matches!(&error, LockError::Config { reason, .. } if reason.contains(words));
        assert!(is_expected, "{error}");
    }
}

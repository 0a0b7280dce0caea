//! The PEM files.

use lock_testkit::{Port, Redis};

use crate::ask;
use crate::terminal::Terminal;

#[test]
fn the_files_open_a_server_that_wants_a_client_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name).display().to_string();
    let (cert, key) = (&path("cert.pem"), &path("key.pem"));
    // One certificate plays the authority, the server and the client.
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(cert, identity.cert.pem()).unwrap();
    std::fs::write(key, identity.signing_key.serialize_pem()).unwrap();
    let reserved = Port::reserve();
    let port = &reserved.number().to_string();
    let settings = [
        ["--tls-port", port],
        ["--tls-ca-cert-file", cert],
        ["--tls-cert-file", cert],
        ["--tls-key-file", key],
    ];
    let _redis = Redis::start_with(settings.as_flattened());

    let url = format!("rediss://127.0.0.1:{port}");
    let piped = format!("--tls-ca <(cat {cert}) --tls-cert {cert} --tls-key <(cat {key})");
    let script = format!("lockctl run job {piped} -- true; echo [code $?]");
    assert_eq!(Terminal::run(&url, &script, "").value("code"), "0");

    let list = |flags: &[[&str; 2]]| ask(&url, &[&["list"], flags.as_flattened()].concat());
    let (ca, cert, key) = (["--tls-ca", cert], ["--tls-cert", cert], ["--tls-key", key]);
    assert_eq!(list(&[ca, cert, key]).success(), "no locks are taken\n");
    list(&[ca]).fails(69, "Redis is unavailable");
    list(&[ca, cert]).fails(2, "both --tls-cert and --tls-key");
    list(&[["--tls-ca", "missing.pem"]]).fails(2, "can't read missing.pem");
}

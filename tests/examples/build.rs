//! Finds the examples. Cargo doesn't build them for `--test examples`, so this asks it to.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

static ARTIFACTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--examples",
        "--message-format=json-render-diagnostics",
    ]);
    // After `cargo test --workspace --all-features`, the same selection finds nothing to do.
    match cfg!(feature = "service") {
        true => cargo.args(["--workspace", "--all-features"]),
        false => cargo.args(["--package=lock-examples", "--features=service"]),
    };
    cargo.args(cfg!(not(debug_assertions)).then_some("--release"));
    // Cargo set these for this test, and some build scripts would run again on seeing them.
    for (name, _) in std::env::vars_os() {
        let is_ours = |start| name.to_string_lossy().starts_with(start);
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].into_iter().any(is_ours) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.stderr(Stdio::piped()).output().expect("cargo runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages
        .collect::<Result<_, _>>()
        .expect("cargo prints JSON")
});

pub fn executable(example: &str) -> PathBuf {
    let mut named = ARTIFACTS
        .iter()
        .filter(|artifact| artifact["target"]["name"] == example);
    let path = named.find_map(|artifact| artifact["executable"].as_str());
    path.expect("cargo built the example").into()
}

"""Compiles the same functions under our attribute, under tracing's, and under none."""

import json
import shutil
import time
from collections import defaultdict

from .drivers import ROOT, WORK, output_of
from .plan import Row
from .session import Session

FUNCTIONS = 200

ATTRIBUTES = {
    "ours": '#[lock_runtime::distributed_lock(key = "lock:N:<id>", lease = "30s", wait = "5s")]',
    "instrument": "#[tracing::instrument]",
    "plain": "",
}

MANIFEST = f"""
[workspace]

[package]
name = "compile-time"
edition = "2024"

[dependencies]
lock-runtime = {{ path = {json.dumps(str(ROOT / "lock-runtime"), ensure_ascii=False)} }}
tracing = "0.1"

[profile.dev]
incremental = false
"""

FUNCTION = """
async fn claim_N(id: u64, user: &str) -> Result<u64, lock_runtime::LockError> {
    std::future::ready(()).await;
    Ok(id + user.len() as u64 + N)
}
"""

# An async fn that nothing can poll is never turned into code.
CALL = """
    let _ = std::hint::black_box(Box::pin(claim_N(1, "user")) as Call);"""

MAIN = """
type Call = std::pin::Pin<Box<dyn Future<Output = Result<u64, lock_runtime::LockError>> + Send>>;

fn main() {CALLS
}
"""


def repeated(text: str) -> str:
    return "".join(text.replace("N", str(number)) for number in range(FUNCTIONS))


def measure(session: Session) -> Row:
    package = WORK / "compile-time"
    programs = package / "src" / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    (package / "Cargo.toml").write_text(MANIFEST)
    shutil.copy(ROOT / "Cargo.lock", package)
    for name, attribute in ATTRIBUTES.items():
        source = repeated(attribute + FUNCTION) + MAIN.replace("CALLS", repeated(CALL))
        (programs / f"{name}.rs").write_text(source)

    def seconds_to_build(name: str) -> float:
        (programs / f"{name}.rs").touch()
        began = time.perf_counter()
        output_of("cargo", "build", "--quiet", "--bin", name, cwd=package)
        return time.perf_counter() - began

    # This builds the dependencies, which are not timed.
    seconds_to_build("plain")
    row: Row = defaultdict(list)
    for name in session.interleaved(list(ATTRIBUTES)):
        row[name].append({"seconds": seconds_to_build(name)})
    return row

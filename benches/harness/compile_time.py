"""Compiles the same functions under our attribute, under tracing's, and under none."""

import json
import shutil
import time

from .drivers import ROOT, WORK, output_of
from .plan import CONTENDERS, OURS, Contender
from .results import Sample
from .stage import Stage

FUNCTIONS = 200
PACKAGE = WORK / "compile-time"
PROGRAMS = PACKAGE / "src" / "bin"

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


def seconds_to_build(name: str) -> float:
    (PROGRAMS / f"{name}.rs").touch()
    began = time.perf_counter()
    output_of("cargo", "build", "--quiet", "--bin", name, cwd=PACKAGE)
    return time.perf_counter() - began


def prepare() -> None:
    """Writes the programs and builds their dependencies, which are not timed."""
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    (PACKAGE / "Cargo.toml").write_text(MANIFEST)
    shutil.copy(ROOT / "Cargo.lock", PACKAGE)
    for name, attribute in ATTRIBUTES.items():
        source = repeated(attribute + FUNCTION) + MAIN.replace("CALLS", repeated(CALL))
        (PROGRAMS / f"{name}.rs").write_text(source)
    seconds_to_build("plain")


def measure(stage: Stage) -> None:
    def one_round(_: Contender) -> Sample:
        return {name: seconds_to_build(name) for name in ATTRIBUTES}

    # A baseline is a program that is already built.
    stage.contenders = [CONTENDERS[OURS]]
    stage.repeat(one_round)

"""What a run was made with."""

import os
import platform
import re
from pathlib import Path

from .drivers import REDISSON, ROOT, output_of
from .plan import Language


def find(pattern: str, path: Path) -> str:
    found = re.search(pattern, path.read_text())
    return found[1] if found else "unknown"


def describe(languages: set[Language]) -> dict[str, str]:
    def crate(name: str) -> str:
        return (
            name + " " + find(f'name = "{name}"\nversion = "(.+)"', ROOT / "Cargo.lock")
        )

    def module(name: str) -> str:
        return (
            name + " " + find(rf"/{name}(?:/v\d+)? v(\S+)", ROOT / "benches/go/go.mod")
        )

    cpu = find(r"model name\s*: (.+)", Path("/proc/cpuinfo"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    names = "lock-runtime rslock redis tokio tokio-postgres mysql_async"
    crates = map(crate, names.split())
    facts = {
        "Machine": f"{os.cpu_count()} cores of {cpu}, {memory:.0f} GiB, {platform.system()}",
        "Rust": f"rustc {output_of('rustc', '--version').split()[1]}, {', '.join(crates)}",
    }
    if "java" in languages:
        java = " ".join(output_of("java", "--version").split()[:2])
        facts["Java"] = f"{java}, Redisson {REDISSON}"
    if "go" in languages:
        modules = map(module, ["redsync", "go-redis", "rueidis"])
        facts["Go"] = f"{output_of('go', 'env', 'GOVERSION')}, {', '.join(modules)}"
    return facts

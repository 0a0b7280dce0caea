"""The command line of scripts/bench."""

import argparse
import fnmatch
import json
import resource
import signal
import sys
import time
from collections.abc import Iterable

from . import chart, tables, versions
from .drivers import ROOT, WORK, BenchError, build
from .measure import measure, warm_up_java
from .plan import CONTENDERS, LOADS, OURS, TITLES, Results
from .session import Session, note

PAGE = ROOT / "docs" / "benchmarks.md"
BEGIN, END = "<!-- scripts/bench writes from here -->", "<!-- to here -->"
LAST_FULL_RUN = WORK / "last-full-run.json"


def pick(patterns: str, names: Iterable[str]) -> list[str]:
    known, picked = list(names), set()
    for pattern in patterns.split(","):
        matches = fnmatch.filter(known, pattern.strip())
        if not matches:
            raise argparse.ArgumentTypeError(
                f"{pattern!r} matches none of: {', '.join(known)}"
            )
        picked.update(matches)
    return [name for name in known if name in picked]


def parse_arguments() -> argparse.Namespace:
    rows = "\n".join(f"  {name:<19}{title}" for name, title in TITLES.items())
    contenders = "\n".join(f"  {name:<19}{it.label}" for name, it in CONTENDERS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Benchmarks lock-runtime beside its peers, on a Redis that it starts.",
        epilog=f"rows:\n{rows}\n\ncontenders:\n{contenders}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--rows",
        default="*",
        type=lambda text: pick(text, TITLES),
        help="such as 'single,hot*'",
    )
    add(
        "--contenders",
        default="*",
        type=lambda text: pick(f"{OURS},{text}", CONTENDERS),
        help="who runs beside ours; 'floor,rslock*' needs no Java or Go",
    )
    add("--rounds", default=3, type=int, help="default 3")
    add("--seconds", default=1.0, type=float, help="of each round; default 1")
    add("--warm-up", default=30.0, type=float, help="seconds for each JVM; default 30")
    add(
        "--write",
        action="store_true",
        help="put a full run into docs/benchmarks.md and its chart",
    )
    add(
        "--rewrite",
        action="store_true",
        help="do so from the last full run, without measuring",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0.1 <= arguments.seconds <= 30:
        parser.error("--rounds must be at least 1, and --seconds from 0.1 to 30")
    if not 1 <= arguments.warm_up <= 600:
        parser.error("--warm-up must be from 1 to 600")
    if arguments.write and not is_full(arguments):
        parser.error("--write needs all rows and contenders, as the page shows one run")
    return arguments


def is_full(arguments: argparse.Namespace) -> bool:
    return (len(arguments.rows), len(arguments.contenders)) == (
        len(TITLES),
        len(CONTENDERS),
    )


def run(arguments: argparse.Namespace) -> tuple[Results, dict[str, str]]:
    has_peers = any(
        row in LOADS or row in ("handover", "requests") for row in arguments.rows
    )
    contenders = [
        CONTENDERS[name] for name in (arguments.contenders if has_peers else [OURS])
    ]
    for contender in contenders:
        build(contender.language)
    # Each Redisson client opens 25 connections.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    session = Session(contenders, arguments.rounds, arguments.seconds)
    began = time.monotonic()
    results: Results = {}
    with session.cleanup:
        session.facts = versions.describe(session)
        if any(contender.language == "java" for contender in contenders):
            for process in range(2 if "handover" in arguments.rows else 1):
                note(f"[{time.monotonic() - began:3.0f} s] warming up a JVM")
                warm_up_java(session, arguments.warm_up, process)
        for row in arguments.rows:
            note(f"[{time.monotonic() - began:3.0f} s] {row}")
            results[row] = measure(session, row)
            print(tables.figures(row, results[row]), end="\n\n", flush=True)
    note(f"[{time.monotonic() - began:3.0f} s] done")
    return results, session.facts


def write_page() -> None:
    if not LAST_FULL_RUN.exists():
        raise BenchError("there has been no full run; use --write")
    results, facts = json.loads(LAST_FULL_RUN.read_text())
    before, _, rest = PAGE.read_text().partition(BEGIN)
    if END not in rest:
        raise BenchError(f"{PAGE} has lost its markers, {BEGIN} and {END}")
    after = rest.partition(END)[2]
    PAGE.write_text(f"{before}{BEGIN}\n\n{tables.page(results, facts)}\n\n{END}{after}")
    PAGE.with_suffix(".svg").write_text(chart.draw(results))


def main() -> None:
    arguments = parse_arguments()
    if sys.platform != "linux":
        raise BenchError("it reads /proc, so it runs only on Linux")
    # So that the server and the drivers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    WORK.mkdir(parents=True, exist_ok=True)
    if not arguments.rewrite:
        results, facts = run(arguments)
        if is_full(arguments):
            LAST_FULL_RUN.write_text(json.dumps([results, facts]))
        print(tables.verdicts(results))
    if arguments.write or arguments.rewrite:
        write_page()


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"scripts/bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

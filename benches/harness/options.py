"""The command line of scripts/bench."""

import argparse
import fnmatch
import shutil
from collections.abc import Iterable
from pathlib import Path

from .plan import BASELINE, CONTENDERS, HELD_LEASE_S, OURS, PLANS, Contender, Plan
from .session import Settings

# The time limit is checked between rounds, so it leaves room for a round and for the clean-up.
DEFAULT_LIMIT_S = 585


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


def program(path: str) -> str:
    absolute = str(Path(path).resolve())
    if not shutil.which(absolute):
        raise argparse.ArgumentTypeError(f"{path} is not a program")
    return absolute


def new_parser() -> argparse.ArgumentParser:
    choices = {name: it.label for name, it in CONTENDERS.items() if name != BASELINE}
    rows = "\n".join(f"  {name:<19}{plan.title}" for name, plan in PLANS.items())
    contenders = "\n".join(f"  {name:<19}{label}" for name, label in choices.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Benchmarks lock-runtime beside its peers, on servers that it starts.",
        epilog=f"rows:\n{rows}\n\ncontenders:\n{contenders}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", type=lambda text: pick(text, PLANS), help="such as 'single,hot*'")
    add(
        "--contenders",
        type=lambda text: pick(text, choices),
        help="who runs beside ours in every round; 'floor,rslock*' needs no Java or Go",
    )
    add(
        "--quick",
        action="store_true",
        help="for tuning: rounds of half the length, beside each row's closest rivals, with no Java",
    )
    add(
        "--baseline",
        type=program,
        metavar="PATH",
        help="another build of the Rust driver, as from benches/rust/build-against",
    )
    add("--rounds", type=int, help="for every row; by default each has its own number")
    add(
        "--seconds",
        type=float,
        help="of each round, and more where keys are shared; default 1",
    )
    add(
        "--crowd",
        default=1000,
        type=int,
        help="how many wait for the key; default 1000",
    )
    add("--warm-up", default=30.0, type=float, help="seconds for the JVM; default 30")
    add(
        "--limit",
        default=DEFAULT_LIMIT_S,
        type=float,
        help=f"seconds after which no row or round starts; default {DEFAULT_LIMIT_S}",
    )
    add("--build", action="store_true", help="build what the run needs, and stop")
    add(
        "--write",
        action="store_true",
        help="put a full run into the docs and the README",
    )
    add(
        "--resume",
        action="store_true",
        help="keep the last full run, and measure only its missing and failed rows",
    )
    add(
        "--rewrite",
        action="store_true",
        help="write the last full run, measuring nothing",
    )
    return parser


class Options:
    def __init__(self) -> None:
        parser = new_parser()
        given = parser.parse_args()
        seconds = 0.5 if given.quick else 1.0
        self.settings = Settings(
            rounds=given.rounds,
            seconds=seconds if given.seconds is None else given.seconds,
            warm_up_s=given.warm_up,
            limit_s=given.limit,
            crowd=given.crowd,
            hold_s=HELD_LEASE_S * (0.5 if given.quick else 2),
            baseline=given.baseline,
        )
        self.rows: list[str] = given.rows or list(PLANS)
        self.is_full = not (
            given.rows or given.contenders or given.quick or given.baseline
        )
        self.only_build: bool = given.build
        self.write: bool = given.write
        self.resume: bool = given.resume
        self.rewrite: bool = given.rewrite
        self._quick: bool = given.quick
        self._chosen: list[str] | None = given.contenders

        too_few = given.rounds is not None and given.rounds < 1
        if too_few or not 0.1 <= self.settings.seconds <= 30:
            parser.error("--rounds must be at least 1, and --seconds from 0.1 to 30")
        if not 1 <= given.warm_up <= 600:
            parser.error("--warm-up must be from 1 to 600")
        if not 2 <= given.crowd <= 10_000:
            parser.error("--crowd must be from 2 to 10000")
        if (self.write or self.resume) and not self.is_full:
            parser.error(
                "--write and --resume are for a full run, "
                "with no --rows, --contenders, --quick or --baseline"
            )

    def line_up(self, plan: Plan) -> tuple[list[Contender], set[str]]:
        """The contenders of a row, and the names of those that run only its first round."""
        names, once = {OURS}, set[str]()
        if self.settings.baseline:
            names.add(BASELINE)
        if self._chosen:
            names.update(self._chosen)
        elif self._quick:
            names.update(it for it in plan.rivals if CONTENDERS[it].language != "java")
        else:
            names.update(plan.rivals, plan.others)
            once.update(plan.others)
        chosen = [it for it in CONTENDERS.values() if it.name in names]
        return [it for it in chosen if plan.admits(it)], once

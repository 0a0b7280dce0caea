"""The project's speed targets, judged on the medians of one run."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from .plan import (
    CONTENDERS,
    FLOOR,
    HELD_LOCKS,
    LOADS,
    OURS,
    WAITING_CLIENTS,
    WAITING_TASKS,
    Row,
)

# What "level", "flat" and "linear" allow for noise.
LEVEL, FLAT, LINEAR = 0.95, 1.25, 1.5


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    relation: Literal["≥", "≤", "<"]
    # None for a figure that is shown with no target.
    bound: float | None
    unit: str = "×"

    @property
    def met(self) -> bool | None:
        if self.bound is None:
            return None
        if self.relation == "<":
            return self.value < self.bound
        return (
            self.value >= self.bound
            if self.relation == "≥"
            else self.value <= self.bound
        )


def median(row: Row, name: str, figure: str) -> float:
    return statistics.median(sample[figure] for sample in row[name])


def ratio(row: Row, figure: str, name: str, other: str) -> float:
    below = median(row, other, figure)
    return median(row, name, figure) / below if below else math.inf


def peers(row: Row) -> list[str]:
    return [name for name in row if name not in (OURS, FLOOR)]


def fastest_peer(row: Row) -> str | None:
    return max(peers(row), key=lambda name: median(row, name, "rate"), default=None)


def judge_load(name: str, row: Row) -> Iterator[Verdict]:
    load, kind = LOADS[name], name.removesuffix("-delay")
    best = fastest_peer(row)
    if best:
        bound = {
            "distinct": 1.5,
            "hot": 30,
            "hot-body": 1.15,
            "spread-body": LEVEL,
        }.get(kind)
        what = f"rate ÷ best peer's ({CONTENDERS[best].label})"
        yield Verdict(what, ratio(row, "rate", OURS, best), "≥", bound)
    if FLOOR in row:
        bound = {"single": 0.9, "distinct": 0.8}[kind]
        yield Verdict("rate ÷ floor's", ratio(row, "rate", OURS, FLOOR), "≥", bound)

    if kind == "hot" and best:
        yield Verdict(
            "longest wait ÷ that peer's", ratio(row, "longest_ms", OURS, best), "≤", 0.1
        )
    if kind == "hot-body":
        perfect_ms = (load.clients * load.tasks_each - 1) * load.body_us / 1000
        what = f"longest wait ÷ a perfect queue's ({perfect_ms:g} ms)"
        yield Verdict(what, median(row, OURS, "longest_ms") / perfect_ms, "<", 2)
    unfair = [peer for peer in peers(row) if not CONTENDERS[peer].fair]
    if kind.startswith("spread") and unfair:
        kindest = min(unfair, key=lambda peer: median(row, peer, "longest_ms"))
        what = (
            f"longest wait ÷ the least of any unfair peer ({CONTENDERS[kindest].label})"
        )
        bound = 0.25 if load.body_us else None
        yield Verdict(what, ratio(row, "longest_ms", OURS, kindest), "≤", bound)


def judge_handover(row: Row) -> Iterator[Verdict]:
    if peers(row):
        best = min(peers(row), key=lambda name: median(row, name, "median_ms"))
        what = f"time ÷ best peer's ({CONTENDERS[best].label})"
        yield Verdict(what, ratio(row, "median_ms", OURS, best), "≤", 1)


def judge_requests(row: Row) -> Iterator[Verdict]:
    fewest, *more = [median(row, OURS, str(clients)) for clients in WAITING_CLIENTS]
    what = f"most, up to {WAITING_CLIENTS[-1]} clients ÷ with {WAITING_CLIENTS[0]}"
    yield Verdict(what, max(more) / fewest, "≤", FLAT)


def judge_held(row: Row) -> Iterator[Verdict]:
    few, many = HELD_LOCKS
    [small], [large] = row[str(few)], row[str(many)]
    yield Verdict(f"lost, of {many:,}", large["lost"], "≤", 0, unit="")
    yield Verdict(
        "memory for each, in the process", large["bytes"], "<", 1024, unit=" B"
    )
    cost = (large["process_us"] + large["redis_us"]) / (
        small["process_us"] + small["redis_us"]
    )
    yield Verdict(f"CPU for each of {many:,} ÷ of {few:,}", cost, "≤", LINEAR)


def judge_waiters(row: Row) -> Iterator[Verdict]:
    few, many = WAITING_TASKS
    cost = ratio(row, "task_us", str(many), str(few))
    yield Verdict(f"time for each of {many:,} ÷ of {few:,}", cost, "≤", LINEAR)


def judge_compile(row: Row) -> Iterator[Verdict]:
    cost = ratio(row, "seconds", OURS, "instrument")
    yield Verdict("time ÷ with `#[tracing::instrument]`", cost, "≤", 1.5)


JUDGES: dict[str, Callable[[Row], Iterator[Verdict]]] = {
    "handover": judge_handover,
    "requests": judge_requests,
    "held": judge_held,
    "waiters": judge_waiters,
    "compile": judge_compile,
}


def judge(name: str, row: Row) -> list[Verdict]:
    return list(judge_load(name, row) if name in LOADS else JUDGES[name](row))

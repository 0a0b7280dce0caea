"""The project's speed targets. A ratio is taken within each round, and judged by its median."""

import operator
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from .plan import (
    BASELINE,
    CONTENDERS,
    CROWDS_ON_MYSQL,
    CROWDS_ON_POSTGRES,
    FAIR,
    HELD_LOCKS,
    OURS,
    PLANS,
    RECOVERY_S,
    SMALL_CROWD,
    UNAWAITED,
    WAITING_TASKS,
    Load,
)
from .results import Row, divided

# What "linear" allows for noise.
LINEAR = 1.5

# The least ratios of our rate to the best peer's, and to that of one named contender. Those for
# "single" and "hot", and the bytes for a lock, are the figures of version 0.1.1.
OVER_BEST_PEER = {
    "single": 0.6,
    "single-delay": 0.95,
    "distinct": 1.8,
    "hot": 24.5,
    "hot-body": 1.15,
    "hot-body-delay": 1.15,
    "spread-body": 0.95,
    "spread-body-delay": 1.05,
    "pg-distinct": 2.2,
    "pg-hot": 10,
    "my-distinct": 1,
    "my-hot": 10,
}
UNAWAITED_OVER_BEST_PEER = {"single": 1.0, "single-delay": 1.7}
OVER_NAMED: dict[str, tuple[str, float | None]] = {
    "single": ("floor", None),
    "distinct": ("floor", None),
    "spread": (FAIR, 3),
    "pg-single": ("pg-floor", 1.0),
    "my-single": ("my-floor", 0.6),
}
MOST_BYTES_FOR_A_LOCK = 1740

# The figure of each other row in which ours is compared with a baseline. Less is better.
HEADLINES = {
    "handover": ("time", "median_ms"),
    "crowd": ("Redis CPU for a hand-over", "large_us"),
    "largest-crowd": ("time until all have entered", "all_in_s"),
    "stall": ("time until the first body", "first_s"),
    "permits": ("Redis CPU", "redis_s"),
    "held": ("memory", f"bytes_{HELD_LOCKS[-1]}"),
    "pg-crowd": ("log", f"log_{CROWDS_ON_POSTGRES[0]}"),
    "pg-stall": ("time until the first body", "first_s"),
    "my-crowd": ("binary log", f"log_{CROWDS_ON_MYSQL[0]}"),
    "waiters": ("time", str(WAITING_TASKS[-1])),
}

RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Verdict:
    what: str
    # One for each round.
    values: list[float]
    relation: Literal["≥", "≤", "<"]
    # None for a figure that is shown with no target.
    bound: float | None
    unit: str = "×"

    def reaches(self, bound: float) -> bool:
        return bool(RELATIONS[self.relation](statistics.median(self.values), bound))


def never(what: str, row: Row, figure: str) -> Verdict:
    """A count that must be zero in every round, not only in the median one."""
    return Verdict(what, [sum(row.values(OURS, figure))], "≤", 0, unit="")


def judge_rates(name: str, row: Row) -> Iterator[Verdict]:
    if best := row.fastest_peer():
        what = f"rate ÷ best peer's ({CONTENDERS[best].label})"
        bound = OVER_BEST_PEER.get(name)
        yield Verdict(what, row.ratios("rate", OURS, best), "≥", bound)
        if UNAWAITED in row.samples:
            what = "the same with `await_release = false`"
            bound = UNAWAITED_OVER_BEST_PEER.get(name)
            yield Verdict(what, row.ratios("rate", UNAWAITED, best), "≥", bound)
    other, bound = OVER_NAMED.get(name, ("", None))
    if other in row.samples:
        what = f"rate ÷ that of {CONTENDERS[other].label}"
        yield Verdict(what, row.ratios("rate", OURS, other), "≥", bound)


def judge_waits(name: str, load: Load, row: Row) -> Iterator[Verdict]:
    kind, best = name.removesuffix("-delay"), row.fastest_peer()
    if kind in ("hot", "zipf") and best:
        ratios = row.ratios("longest_ms", OURS, best)
        bound = 0.1 if kind == "hot" else None
        yield Verdict("longest wait ÷ that peer's", ratios, "≤", bound)
    if kind == "hot-body":
        perfect_ms = (load.clients * load.tasks_each - 1) * load.body_us / 1000
        what = f"longest wait ÷ a perfect queue's ({perfect_ms:g} ms)"
        ratios = [wait / perfect_ms for wait in row.values(OURS, "longest_ms")]
        yield Verdict(what, ratios, "<", 2)
    unfair = [peer for peer in row.peers() if not CONTENDERS[peer].fair]
    if kind.startswith("spread") and unfair:
        kindest = min(unfair, key=lambda peer: row.median(peer, "longest_ms"))
        least = row.median(kindest, "longest_ms")
        label = CONTENDERS[kindest].label
        what = f"longest wait ÷ the least of any unfair peer ({label})"
        ratios = [wait / least for wait in row.values(OURS, "longest_ms")]
        yield Verdict(what, ratios, "≤", 0.25 if load.body_us else None)


def judge_handover(row: Row) -> Iterator[Verdict]:
    if best := row.quickest_notified_peer():
        what = f"time ÷ best notified peer's ({CONTENDERS[best].label})"
        yield Verdict(what, row.ratios("median_ms", OURS, best), "≤", 0.8)


def judge_crowd(row: Row) -> Iterator[Verdict]:
    size = f"{row.median(OURS, 'size'):,.0f}"
    busy, all_in = row.values(OURS, "busy_percent"), row.values(OURS, "all_in_s")
    yield Verdict(f"Redis CPU while {size} wait", busy, "<", 7, unit="%")
    yield Verdict("from the release until all have entered", all_in, "≤", 3, unit=" s")
    yield never("times that a bystander lost its 3 s lease", row, "bystander_lost")
    growth = divided(row.values(OURS, "large_us"), row.values(OURS, "small_us"))
    what = f"Redis CPU for a hand-over, {size} waiting ÷ {SMALL_CROWD}"
    yield Verdict(what, growth, "≤", 2)


def judge_permits(row: Row) -> Iterator[Verdict]:
    yield Verdict("Redis CPU", row.values(OURS, "redis_s"), "<", 1, unit=" s")


def judge_largest_crowd(row: Row) -> Iterator[Verdict]:
    # A round in which some did not enter has failed the row.
    yield Verdict("rounds in which all entered", [len(row.samples[OURS])], "≥", 3, "")
    yield never("times that a bystander lost its 3 s lease", row, "bystander_lost")


def judge_stall(row: Row) -> Iterator[Verdict]:
    what = f"rate from {RECOVERY_S - 2} s after it ÷ the earlier rate"
    yield Verdict(what, row.values(OURS, "recovered"), "≥", 0.9)
    yield never("times that a bystander lost its lock", row, "bystander_lost")


def judge_crowd_on_postgres(row: Row) -> Iterator[Verdict]:
    few, many = CROWDS_ON_POSTGRES
    log = row.values(OURS, f"log_{few}")
    yield Verdict(f"log while {few} wait", log, "<", 450, unit=" kB/s")
    all_in = row.values(OURS, f"all_in_{many}")
    yield Verdict(f"until all of {many} have entered", all_in, "≤", 10, unit=" s")


def judge_crowd_on_mysql(row: Row) -> Iterator[Verdict]:
    few = CROWDS_ON_MYSQL[0]
    yield never(f"served out of turn, of {few}", row, f"overtakers_{few}")


def judge_held(row: Row) -> Iterator[Verdict]:
    few, many = HELD_LOCKS
    samples = row.samples[OURS]
    watched = samples[0]["seconds"]
    yield never(f"lost in {watched:g} s, of {many:,}", row, f"lost_{many}")
    memory = row.values(OURS, f"bytes_{many}")
    what = "memory for each, in the process"
    yield Verdict(what, memory, "≤", MOST_BYTES_FOR_A_LOCK, unit=" B")
    small, large = (
        [it[f"process_us_{n}"] + it[f"redis_us_{n}"] for it in samples]
        for n in HELD_LOCKS
    )
    cost = divided(large, small)
    yield Verdict(f"CPU for each of {many:,} ÷ of {few:,}", cost, "≤", LINEAR)


def judge_waiters(row: Row) -> Iterator[Verdict]:
    few, many = WAITING_TASKS
    cost = divided(row.values(OURS, str(many)), row.values(OURS, str(few)))
    yield Verdict(f"time for each of {many:,} ÷ of {few:,}", cost, "≤", LINEAR)


def judge_compile(row: Row) -> Iterator[Verdict]:
    cost = divided(row.values(OURS, OURS), row.values(OURS, "instrument"))
    yield Verdict("time ÷ with `#[tracing::instrument]`", cost, "≤", 1.5)


JUDGES: dict[str, Callable[[Row], Iterator[Verdict]]] = {
    "handover": judge_handover,
    "crowd": judge_crowd,
    "largest-crowd": judge_largest_crowd,
    "stall": judge_stall,
    "permits": judge_permits,
    "held": judge_held,
    "pg-crowd": judge_crowd_on_postgres,
    "pg-stall": judge_stall,
    "my-crowd": judge_crowd_on_mysql,
    "waiters": judge_waiters,
    "compile": judge_compile,
}


def judge(name: str, row: Row) -> list[Verdict]:
    if OURS not in row.samples:
        return []
    if load := PLANS[name].load:
        verdicts = [*judge_rates(name, row), *judge_waits(name, load, row)]
    else:
        verdicts = list(JUDGES[name](row))
    if BASELINE in row.samples:
        what, figure = ("rate", "rate") if load else HEADLINES[name]
        ratios = row.ratios(figure, OURS, BASELINE)
        relation: Literal["≥", "≤"] = "≥" if load else "≤"
        verdicts.append(Verdict(f"{what} ÷ the baseline's", ratios, relation, None))
    return verdicts

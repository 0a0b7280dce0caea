"""Results as Markdown, padded so that it also reads well in a terminal."""

from .plan import (
    CONTENDERS,
    CROWDS_ON_MYSQL,
    CROWDS_ON_POSTGRES,
    HELD_LOCKS,
    PLANS,
    SMALL_CROWD,
    WAITING_TASKS,
)
from .results import Row, number, with_range
from .targets import Verdict, judge


def crowd_columns(log: str, sizes: tuple[int, ...]) -> dict[str, str]:
    headings = {
        "overtakers": "Out of turn, of {}",
        "log": log + " while {} wait, kB/s",
        "all_in": "{} enter in, s",
    }
    return {
        f"{figure}_{size}": heading.format(size)
        for figure, heading in headings.items()
        for size in sizes
    }


# Each figure's heading, for the loads and for each other row.
LOAD_COLUMNS = {
    "rate": "Locks a second",
    "p99_ms": "p99 wait, ms",
    "longest_ms": "Longest wait, ms",
    "redis_us": "Redis CPU a lock, µs",
    "body_ms": "Mean body, ms",
}
STALL_COLUMNS = {
    "cost_ms": "A request takes, ms",
    "busy_percent": "Busy before, %",
    "rate": "Bodies a second before",
    "first_s": "First body after, s",
    "recovered": "Rate after ÷ before",
}
COLUMNS = {
    "handover": {"median_ms": "Median, ms", "longest_ms": "Longest, ms"},
    "crowd": {
        "size": "Waiting",
        "connections": "Connections",
        "busy_percent": "Redis CPU meanwhile, %",
        "all_in_s": "All enter in, s",
        "large_us": "Redis CPU a hand-over, µs",
        "small_us": f"With {SMALL_CROWD} waiting, µs",
    },
    "largest-crowd": {
        "connections": "Connections",
        "refused": "Dials refused",
        "busy_percent": "Redis CPU meanwhile, %",
        "all_in_s": "All enter in, s",
    },
    "stall": STALL_COLUMNS,
    "permits": {"redis_s": "Redis CPU, s", "seconds": "Time, s"},
    "held": {
        f"{figure}_{count}": f"{heading}, of {count:,}"
        for figure, heading in {
            "bytes": "Bytes each",
            "process_us": "Process CPU each, µs",
            "redis_us": "Redis CPU each, µs",
        }.items()
        for count in HELD_LOCKS
    },
    "pg-crowd": crowd_columns("Log", CROWDS_ON_POSTGRES),
    "pg-stall": STALL_COLUMNS,
    "my-crowd": crowd_columns("Binary log", CROWDS_ON_MYSQL),
    "waiters": {str(count): f"µs for each of {count:,}" for count in WAITING_TASKS},
    "compile": {
        "ours": "`#[distributed_lock]`, s",
        "instrument": "`#[tracing::instrument]`, s",
        "plain": "No attribute, s",
    },
}
SHOWN_WITHOUT_RANGE = {"p99_ms", "redis_us", "body_ms", "connections"}


def table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines
    )


def figures(name: str, row: Row) -> str:
    parts = [f"### {PLANS[name].title}"]
    measured = {figure for samples in row.samples.values() for figure in samples[0]}
    headings = COLUMNS.get(name, LOAD_COLUMNS)
    columns = [figure for figure in headings if figure in measured]
    lines = [["Library", "Rounds", *(headings[figure] for figure in columns)]]
    for subject, samples in row.samples.items():
        cells = [
            number(row.median(subject, figure))
            if figure in SHOWN_WITHOUT_RANGE
            else with_range(row.values(subject, figure))
            for figure in columns
        ]
        lines.append([CONTENDERS[subject].label, str(len(samples)), *cells])
    if row.samples:
        parts.append(table(lines))
    for subject, why in row.failures.items():
        parts.append(f"**No figures for {CONTENDERS[subject].label}:** {why}")
    return "\n\n".join(parts)


def verdict_cells(verdict: Verdict) -> list[str]:
    if verdict.bound is None:
        target, outcome = "none", "" if verdict.reaches(1) else "**behind**"
    else:
        target = f"{verdict.relation} {verdict.bound:,g}{verdict.unit}"
        outcome = "met" if verdict.reaches(verdict.bound) else "**missed**"
    return [verdict.what, with_range(verdict.values, verdict.unit), target, outcome]


def verdicts(rows: dict[str, Row]) -> str:
    lines = [["Work", "Figure", "Measured", "Target", "Result"]]
    for name, row in rows.items():
        findings = [verdict_cells(verdict) for verdict in judge(name, row)]
        findings += [
            [CONTENDERS[it].label, "", "", "**failed**"] for it in row.failures
        ]
        for place, cells in enumerate(findings):
            lines.append(["" if place else PLANS[name].title, *cells])
    return table(lines)

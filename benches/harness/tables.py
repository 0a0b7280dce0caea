"""Results as Markdown, padded so that it also reads well in a terminal."""

import statistics

from .plan import (
    CONTENDERS,
    HELD_LEASE_S,
    LOADS,
    OURS,
    TITLES,
    WAITING_CLIENTS,
    Results,
    Row,
)
from .targets import judge

# For each row: the first column's heading, and each further column's heading and figure.
LOAD_COLUMNS = {
    "Locks a second": "rate",
    "p99 wait, ms": "p99_ms",
    "Longest wait, ms": "longest_ms",
    "Redis CPU a lock, µs": "redis_us",
}
COLUMNS = {
    "handover": ("Library", {"Median, ms": "median_ms", "Longest, ms": "longest_ms"}),
    "requests": (
        "Library",
        {f"{count} clients": str(count) for count in WAITING_CLIENTS},
    ),
    "held": (
        f"Locks ({HELD_LEASE_S} s lease)",
        {
            "Lost": "lost",
            "Bytes each": "bytes",
            "Process CPU each, µs": "process_us",
            "Redis CPU each, µs": "redis_us",
        },
    ),
    "waiters": ("Tasks", {"Time each, µs": "task_us"}),
    "compile": ("Attribute", {"Seconds": "seconds"}),
}
SHOWN_WITH_SPREAD = {"rate", "longest_ms", "median_ms", "task_us", "seconds"}
ATTRIBUTES = {
    OURS: "`#[distributed_lock]`",
    "instrument": "`#[tracing::instrument]`",
    "plain": "none",
}


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines
    )


def figures(name: str, row: Row) -> str:
    first, columns = ("Library", LOAD_COLUMNS) if name in LOADS else COLUMNS[name]
    lines = [[first, *columns]]
    for subject, samples in row.items():
        if name == "compile":
            line = [ATTRIBUTES[subject]]
        else:
            line = [
                f"{int(subject):,}" if subject.isdigit() else CONTENDERS[subject].label
            ]
        for figure in columns.values():
            values = [sample[figure] for sample in samples]
            line.append(number(statistics.median(values)))
            if figure in SHOWN_WITH_SPREAD and len(values) > 1:
                line[-1] += f" ({number(min(values))}–{number(max(values))})"
        lines.append(line)
    return f"### {TITLES[name]}\n\n{table(lines)}"


def verdicts(results: Results) -> str:
    lines = [["Work", "Figure", "Measured", "Target", "Result"]]
    for name, row in results.items():
        for place, verdict in enumerate(judge(name, row)):
            target, outcome = "none", ""
            if verdict.bound is not None:
                target = f"{verdict.relation} {verdict.bound:,g}{verdict.unit}"
                outcome = "met" if verdict.met else "**missed**"
            elif (verdict.value < 1) == (verdict.relation == "≥"):
                outcome = "**behind**"
            measured = number(verdict.value) + verdict.unit
            lines.append(
                ["" if place else TITLES[name], verdict.what, measured, target, outcome]
            )
    return table(lines)


def page(results: Results, facts: dict[str, str]) -> str:
    """The generated part of docs/benchmarks.md."""
    parts = [
        "![Locks a second and longest waits, for each library at its fastest setting](benchmarks.svg)",
        "## Targets",
        verdicts(results),
        "## Versions and hardware",
        table([["Part", "In this run"], *map(list, facts.items())]),
        "## All figures",
        "Each is the median of the rounds, with the lowest and the highest in brackets.",
        *(figures(name, row) for name, row in results.items()),
    ]
    return "\n\n".join(parts)

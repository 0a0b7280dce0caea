"""Writes a run into benches/README.md, its chart and the project's README."""

import statistics
from pathlib import Path

from . import chart, tables
from .drivers import ROOT, BenchError
from .plan import CONTENDERS, OURS, PLANS
from .results import Results, Row, number, with_range

PAGE, README = ROOT / "benches" / "README.md", ROOT / "README.md"
BEGIN, END = "<!-- scripts/bench writes from here -->", "<!-- to here -->"

README_ROWS = [
    "hot-body-delay",
    "distinct",
    "single",
    "spread",
    "pg-distinct",
    "my-distinct",
]


def page(results: Results) -> list[str]:
    return [
        "![Locks a second and longest waits, for each library at its fastest setting](chart.svg)",
        "## Targets",
        "Each figure is the median of the rounds, with the lowest and the highest in brackets.",
        tables.verdicts(results.rows),
        "## Versions and hardware",
        tables.table([["Part", "In this run"], *map(list, results.facts.items())]),
        "## All figures",
        *(tables.figures(name, row) for name, row in results.rows.items()),
    ]


def readme_line(name: str, row: Row) -> list[str]:
    best = row.fastest_peer()
    if OURS not in row.samples or not best:
        return [PLANS[name].title, "failed", "", "", ""]
    ratios = row.ratios("rate", OURS, best)
    ratio = with_range(ratios, "×")
    return [
        PLANS[name].title,
        number(row.median(OURS, "rate")),
        f"{number(row.median(best, 'rate'))}, {CONTENDERS[best].label.split(',')[0]}",
        f"**{ratio}**" if statistics.median(ratios) > 1 else ratio,
        ", ".join(f"{number(row.median(it, 'longest_ms'))} ms" for it in (OURS, best)),
    ]


def readme(results: Results) -> list[str]:
    heading = ["Work", "Locks a second", "Fastest peer", "Ratio (range)"]
    lines = [readme_line(name, results.rows[name]) for name in README_ROWS]
    introduction = (
        f"Medians of interleaved rounds on {results.facts['Machine'].split(' of ')[0]}, "
        "against the fastest setting of rslock, Redisson,\n"
        "redsync and rueidislock, or against PostgreSQL's advisory locks and MySQL's `GET_LOCK`.\n"
        "[Benchmarks](benches/README.md) has every row and the method."
    )
    return [
        introduction,
        tables.table([[*heading, "Longest wait: ours, theirs"], *lines]),
    ]


def replace_marked(path: Path, parts: list[str]) -> None:
    before, _, rest = path.read_text().partition(BEGIN)
    if END not in rest:
        raise BenchError(f"{path} has lost its markers, {BEGIN} and {END}")
    path.write_text(before + "\n\n".join([BEGIN, *parts, END]) + rest.partition(END)[2])


def write(results: Results) -> None:
    if missing := [name for name in PLANS if name not in results.rows]:
        raise BenchError(f"the last full run lacks {', '.join(missing)}; use --resume")
    replace_marked(PAGE, page(results))
    replace_marked(README, readme(results))
    PAGE.with_name("chart.svg").write_text(chart.draw(results.rows))

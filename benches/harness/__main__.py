"""scripts/bench: builds the drivers, measures each row and reports."""

import resource
import signal
import sys
from collections.abc import Callable

from . import (
    compile_time,
    crowd,
    handover,
    loads,
    mysql,
    pages,
    scale,
    stall,
    tables,
    versions,
)
from .drivers import WORK, BenchError, build
from .options import Options
from .plan import PLANS
from .results import Results
from .session import Session
from .stage import Stage

LAST_RUN, LAST_FULL_RUN = WORK / "last-run.json", WORK / "last-full-run.json"

# How each row that is not a load is measured.
MEASUREMENTS: dict[str, Callable[[Stage], None]] = {
    "handover": handover.measure,
    "crowd": crowd.measure,
    "largest-crowd": crowd.largest,
    "stall": stall.measure,
    "permits": scale.permits,
    "held": scale.held,
    "pg-crowd": crowd.on_database,
    "pg-stall": stall.measure,
    "my-crowd": crowd.on_database,
    "waiters": scale.waiters,
    "compile": compile_time.measure,
}


def last_full_run() -> Results:
    if not LAST_FULL_RUN.exists():
        raise BenchError("there has been no full run")
    return Results.load(LAST_FULL_RUN)


def build_for(options: Options, rows: list[str]) -> dict[str, str]:
    """Returns the versions of what it has built."""
    languages = {it.language for row in rows for it in options.line_up(PLANS[row])[0]}
    for language in sorted(languages):
        build(language)
    if any(PLANS[row].store == "mysql" for row in rows):
        mysql.programs()
    if "compile" in rows:
        compile_time.prepare()
    return versions.describe(languages)


def run(options: Options, rows: list[str], results: Results) -> None:
    """Saves the results after each row."""
    settings = options.settings
    results.facts["Rounds"] = (
        f"{settings.seconds:g} s, or {settings.seconds * loads.SHARED_KEY_FACTOR:g} s "
        "where keys are shared"
    )
    session = Session(settings, results.facts)
    with session.cleanup:
        for place, name in enumerate(rows):
            if session.is_over_time:
                session.note(f"out of time; not run: {', '.join(rows[place:])}")
                break
            session.note(f"{name}, row {place + 1} of {len(rows)}")
            stage = Stage(session, PLANS[name], *options.line_up(PLANS[name]))
            with stage.cleanup:
                MEASUREMENTS.get(name, loads.rates)(stage)
            measured = results.rows | {name: stage.row}
            results.rows = {it: measured[it] for it in PLANS if it in measured}
            results.save(LAST_FULL_RUN if options.is_full else LAST_RUN)
            print(tables.figures(name, stage.row), end="\n\n", flush=True)
    session.note("done")


def main() -> None:
    options = Options()
    if sys.platform != "linux":
        raise BenchError("it reads /proc, so it runs only on Linux")
    if options.rewrite:
        pages.write(last_full_run())
        return
    # So that the servers and the drivers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A crowd opens thousands of connections.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    WORK.mkdir(parents=True, exist_ok=True)

    results = last_full_run() if options.resume else Results()

    def unfinished() -> list[str]:
        done = [name for name, row in results.rows.items() if not row.failures]
        return [name for name in options.rows if name not in done]

    results.facts |= build_for(options, unfinished())
    if options.only_build:
        return
    try:
        run(options, unfinished(), results)
    finally:
        print(tables.verdicts(results.rows))
    if options.write:
        pages.write(results)
    if unfinished():
        raise BenchError(f"failed or not run: {', '.join(unfinished())}")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"scripts/bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

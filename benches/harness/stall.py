"""The rows in which a busy server stalls, and must carry its load again afterwards."""

import time
from contextlib import ExitStack

from .crowd import Crowd
from .drivers import BenchError, Driver, build
from .plan import OURS, RECOVERY_S, STALL_S, Contender
from .results import Sample
from .stage import Stage

PROCESSES = 40
BODY_MS = 50
# What each request takes in the proxy, which keeps it 80% busy or a little more.
COST_US = {"redis": 12_700, "postgres": 6000}
# The members join the line while the server is quick, so that the first window shows a steady rate.
JOINING_S, SETTLING_S = 1, 2
# The rate is measured over this long: before the stall, and from 2 s before the recovery is due.
WINDOW_S = 8
AFTER_S = RECOVERY_S - 2 + WINDOW_S
# Its first renewal is due as the stall begins, and its deadline passes before the end.
BYSTANDER_LEASE_S = 3 * WINDOW_S


def busy_share(proxy: Driver, cost_us: float, seconds: float) -> float:
    """Gives each request this cost, and watches the server for that long."""

    def busy_us() -> int:
        proxy.send("cost", round(cost_us))
        return proxy.expect("busy")[0]

    busy_us()
    time.sleep(seconds)
    return busy_us() / 1e6 / seconds


def one_round(stage: Stage, contender: Contender) -> Sample:
    with ExitStack() as cleanup:
        on_redis = stage.plan.store == "redis"
        server = stage.new_redis(cleanup) if on_redis else stage.new_database(cleanup)
        proxy = Driver(build("rust"))
        cleanup.callback(proxy.stop)
        proxy.send("slow", server.port)
        url = server.url.replace(str(server.port), str(proxy.expect("slowing")[0]))
        crowd = Crowd(
            [stage.new_driver(contender, cleanup)], [PROCESSES], "ours-hasty", url
        )
        bystander = stage.new_driver(contender, cleanup)
        bystander.open(OURS, url, 1)

        seconds = JOINING_S + SETTLING_S + WINDOW_S + STALL_S + AFTER_S
        crowd.rush(stage.session.new_key(), seconds + 1, body_ms=BODY_MS)
        cost_us = COST_US[stage.plan.store]
        time.sleep(JOINING_S)
        busy_share(proxy, cost_us, SETTLING_S)
        bystander.send("hold", OURS, 1, BYSTANDER_LEASE_S * 1000)
        bystander.expect("holding")
        busy = busy_share(proxy, cost_us, WINDOW_S)

        stalled = time.time()
        proxy.send("stall", STALL_S * 1000)
        proxy.expect("stalling")
        time.sleep(STALL_S + AFTER_S)
        bystander.send("let-go")
        [lost] = bystander.expect("lost")
        # The members need not finish at the server's slow pace.
        busy_share(proxy, 0, 0.01)
        entries, unfinished = crowd.entries()
        if unfinished:
            raise BenchError(f"{unfinished} of {PROCESSES} calls failed")

    def bodies_until(end: float) -> int:
        return sum(end - WINDOW_S <= it.began_us / 1e6 < end for it in entries)

    before, resumed = bodies_until(stalled), stalled + STALL_S
    if not before:
        raise BenchError("no body ran before the stall")
    later = [it.began_us / 1e6 - resumed for it in entries]
    return {
        "busy_percent": 100 * busy,
        "cost_ms": cost_us / 1000,
        "rate": before / WINDOW_S,
        "first_s": min([it for it in later if it > 0] + [AFTER_S]),
        "recovered": bodies_until(resumed + AFTER_S) / before,
        "bystander_lost": lost,
    }


def measure(stage: Stage) -> None:
    stage.repeat(lambda contender: one_round(stage, contender))

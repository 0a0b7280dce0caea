"""How each row is measured."""

import random
import statistics
import time
from collections import defaultdict
from dataclasses import replace

from . import compile_time
from .drivers import BenchError, Driver
from .plan import (
    CONTENDERS,
    FLOOR,
    HELD_LEASE_S,
    HELD_LOCKS,
    LOADS,
    OURS,
    WAITING_CLIENTS,
    WAITING_TASKS,
    Contender,
    Load,
    Row,
    Sample,
)
from .session import WAIT_MS, Session

# An unmeasured run on new clients, which connects them and loads their scripts.
LEAD_IN_S = 0.2

# The commands that each sends itself; Redis counts those of scripts too.
SCRIPTS_AND_CHANNELS = ["eval", "evalsha", "subscribe", "unsubscribe"]
REQUESTS = {
    OURS: SCRIPTS_AND_CHANNELS,
    "rslock-5ms": [*SCRIPTS_AND_CHANNELS, "set"],
    "rueidislock-tuned": SCRIPTS_AND_CHANNELS,
}


def measure(session: Session, row: str) -> Row:
    if row in LOADS:
        result = rates(session, LOADS[row])
    else:
        result = {
            "handover": handover,
            "requests": requests,
            "held": held,
            "waiters": waiters,
            "compile": compile_time.measure,
        }[row](session)
    session.close_clients()
    return result


def warm_up_java(session: Session, seconds: float, process: int = 0) -> None:
    """Runs every path of Redisson's until the JVM has compiled it."""
    java = [
        contender for contender in session.contenders if contender.language == "java"
    ]
    loads = [Load(2, 8, one_key=False), Load(2, 1)]
    for contender in java:
        session.driver(contender, process).open(contender.name, session.redis.port, 2)
    for contender in java * 2:
        for load in loads:
            session.run(
                contender, load, seconds / (2 * len(java) * len(loads)), process
            )
    session.close_clients()


def rates(session: Session, load: Load) -> Row:
    contenders = [
        contender for contender in session.contenders if load.suits(contender)
    ]
    for contender in contenders:
        session.driver(contender).open(
            contender.name, session.port(load.delayed), load.clients
        )
        session.run(contender, replace(load, one_key=False), LEAD_IN_S)
    row: Row = {contender.name: [] for contender in contenders}
    for contender in session.interleaved(contenders):
        row[contender.name].append(session.run(contender, load, session.seconds))
    return row


def handover(session: Session) -> Row:
    contenders = [
        contender for contender in session.contenders if contender.name != FLOOR
    ]
    for contender in contenders:
        for process in (0, 1):
            session.driver(contender, process).open(
                contender.name, session.redis.port, 1
            )
        pass_back_and_forth(session, contender, LEAD_IN_S)
    row: Row = {contender.name: [] for contender in contenders}
    for contender in session.interleaved(contenders):
        latencies = pass_back_and_forth(session, contender, session.seconds)
        sample = {
            "median_ms": statistics.median(latencies),
            "longest_ms": max(latencies),
        }
        row[contender.name].append(sample)
    return row


def pass_back_and_forth(
    session: Session, contender: Contender, seconds: float
) -> list[float]:
    """The times, in ms, from the end of a body in one process to the next body in the other."""
    holder, waiter = session.driver(contender, 0), session.driver(contender, 1)
    lock = ("lock", contender.name, session.new_key(), WAIT_MS)
    holder.send(*lock)
    holder.expect("locked")
    latencies = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        waiter.send(*lock)
        # Long enough for the waiter to fall asleep, and out of step with any polling.
        time.sleep(random.uniform(0.015, 0.025))
        holder.send("unlock")
        [began] = waiter.expect("locked")
        [ended] = holder.expect("unlocked")
        if began < ended:
            raise BenchError(
                f"{contender.label}: the waiter entered before the release"
            )
        latencies.append((began - ended) / 1000)
        holder, waiter = waiter, holder
    holder.send("unlock")
    holder.expect("unlocked")
    return latencies


def requests(session: Session) -> Row:
    """With one task in each client, every lock is a hand-over."""
    contenders = [
        contender for contender in session.contenders if contender.name in REQUESTS
    ]
    row: Row = defaultdict(list)
    for contender in session.interleaved(contenders):
        sample: Sample = {}
        for clients in WAITING_CLIENTS:
            load = Load(clients, 1, body_us=1000)
            session.driver(contender).open(contender.name, session.redis.port, clients)
            before = session.redis.calls(REQUESTS[contender.name])
            locks = session.run(contender, load, session.seconds / 3)["locks"]
            sample[str(clients)] = (
                session.redis.calls(REQUESTS[contender.name]) - before
            ) / locks
            session.close_clients()
        row[contender.name].append(sample)
    return row


def grow(driver: Driver, setting: str, count: int, seconds: float) -> int:
    """Starts holders, and returns by how many bytes the process has grown `seconds` later."""
    before = driver.resident_bytes()
    driver.send("hold", setting, count, HELD_LEASE_S * 1000)
    driver.expect("holding")
    time.sleep(seconds)
    return driver.resident_bytes() - before


def held(session: Session) -> Row:
    """One round, in fresh processes, so that no memory is reused."""
    row: Row = {}
    for count in HELD_LOCKS:
        bare, locked = session.new_driver("rust"), session.new_driver("rust")
        bare.close()  # Its reply shows that the process has finished starting.
        tasks_alone = grow(bare, "nothing", count, 0)
        bare.stop()

        locked.open(OURS, session.redis.port, 1)
        cpu, redis_cpu = locked.cpu_seconds(), session.redis.cpu_seconds()
        grown = grow(locked, OURS, count, 3 * HELD_LEASE_S)
        locked.send("let-go")
        [lost] = locked.expect("lost")
        sample = {
            "lost": lost,
            "bytes": (grown - tasks_alone) / count,
            "process_us": (locked.cpu_seconds() - cpu) * 1e6 / count,
            "redis_us": (session.redis.cpu_seconds() - redis_cpu) * 1e6 / count,
        }
        row[str(count)] = [sample]
        locked.stop()
    return row


def waiters(session: Session) -> Row:
    driver = session.driver(CONTENDERS[OURS])
    driver.open(OURS, session.redis.port, 1)
    row: Row = defaultdict(list)
    # A round lasts milliseconds, so it takes more of them to find the median.
    for count in session.interleaved(list(WAITING_TASKS) * 5):
        driver.send("queue", OURS, count)
        row[str(count)].append({"task_us": driver.expect("queued")[0] / count})
    return row
